//! Streamable HTTP, and the SSE transport that came before it.

use dispatchd_net::{
    Egress, HeaderMap, HeaderValue, Http, Request, Response, Url, header, sensitive_header,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{
    Fault, INVALID_PARAMS,
    headers::mirrored_headers,
    line::{Inbox, Line, MODERN, Way},
    streams,
};
use crate::Halt;

const SESSION: &str = "mcp-session-id";
pub(super) const EVENTS: &str = "text/event-stream";
const ANY_ANSWER: &str = "application/json, text/event-stream";
const MAX_REFUSAL_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) http: Http,
    pub(super) egress: Egress,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) limit: usize,
}

pub(super) struct Web {
    endpoint: Endpoint,
    pub(super) session: Option<String>,
    /// Whether answers come on the stream that was opened first, and not with each request.
    is_sse: bool,
}

impl Endpoint {
    pub(super) fn line(self, version: String, session: Option<String>) -> Line {
        Line {
            way: Way::Web(Box::new(Web { endpoint: self, session, is_sse: false })),
            inbox: stream::empty().boxed(),
            version,
        }
    }

    /// Its stream's first event says where to post.
    pub(super) async fn sse_line(self) -> Result<Line, Fault> {
        let mut inbox = self
            .send(Request::get(self.url.clone()), EVENTS)
            .await?
            .events(self.limit)
            .err_into()
            .boxed();
        let named = inbox.next().await.and_then(|first| self.url.join(first.ok()?.trim()).ok());
        // The credentials go along.
        let url = named
            .filter(|url| url.origin() == self.url.origin())
            .ok_or_else(|| Fault::Unsent("it does not speak MCP at that address".to_owned()))?;
        Ok(Line {
            way: Way::Web(Box::new(Web {
                endpoint: Self { url, ..self },
                session: None,
                is_sse: true,
            })),
            inbox,
            version: String::new(),
        })
    }

    pub(super) async fn send(
        &self,
        mut request: Request,
        accepted: &'static str,
    ) -> Result<Response, Fault> {
        request.headers.extend(self.headers.clone());
        request.headers.insert(header::ACCEPT, HeaderValue::from_static(accepted));
        let has_session = request.headers.contains_key(SESSION);
        let response = self.http.send_within(self.egress, request).await.map_err(|unsent| {
            match unsent.may_have_arrived {
                true => Fault::Broken(unsent.error.message),
                false => Fault::Unsent(unsent.error.message),
            }
        })?;
        if let Some(challenge) = Halt::challenge_in(&response) {
            return Err(Fault::Unauthorized(challenge.to_owned()));
        }
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let said = response.bytes(MAX_REFUSAL_BYTES).await.map_or_else(
            |error| error.message,
            |bytes| String::from_utf8_lossy(&bytes).into_owned(),
        );
        Err(match status.as_u16() {
            // The standard says 404, and many servers say 400.
            400 | 404 if has_session => Fault::Forgotten(said),
            // A gateway's, behind which the call may have run.
            502 | 504 => Fault::Broken(format!("the server answered {status}: {said}")),
            status => Fault::Refused(
                rpc_code(&said).filter(|code| *code == INVALID_PARAMS).unwrap_or(status.into()),
                said,
            ),
        })
    }
}

impl Web {
    /// Gives the stream on which a request is answered, if it has one of its own.
    pub(super) async fn send(
        &mut self,
        message: &Value,
        version: &str,
        schema: &Value,
    ) -> Result<Option<Inbox>, Fault> {
        let mut endpoint = self.endpoint.clone();
        let own = mirrored_headers(version, message, schema)
            .into_iter()
            .chain(self.session.clone().map(|id| (SESSION.to_owned(), id)));
        endpoint.headers.extend(own.filter_map(|(name, value)| sensitive_header(&name, &value)));
        let (request, resumes) =
            (Request::post_json(endpoint.url.clone(), message), version != MODERN);
        if message["method"] == "tools/call" && self.session.is_some() {
            let aside = streams::aside(&endpoint).await;
            let answers = async move {
                Ok::<_, Fault>(streams::answers(
                    endpoint.send(request, ANY_ANSWER).await?,
                    endpoint,
                    resumes,
                ))
            };
            return Ok(Some(streams::beside(stream::once(answers).try_flatten().boxed(), aside)));
        }

        let response = endpoint.send(request, ANY_ANSWER).await?;
        if message["method"] == "initialize" {
            self.session = response.header(SESSION).map(str::to_owned);
        }
        let is_request = message.get("id").is_some() && message.get("method").is_some();
        Ok((is_request && !self.is_sse).then(|| streams::answers(response, endpoint, resumes)))
    }
}

fn rpc_code(body: &str) -> Option<i64> {
    serde_json::from_str::<Value>(body).ok()?["error"]["code"].as_i64()
}
