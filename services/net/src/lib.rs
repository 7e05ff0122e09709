//! The one HTTP client, so that limits and the rule on redirects hold for every request.

mod egress;
pub mod grpc;
mod readable;
mod socket;
mod token;

use std::{
    collections::BTreeSet,
    fmt::Display,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use dispatchd_domain::{Code, Error, Origin, Result, cause_chain};
pub use egress::public_addresses;
use futures::{Stream, StreamExt, TryStreamExt};
pub use readable::{text_of_body, text_of_html};
use reqwest::{ClientBuilder, RequestBuilder, redirect};
pub use reqwest::{
    Method, StatusCode, Url,
    header::{self, HeaderMap, HeaderName, HeaderValue},
    multipart,
};
pub use socket::{Frame, Socket, Sockets};
pub use sse_stream::Sse;
pub use token::{OAuthClient, lists};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than most servers' keep-alive, so that we seldom write to a socket that they are closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_REDIRECTS: usize = 5;

#[derive(Clone, Debug)]
pub struct Http {
    client: reqwest::Client,
    /// Each is made at its first use, since reading the system's certificates takes a while.
    others: Arc<OtherClients>,
}

#[derive(Debug, Default)]
struct OtherClients {
    guarded: OnceLock<Result<reqwest::Client>>,
    /// These two follow no redirect.
    hopping: OnceLock<Result<reqwest::Client>>,
    guarded_hopping: OnceLock<Result<reqwest::Client>>,
}

/// Where a request may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Egress {
    /// For an origin that the operator has named.
    Anywhere,
    /// For one that a caller or a remote agent has named. It takes no proxy, which would do the dialling.
    PublicOnly,
}

impl Egress {
    /// For a URL that the operator has not written.
    pub fn to(url: &Url, allowed: &BTreeSet<Origin>) -> Self {
        if allowed.contains(&Origin::from(url)) { Self::Anywhere } else { Self::PublicOnly }
    }
}

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Bytes>,
}

impl Request {
    pub fn get(url: Url) -> Self {
        Self { method: Method::GET, url, headers: HeaderMap::new(), body: None }
    }

    pub fn post_json(url: Url, body: &serde_json::Value) -> Self {
        let headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        Self { method: Method::POST, url, headers, body: Some(body.to_string().into()) }
    }
}

/// A request that got no response.
#[derive(Debug)]
pub struct SendError {
    pub error: Error,
    /// False only if no connection was made, so that the server cannot have acted.
    pub may_have_arrived: bool,
}

impl Http {
    /// A client that follows `HTTPS_PROXY` and its kin.
    pub fn new() -> Result<Self> {
        Self::build(|client| client).map(Self::around)
    }

    /// A client for a server on this machine, which no proxy could reach.
    pub fn local() -> Result<Self> {
        Self::build(|client| client.no_proxy().tls_certs_only([])).map(Self::around)
    }

    fn around(client: reqwest::Client) -> Self {
        Self { client, others: Arc::default() }
    }

    fn build(adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<reqwest::Client> {
        // Requests carry credentials in any header or field, so they never follow to another origin.
        let same_origin = redirect::Policy::custom(|attempt| {
            let first = attempt.previous().first().map(Url::origin);
            if first == Some(attempt.url().origin()) && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        #[expect(clippy::disallowed_methods, reason = "the one place that builds a client")]
        let client = reqwest::Client::builder()
            .user_agent(concat!("dispatchd/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(same_origin);
        adjust(client).build().map_err(|error| {
            Code::Misconfigured.because(format!("HTTP cannot be set up: {}", cause_chain(&error)))
        })
    }

    pub async fn send(&self, request: Request) -> Result<Response, SendError> {
        self.send_within(Egress::Anywhere, request).await
    }

    pub async fn send_within(
        &self,
        egress: Egress,
        request: Request,
    ) -> Result<Response, SendError> {
        let client = (egress == Egress::PublicOnly).then_some(&self.others.guarded);
        self.send_by(client, |client| client, egress, request).await
    }

    /// Follows no redirect, for a caller that has rules of its own for each.
    pub async fn hop(&self, egress: Egress, request: Request) -> Result<Response, SendError> {
        let client = match egress {
            Egress::Anywhere => &self.others.hopping,
            Egress::PublicOnly => &self.others.guarded_hopping,
        };
        self.send_by(
            Some(client),
            |client| client.redirect(redirect::Policy::none()),
            egress,
            request,
        )
        .await
    }

    /// With no `other`, by the usual client.
    async fn send_by(
        &self,
        other: Option<&OnceLock<Result<reqwest::Client>>>,
        adjust: fn(ClientBuilder) -> ClientBuilder,
        egress: Egress,
        request: Request,
    ) -> Result<Response, SendError> {
        let unsent = |error| SendError { error, may_have_arrived: false };
        if egress == Egress::PublicOnly {
            // The resolver is not asked about an address that is written out.
            public_addresses(&request.url).await.map_err(unsent)?;
        }
        let build = || {
            Self::build(|client| match egress {
                Egress::Anywhere => adjust(client),
                Egress::PublicOnly => adjust(client).no_proxy().dns_resolver(egress::PublicNames),
            })
        };
        let client = other.map_or(Ok(&self.client), |other| other.get_or_init(build).as_ref());
        let client = client.map_err(|error| unsent(error.clone()))?;
        let origin = request.url.origin();
        let mut builder = client.request(request.method, request.url).headers(request.headers);
        if let Some(body) = request.body {
            builder = builder.body(body);
        }
        Self::dispatch(builder, origin).await
    }

    pub async fn send_form(&self, url: Url, form: multipart::Form) -> Result<Response, SendError> {
        let origin = url.origin();
        Self::dispatch(self.client.post(url).multipart(form), origin).await
    }

    async fn dispatch(builder: RequestBuilder, origin: url::Origin) -> Result<Response, SendError> {
        builder.send().await.map(Response).map_err(|error| {
            let may_have_arrived = !error.is_connect();
            let error = broken(error)
                .context(format_args!("{} did not answer", origin.ascii_serialization()));
            SendError { error, may_have_arrived }
        })
    }
}

/// A response on its way to a program that must not see a credential, even one that is echoed.
pub struct Relayed {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: futures::stream::BoxStream<'static, Result<Bytes>>,
}

pub struct Response(reqwest::Response);

impl Response {
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.0.headers()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    /// The wait that the server asked for, in milliseconds, in seconds or as a date.
    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = |name, scale: f64| {
            Duration::try_from_secs_f64(self.header(name)?.parse::<f64>().ok()? * scale).ok()
        };
        seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(|| {
            let date = httpdate::parse_http_date(self.header("retry-after")?).ok()?;
            Some(date.duration_since(SystemTime::now()).unwrap_or_default())
        })
    }

    /// The whole body, if it is within `limit` bytes.
    pub async fn bytes(self, limit: usize) -> Result<Vec<u8>> {
        let append = async |mut body: Vec<u8>, chunk: Bytes| {
            body.extend_from_slice(&chunk);
            Ok(body)
        };
        self.chunks(limit).try_fold(Vec::new(), append).await
    }

    /// Its server-sent events, for up to `limit` bytes in all.
    pub fn whole_events(self, limit: usize) -> impl Stream<Item = Result<Sse>> + Send + Unpin {
        sse_stream::SseByteStream::new(self.chunks(limit).boxed()).map_err(|error| match error {
            sse_stream::Error::Body(error) => error
                .downcast::<Error>()
                .map_or_else(|error| Code::Unreachable.because(error.to_string()), |error| *error),
            error => Code::Unreachable.because(format!("the event stream is malformed: {error}")),
        })
    }

    /// The data of each of those.
    pub fn events(self, limit: usize) -> impl Stream<Item = Result<String>> + Send + Unpin {
        self.whole_events(limit).try_filter_map(|event| std::future::ready(Ok(event.data)))
    }

    pub fn is_events(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream"))
    }

    /// The data of each event if it is a stream of those, and otherwise the whole body.
    pub fn messages(self, limit: usize) -> impl Stream<Item = Result<String>> + Send {
        if self.is_events() {
            return self.events(limit).left_stream();
        }
        futures::stream::once(self.bytes(limit))
            .map_ok(|body| String::from_utf8_lossy(&body).into_owned())
            .right_stream()
    }

    pub fn lines(self, limit: usize) -> impl Stream<Item = Result<String>> + Send {
        let reader =
            tokio_util::io::StreamReader::new(self.chunks(limit).map_err(std::io::Error::other));
        let lines =
            tokio_util::codec::FramedRead::new(reader, tokio_util::codec::LinesCodec::new());
        lines.map_err(|error| Code::Unreachable.because(error.to_string()))
    }

    /// The body as it comes, for up to `limit` bytes.
    pub fn chunks(self, limit: usize) -> impl Stream<Item = Result<Bytes>> + Send + use<> {
        let mut total = 0_usize;
        self.0.bytes_stream().map(move |chunk| {
            let chunk = chunk.map_err(|error| broken(error).context("the reply broke off"))?;
            total = total.saturating_add(chunk.len());
            if total > limit {
                return Err(
                    Code::TooLarge.because(format!("the reply is larger than {limit} bytes"))
                );
            }
            Ok(chunk)
        })
    }
}

/// The URL is left out: its query may hold a credential.
fn broken(error: reqwest::Error) -> Error {
    Code::Unreachable.because(cause_chain(&error.without_url()))
}

/// A header whose value stays out of logs, if the two can be one.
pub fn sensitive_header(name: &str, value: &str) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::from_bytes(value.as_bytes()).ok()?;
    value.set_sensitive(true);
    Some((name.try_into().ok()?, value))
}

/// Gives up on `who`, as on a server that is out of reach, if `work` takes longer than `limit`.
pub async fn within<T>(
    limit: Duration,
    who: impl Display,
    work: impl Future<Output = T>,
) -> Result<T> {
    let late = |_| Code::Unreachable.because(format!("{who} has not answered in {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)
}
