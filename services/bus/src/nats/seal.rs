//! The headers that say who an envelope is from, and prove it.

use async_nats::{HeaderMap, HeaderValue};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use dispatchd_domain::{Code, Principal, Proof, Result};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;

const CALLER: &str = "Dispatchd-Caller";
const SIGNATURE: &str = "Dispatchd-Signature";
/// JetStream uses a message's own reply subject for its acknowledgement, so a sender names ours here.
pub(super) const REPLY_TO: &str = "Dispatchd-Reply-To";

pub(super) struct Seal(Hmac<Sha256>);

#[derive(Deserialize)]
struct Caller {
    org: String,
    subject: String,
}

impl Seal {
    pub(super) fn new(secret: &str) -> Result<Self> {
        let key = Hmac::new_from_slice(secret.as_bytes());
        key.map(Self).map_err(|error| {
            Code::Misconfigured.because(format!("A2A_SECRET cannot be used: {error}"))
        })
    }

    pub(super) fn headers(&self, subject: &str, caller: &Principal, body: &[u8]) -> HeaderMap {
        let caller = BASE64.encode(
            serde_json::json!({ "org": caller.org, "subject": caller.subject }).to_string(),
        );
        let mut headers = HeaderMap::new();
        headers.insert("A2A-Version", "1.0");
        headers.insert(
            SIGNATURE,
            BASE64.encode(self.mac([subject, &caller, ""], body).finalize().into_bytes()),
        );
        headers.insert(CALLER, caller);
        headers
    }

    /// The caller, if the signature is right. It proves no more than a JWT with the same key would.
    pub(super) fn verify(
        &self,
        subject: &str,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<Principal> {
        let caller = headers.get(CALLER)?.as_str();
        let signature = BASE64.decode(headers.get(SIGNATURE)?.as_str()).ok()?;
        let reply_to = headers.get(REPLY_TO).map_or("", HeaderValue::as_str);
        self.mac([subject, caller, reply_to], body).verify_slice(&signature).ok()?;
        let Caller { org, subject } = serde_json::from_slice(&BASE64.decode(caller).ok()?).ok()?;
        Some(Principal { org, subject: subject.to_lowercase(), proof: Proof::SharedSecret })
    }

    /// `lines` are the subject, the caller and the subject to reply to. None can hold a line feed.
    fn mac(&self, lines: [&str; 3], body: &[u8]) -> Hmac<Sha256> {
        let head = lines
            .into_iter()
            .fold(self.0.clone(), |mac, line| mac.chain_update(line).chain_update("\n"));
        head.chain_update(body)
    }
}
