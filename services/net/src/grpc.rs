//! What gRPC's servers and clients here have in common.

use std::{collections::HashMap, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use dispatchd_domain::{Code, Error, Result, cause_chain};
use tonic::{
    Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::{Channel, ClientTlsConfig, Endpoint},
};
use tonic_types::{ErrorDetail, ErrorInfo, RetryInfo, StatusExt};
use url::{Position, Url};

use crate::{CONNECT_TIMEOUT, Egress, public_addresses};

const RETRY_AFTER: Duration = Duration::from_secs(2);
/// A status travels in headers, twice over and escaped, and many clients take only 8 KiB of those.
const MAX_MESSAGE_BYTES: usize = 1200;

/// With an `ErrorInfo` for each domain and reason, and a `RetryInfo` if trying again may help.
pub fn status<'a>(
    code: tonic::Code,
    error: &Error,
    reasons: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Status {
    let mut message = error.message.clone();
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    let info = |(domain, reason)| ErrorInfo::new(reason, domain, HashMap::new()).into();
    let retry =
        error.code.is_transient().then(|| ErrorDetail::from(RetryInfo::new(Some(RETRY_AFTER))));
    Status::with_error_details_vec(code, message, reasons.into_iter().map(info).chain(retry))
}

/// Connects to an `http` or `https` origin.
pub async fn dial(url: &Url, egress: Egress) -> Result<Channel> {
    let origin = url.origin().ascii_serialization();
    let broken = |error: &(dyn std::error::Error + 'static)| {
        Code::Unreachable.because(format!("{origin} did not answer: {}", cause_chain(error)))
    };
    let target = match egress {
        Egress::Anywhere => None,
        Egress::PublicOnly => public_addresses(url).await?.first().copied(),
    };
    let target = target.map_or(origin.clone(), |checked| format!("{}://{checked}", url.scheme()));
    let mut endpoint = Endpoint::from_shared(target)
        .map_err(|error| broken(&error))?
        .origin(origin.parse().map_err(|error| broken(&error))?)
        .connect_timeout(CONNECT_TIMEOUT);
    if url.scheme() == "https" {
        let host = url[Position::BeforeHost..Position::AfterHost].trim_matches(['[', ']']);
        let tls = ClientTlsConfig::new().with_native_roots().domain_name(host);
        endpoint = endpoint.tls_config(tls).map_err(|error| broken(&error))?;
    }
    endpoint.connect().await.map_err(|error| broken(&error))
}

/// A codec that passes each message on as its bytes.
#[derive(Clone, Copy)]
pub struct Verbatim;

impl Codec for Verbatim {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, item: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(item);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
