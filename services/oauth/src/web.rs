//! Requests to a provider, whose address a stranger may have chosen.

use std::time::Duration;

use dispatchd_domain::{Code, Error, Origin, Result, abridge};
use dispatchd_net::{Egress, HeaderValue, Request, Response, StatusCode, Url, header, within};
use dispatchd_workspace::{Endpoints, is_loopback, is_secure};
use serde_json::Value;

use crate::Account;

pub(crate) const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 256 << 10;

impl Account {
    /// The answer's status, and its body if that is JSON.
    pub(crate) async fn ask(&self, mut request: Request) -> Result<(StatusCode, Value)> {
        request.headers.insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        let origin = Origin::from(&request.url);
        let answer = async {
            let response = self.send(request).await?;
            Ok((
                response.status(),
                serde_json::from_slice(&response.bytes(MAX_BYTES).await?).unwrap_or_default(),
            ))
        };
        within(TIMEOUT, origin, answer).await?
    }

    pub(crate) async fn send(&self, request: Request) -> Result<Response> {
        self.broker
            .http
            .send_within(self.egress(&request.url), request)
            .await
            .map_err(|unsent| unsent.error)
    }

    /// The first of these that is a JSON object.
    pub(crate) async fn first_document(
        &self,
        urls: impl IntoIterator<Item = Url>,
    ) -> Result<Option<Value>> {
        for url in urls {
            match self.ask(Request::get(url.clone())).await? {
                (status, document) if status.is_success() && document.is_object() => {
                    return Ok(Some(document));
                }
                (status, _) if status.is_server_error() => {
                    return Err(Code::Unreachable.because(format!("{url} answered {status}.")));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The operator's own addresses may be private. One on this machine may also name others there.
    fn egress(&self, url: &Url) -> Egress {
        let named = match self
            .service
            .provision
            .as_ref()
            .and_then(|provision| provision.endpoints.as_ref())
        {
            Some(Endpoints::OfIssuer(issuer)) => Url::parse(issuer).ok(),
            Some(Endpoints::Given { token, .. }) => Some(token.clone()),
            None => None,
        };
        let covers =
            |own: &Url| own.origin() == url.origin() || (is_loopback(own) && is_loopback(url));
        match !self.service.is_personal && self.service.url().into_iter().chain(&named).any(covers)
        {
            true => Egress::Anywhere,
            false => Egress::to(url, &self.workspace.private_origins),
        }
    }
}

pub(crate) fn secure(url: &str, what: &str) -> Result<Url> {
    Url::parse(url).ok().filter(is_secure).ok_or_else(|| {
        odd(format!("its {what} is not an https address, but {:?}", abridge(url, 200)))
    })
}

/// A provider's own words for a refusal.
pub(crate) fn complaint(status: StatusCode, answer: &Value) -> String {
    let words = ["error", "error_description"].into_iter().filter_map(|key| answer[key].as_str());
    abridge(&Vec::from_iter([status.as_str()].into_iter().chain(words)).join(" "), 300)
}

pub(crate) fn odd(cause: impl std::fmt::Display) -> Error {
    Code::RemoteFailed.because(format!("{cause}."))
}
