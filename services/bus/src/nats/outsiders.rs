//! Requests and responses between us and programs that have only a NATS client.

use async_nats::{Client, Request, RequestErrorKind};
use bytes::Bytes;
use dispatchd_domain::{Code, Principal, Result, Trace, cause_chain};

use super::{Nats, seal::Seal};

/// The way back to the sender of an envelope.
pub struct Responder {
    pub(super) client: Client,
    pub(super) seal: Seal,
    pub(super) subject: String,
    /// The subject on which the envelope came.
    pub asked_on: String,
}

impl Responder {
    /// The largest response that NATS will carry.
    pub fn max_bytes(&self) -> usize {
        const FOR_HEADERS: usize = 256;
        self.client.server_info().max_payload.saturating_sub(FOR_HEADERS)
    }

    pub async fn respond(self, response: Bytes) {
        let headers = self.seal.response_headers(&self.subject, &response);
        if let Err(error) = self.client.publish_with_headers(self.subject, headers, response).await
        {
            tracing::warn!(%error, "the response to an envelope was not published");
        }
    }
}

impl Nats {
    pub(crate) async fn ask(
        &self,
        agent: &str,
        caller: &Principal,
        trace: Option<&Trace>,
        body: Bytes,
    ) -> Result<Bytes> {
        let (subject, inbox) = (format!("{}.agents.{agent}", self.prefix), self.client.new_inbox());
        let headers = self.seal.headers(&subject, caller, Some(&inbox), trace, &body);
        let request = Request::new().inbox(inbox.clone()).headers(headers).payload(body);
        let response = self.client.send_request(subject.clone(), request.timeout(None)).await;
        let response = response.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders => {
                Code::Unreachable.because(format!("nobody listens on the NATS subject {subject}"))
            }
            _ => Code::RemoteFailed.because(format!("NATS failed: {}", cause_chain(&error))),
        })?;
        let headers = response.headers.unwrap_or_default();
        if !self.seal.is_response(&inbox, &headers, &response.payload) {
            return Err(Code::RemoteFailed
                .because("its response is not signed with this server's A2A_SECRET"));
        }
        Ok(response.payload)
    }
}
