//! A whole exchange through an outlet, for `ctx.fetch` and `web-request`.

use std::{collections::BTreeMap, time::Duration};

use dispatchd_domain::{AppName, Code, Result, abridge, plain_media_type};
use dispatchd_net::{
    HeaderMap, Method, Relayed, Request, StatusCode, Url, header, text_of_body, text_of_html,
    within,
};
use dispatchd_workspace::{HostPattern, Template};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Means, Outlet, headers::header_map, http::form_encoded};

const MAX_REDIRECTS: usize = 10;
const WEB_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TAGS: usize = 20_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    url: String,
    method: Option<String>,
    headers: Option<Map<String, Value>>,
    query: Option<Map<String, Value>>,
    body: Option<Value>,
}

#[derive(Serialize)]
pub struct Page {
    /// After any redirects.
    pub url: String,
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// A request that a model or a script has described.
pub struct Fetch(Request);

impl Fetch {
    pub fn read(input: &Value) -> Result<Self> {
        let invalid = |cause: String| {
            Code::InvalidInput.because(format!("The request is not valid: {cause}."))
        };
        let Asked { url, method, headers, query, body } =
            Asked::deserialize(input).map_err(|error| invalid(error.to_string()))?;
        let mut url = Url::parse(url.trim()).map_err(|error| {
            invalid(format!(
                "{:?} is not a URL that starts with https:// ({error})",
                abridge(&url, 200)
            ))
        })?;
        let more = form_encoded(&query.unwrap_or_default().into(), false);
        if !more.is_empty() {
            let all = url.query().map_or(more.clone(), |given| format!("{given}&{more}"));
            url.set_query(Some(&all));
        }
        let body = body.filter(|body| body != "");
        let usual = if body.is_some() { "POST" } else { "GET" };
        let method = method
            .filter(|method| !method.is_empty())
            .map_or(usual.to_owned(), |method| method.trim().to_uppercase());
        let method =
            Method::try_from(method.as_str()).map_err(|error| invalid(error.to_string()))?;

        let kind = body
            .as_ref()
            .filter(|body| !body.is_string())
            .map(|_| ("content-type", "application/json".to_owned()));
        let given = headers
            .iter()
            .flatten()
            .map(|(name, value)| (name.as_str(), Template::text_of(value).into_owned()));
        let mut headers =
            header_map(kind.into_iter().chain(given)).map_err(|error| invalid(error.message))?;
        // The URL alone chooses the server, and we read the reply as it comes.
        for name in [
            header::HOST,
            header::CONTENT_LENGTH,
            header::TRANSFER_ENCODING,
            header::ACCEPT_ENCODING,
        ] {
            headers.remove(name);
        }
        Ok(Self(Request {
            method,
            url,
            headers,
            body: body.map(|body| Template::text_of(&body).into_owned().into()),
        }))
    }

    pub fn is_repeatable(&self) -> bool {
        self.0.method.is_safe()
    }

    /// From any public host, with no credential.
    pub async fn from_any_host(self, means: Means<'_>, app: &AppName) -> Result<Page> {
        let (outlet, who) =
            (Outlet::new(means, app, &[HostPattern::Any], Vec::new()), self.0.url.origin());
        within(WEB_TIMEOUT, who.ascii_serialization(), self.through(&outlet)).await?
    }

    /// The same, with HTML as its words.
    pub async fn from_the_web(self, means: Means<'_>, app: &AppName) -> Result<Page> {
        let page = self.from_any_host(means, app).await?;
        let kind =
            page.headers.get("content-type").map(|kind| plain_media_type(kind)).unwrap_or_default();
        if kind.contains("html") {
            let reading = tokio::task::spawn_blocking(move || {
                Ok(Page { body: text_of_html(&page.body, MAX_TAGS, "page")?, ..page })
            });
            return reading.await.map_err(|error| {
                Code::Internal.because(format!("Reading the page crashed: {error}"))
            })?;
        }
        if page.body.contains('\0') {
            let (status, kind) = (page.status, abridge(&kind, 80));
            return Err(Code::UnsupportedMedia.because(format!(
                "The server answered {status} with a file that is not text ({kind})."
            )));
        }
        Ok(page)
    }

    pub(crate) async fn through(self, outlet: &Outlet<'_>) -> Result<Page> {
        let mut request = self.0;
        for _ in 0..=MAX_REDIRECTS {
            let reply = outlet.relay(request.clone()).await?;
            let location =
                reply.headers.get(header::LOCATION).filter(|_| reply.status.is_redirection());
            match location.and_then(|location| {
                request.url.join(&String::from_utf8_lossy(location.as_bytes())).ok()
            }) {
                Some(next) => request = redirected(request, reply.status, next),
                None => {
                    return page(&request.url, reply, outlet.means.workspace.limits.request_bytes)
                        .await;
                }
            }
        }
        Err(Code::Unreachable
            .because(format!("The request was redirected more than {MAX_REDIRECTS} times.")))
    }
}

/// Any header may be a credential, so none goes on to another origin.
fn redirected(mut request: Request, status: StatusCode, url: Url) -> Request {
    if url.origin() != request.url.origin() {
        let kind = request.headers.remove(header::CONTENT_TYPE);
        request.headers = HeaderMap::from_iter(kind.map(|kind| (header::CONTENT_TYPE, kind)));
    }
    let is_now_a_read = match status {
        StatusCode::SEE_OTHER => request.method != Method::HEAD,
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => request.method == Method::POST,
        _ => false,
    };
    if is_now_a_read {
        (request.method, request.body) = (Method::GET, None);
    }
    Request { url, ..request }
}

async fn page(
    url: &Url,
    Relayed { status, headers, mut body }: Relayed,
    limit: usize,
) -> Result<Page> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limit {
            return Err(Code::TooLarge.because(format!(
                "The server answered {status} with more than {limit} bytes (limits.requestBytes)."
            )));
        }
    }
    let text = |(name, value): (&header::HeaderName, &header::HeaderValue)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    let headers = BTreeMap::from_iter(headers.iter().map(text));
    let body = text_of_body(headers.get("content-type").map_or("", String::as_str), &bytes);
    Ok(Page { url: url.to_string(), status: status.as_u16(), headers, body })
}
