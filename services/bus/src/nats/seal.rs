//! The headers that say who an envelope is from, and prove it.

use async_nats::{HeaderMap, HeaderValue};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use dispatchd_domain::{Code, DEFAULT_ORG, Principal, Proof, Result, Trace};
use hmac::{Hmac, KeyInit, Mac};
use serde::Deserialize;
use sha2::Sha256;

const CALLER: &str = "Dispatchd-Caller";
const SIGNATURE: &str = "Dispatchd-Signature";
/// JetStream uses a message's own reply subject for its acknowledgement, so a sender names ours here.
pub(super) const REPLY_TO: &str = "Dispatchd-Reply-To";

#[derive(Clone)]
pub(super) struct Seal(Hmac<Sha256>);

#[derive(Deserialize)]
struct Caller {
    org: Option<String>,
    subject: String,
}

impl Seal {
    pub(super) fn new(secret: &str) -> Result<Self> {
        let key = Hmac::new_from_slice(secret.as_bytes());
        key.map(Self).map_err(|error| {
            Code::Misconfigured.because(format!("A2A_SECRET cannot be used: {error}"))
        })
    }

    pub(super) fn headers(
        &self,
        subject: &str,
        caller: &Principal,
        reply_to: Option<&str>,
        trace: Option<&Trace>,
        body: &[u8],
    ) -> HeaderMap {
        let caller = BASE64.encode(
            serde_json::json!({ "org": caller.org, "subject": caller.subject }).to_string(),
        );
        let mut headers = self.signed([subject, &caller, reply_to.unwrap_or_default()], body);
        headers.insert("A2A-Version", "1.0");
        headers.insert(CALLER, caller);
        if let Some(reply_to) = reply_to {
            headers.insert(REPLY_TO, reply_to);
        }
        if let Some(Trace(trace)) = trace {
            headers.insert(Trace::HEADER, trace.as_str());
        }
        headers
    }

    /// A response names no caller, so it cannot pass for a request.
    pub(super) fn response_headers(&self, subject: &str, body: &[u8]) -> HeaderMap {
        self.signed([subject, "", ""], body)
    }

    pub(super) fn is_response(&self, subject: &str, headers: &HeaderMap, body: &[u8]) -> bool {
        self.check([subject, "", ""], headers, body).is_some()
    }

    /// The caller, if the signature is right. It proves no more than a JWT with the same key would.
    pub(super) fn verify(
        &self,
        subject: &str,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<Principal> {
        let caller = headers.get(CALLER)?.as_str();
        let reply_to = headers.get(REPLY_TO).map_or("", HeaderValue::as_str);
        self.check([subject, caller, reply_to], headers, body)?;
        let Caller { org, subject } = serde_json::from_slice(&BASE64.decode(caller).ok()?).ok()?;
        let org = org.unwrap_or_else(|| DEFAULT_ORG.to_owned());
        Some(Principal { org, subject: subject.to_lowercase(), proof: Proof::SharedSecret })
    }

    fn signed(&self, lines: [&str; 3], body: &[u8]) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(SIGNATURE, BASE64.encode(self.mac(lines, body).finalize().into_bytes()));
        headers
    }

    fn check(&self, lines: [&str; 3], headers: &HeaderMap, body: &[u8]) -> Option<()> {
        let signature = BASE64.decode(headers.get(SIGNATURE)?.as_str()).ok()?;
        self.mac(lines, body).verify_slice(&signature).ok()
    }

    /// `lines` are the subject, the caller and the subject to reply to. None can hold a line feed.
    fn mac(&self, lines: [&str; 3], body: &[u8]) -> Hmac<Sha256> {
        let head = lines
            .into_iter()
            .fold(self.0.clone(), |mac, line| mac.chain_update(line).chain_update("\n"));
        head.chain_update(body)
    }
}
