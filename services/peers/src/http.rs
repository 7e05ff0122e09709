//! JSON-RPC, HTTP+JSON and the card.

use dispatchd_a2a::{Binding, Dialect, Form, Method, RpcError, rest};
use dispatchd_domain::{Trace, abridge};
use dispatchd_net::{HeaderMap, Request, Response, Url, header, sensitive_header};
use dispatchd_telemetry::spans;
use futures::StreamExt;
use serde_json::Value;

use crate::{
    Fault, Kind, Peer, Result, Results, TIMEOUT, Web, one, rpc_request, rpc_result, within,
};

const CARD_PATH: &str = "/.well-known/agent-card.json";
const MAX_CARD_BYTES: usize = 4 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;

/// The agent's own address, given that or its card's.
pub fn base_of(url: &Url) -> String {
    let path = url.path().split("/.well-known/").next().unwrap_or_default();
    url.origin().ascii_serialization() + path.trim_end_matches('/')
}

/// It is asked for as 1.0, which a server of an older version ignores.
pub async fn fetch_card(web: &Web<'_>, url: &Url) -> Result<Value> {
    let (mut url, is_endpoint) = (url.clone(), base_of(url).ends_with("/a2a"));
    if !url.path().ends_with(".json") {
        url.set_path(&format!("{}{CARD_PATH}", url.path().trim_end_matches('/')));
    }
    let (place, headers) = (url.path().to_owned(), web.headers_for(Dialect::Current, None));
    let request = Request { method: dispatchd_net::Method::GET, url, headers, body: None };
    let read = async {
        json(&web.send(request).await?.bytes(MAX_CARD_BYTES).await.map_err(Fault::broken)?)
    };
    let hint = if is_endpoint { " (if the URL is its endpoint, leave out the /a2a)" } else { "" };
    within(TIMEOUT, read).await.map_err(|fault| Fault {
        error: fault.error.context(format_args!("its card at {place} cannot be read{hint}")),
        ..fault
    })
}

pub(crate) async fn open(
    peer: &Peer<'_>,
    web: &Web<'_>,
    form: Form,
    params: Value,
) -> Result<Results> {
    let is_rest = peer.interface.binding == Binding::Rest;
    let mut url = Url::parse(&peer.interface.url).map_err(|_| Fault::off_spec("an address"))?;
    let (verb, body) = if is_rest {
        let call = rest::write(form, params).ok_or_else(|| Fault::off_spec("HTTP+JSON"))?;
        url.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), call.path));
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(call.query);
        }
        (call.verb, call.body)
    } else {
        ("POST", Some(rpc_request(form, params)))
    };
    let streams = form.method == Method::Subscribe;
    let accept =
        if streams { "text/event-stream" } else { "application/json, application/a2a+json" };
    let method =
        if verb == "GET" { dispatchd_net::Method::GET } else { dispatchd_net::Method::POST };
    let headers = web.headers_for(form.dialect, Some(accept));
    let response = web.send(Request { method, url, headers, body: body.map(Into::into) }).await?;

    let read = if is_rest { json } else { rpc_result };
    if streams
        && response.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"))
    {
        let events = response.events(peer.max_bytes);
        return Ok(events.map(move |data| read(data.map_err(Fault::broken)?.as_bytes())).boxed());
    }
    read(&response.bytes(peer.max_bytes).await.map_err(Fault::broken)?).map(one)
}

impl Web<'_> {
    /// With `accept`, they are for a request that may have a body.
    pub(crate) fn headers_for(&self, dialect: Dialect, accept: Option<&str>) -> HeaderMap {
        let trace = spans::current();
        let ours = [
            ("a2a-version", Some(dialect.version())),
            (header::ACCEPT.as_str(), accept),
            (header::CONTENT_TYPE.as_str(), accept.and(Some("application/json"))),
            (Trace::HEADER, trace.as_ref().map(|Trace(span)| span.as_str())),
        ];
        let mut headers = self.headers.clone();
        headers.extend(ours.into_iter().filter_map(|(name, value)| sensitive_header(name, value?)));
        headers
    }

    /// Gives only a response that is a success.
    pub(crate) async fn send(&self, request: Request) -> Result<Response> {
        let response = self.http.send_within(self.egress, request).await?;
        let (status, retry_after) = (response.status(), response.retry_after());
        if status.is_success() {
            return Ok(response);
        }
        let said = match status.is_redirection() {
            true => Some("redirects to another origin are not followed".to_owned()),
            false => complaint(response).await,
        };
        let kind = Kind::of_status(status.as_u16(), said.is_some(), retry_after);
        let said = said.map(|said| format!(": {said}")).unwrap_or_default();
        Err(kind.because(format!("it answered {status}{said}")))
    }
}

/// The message of an error, in the form of either binding, of 0.3's SDKs or of OAuth.
async fn complaint(response: Response) -> Option<String> {
    let body = json(&response.bytes(MAX_ERROR_BYTES).await.ok()?).ok()?;
    match [&body["error"], &body].into_iter().find(|error| error["message"].is_string()) {
        Some(error) => Some(RpcError::from_wire(error).cause.message),
        None => Some(abridge(body["error"].as_str()?, 200)),
    }
}

pub(crate) fn json(body: &[u8]) -> Result<Value> {
    serde_json::from_slice(body).map_err(|_| Fault::off_spec("JSON"))
}
