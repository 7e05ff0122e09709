//! gRPC. On the wire, a response is a stream of one.

use bytes::Bytes;
use dispatchd_a2a::{
    Form,
    protobuf::{self, Side},
};
use dispatchd_domain::abridge;
use dispatchd_net::{
    SendError, Url,
    grpc::{Verbatim, dial},
};
use futures::StreamExt;
use serde_json::Value;
use tonic::{Code, Extensions, Request, Status, client::Grpc, metadata::MetadataMap};

use crate::{Fault, Kind, Peer, Result, Results, Web};

pub(crate) async fn open(
    peer: &Peer<'_>,
    web: &Web<'_>,
    form: Form,
    params: Value,
) -> Result<Results> {
    let url = Url::parse(&peer.interface.url).map_err(|_| Fault::off_spec("an address"))?;
    let path = protobuf::path(form).try_into().map_err(|_| Fault::off_spec("gRPC"))?;
    let message =
        protobuf::encode(form, Side::Request, form.write_params(params)).map_err(Fault::refused)?;
    let metadata = MetadataMap::from_headers(web.headers_for(form.dialect, None));

    let channel = dial(&url, web.egress).await;
    let channel = channel.map_err(|error| SendError { error, may_have_arrived: false })?;
    let mut client = Grpc::new(channel).max_decoding_message_size(peer.max_bytes);
    client.ready().await.map_err(|error| Kind::Unsent.because(error.to_string()))?;
    let request = Request::from_parts(metadata, Extensions::new(), Bytes::from(message));
    let messages =
        client.server_streaming(request, path, Verbatim).await.map_err(fault)?.into_inner();
    let read = move |message: Result<Bytes>| {
        protobuf::decode(form, Side::Response, &message?)
            .map_err(|_| Fault::off_spec("A2A's protobuf"))
    };
    Ok(messages.map(move |message| read(message.map_err(fault))).boxed())
}

fn fault(status: Status) -> Fault {
    let kind = match status.code() {
        Code::Unauthenticated => Kind::Unauthenticated,
        Code::ResourceExhausted => Kind::Unsent,
        Code::Unavailable
        | Code::Unknown
        | Code::Internal
        | Code::DeadlineExceeded
        | Code::Cancelled => Kind::Unsure,
        Code::NotFound | Code::FailedPrecondition | Code::Unimplemented => Kind::Moot,
        _ => Kind::Refused,
    };
    kind.because(format!("it answered {:?}: {}", status.code(), abridge(status.message(), 2000)))
}
