//! A client of a server's HTTP interface.

mod follow;

use dispatchd_a2a::{rpc, wire};
use dispatchd_domain::Link;
use dispatchd_domain::{Code, Error, Result, abridge};
use dispatchd_gateway::ACT_IN;
use dispatchd_identity::ACT_AS;
use dispatchd_net::{HeaderMap, HeaderName, HeaderValue, Http, Method, Request, Response, Url};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

pub(crate) use self::follow::{Follower, Heard, Wait, waits};
use crate::{
    server::{Place, Server},
    settings::{Settings, base_url},
};

pub(crate) const MAX_REPLY_BYTES: usize = 1 << 30;

pub(crate) struct Client {
    http: Http,
    base: String,
    headers: HeaderMap,
}

impl Client {
    /// Runs `work` with a client of the server that the settings lead to.
    pub(crate) async fn with<T>(
        settings: &Settings,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        Server::with(settings, async |server| work(&Self::of(server, settings)?).await).await
    }

    pub(crate) fn of(server: &Server, settings: &Settings) -> Result<Self> {
        let url = server.remote.url.as_deref().ok_or_else(|| {
            Code::InvalidInput.because(
                "This command uses the server's HTTP interface, and only its admin API is known. Set \
                 DISPATCHD_URL, or give --server-url here or to `dispatchd login`.",
            )
        })?;
        let base = base_url("The server's URL", url)?;
        let http =
            if matches!(server.place, Place::Elsewhere) { Http::new() } else { Http::local() }?;

        let bearer = server.remote.token.as_ref().map(|token| format!("Bearer {token}"));
        let given = [
            ("a2a-version", Some(wire::VERSION)),
            ("content-type", Some("application/json")),
            ("accept", Some("application/json")),
            ("authorization", bearer.as_deref()),
            (ACT_AS, settings.act_as.as_deref()),
            (ACT_IN, settings.org.as_deref()),
        ];
        let mut headers = HeaderMap::new();
        for (name, value) in given.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| {
                Code::InvalidInput.because("A token or an email holds a control character.")
            })?;
            headers.insert(HeaderName::from_static(name), value);
        }
        Ok(Self { http, base, headers })
    }

    async fn send(&self, path: &[&str], body: Option<Vec<u8>>) -> Result<Response> {
        self.dispatch(self.request(path, body)?).await
    }

    /// A GET, or with a body a POST.
    pub(crate) fn request(&self, path: &[&str], body: Option<Vec<u8>>) -> Result<Request> {
        let invalid =
            || Code::InvalidInput.because(format!("{} is not a server's address.", self.base));
        let mut url = Url::parse(&self.base).map_err(|_| invalid())?;
        url.path_segments_mut().map_err(|()| invalid())?.pop_if_empty().extend(path);
        let method = if body.is_some() { Method::POST } else { Method::GET };
        Ok(Request { method, url, headers: self.headers.clone(), body: body.map(Into::into) })
    }

    /// Where to sign in for a pause. The server's own credentials go straight to the provider, since no session stands for them.
    pub(crate) async fn sign_in_link(&self, need: &Value) -> Result<String> {
        let [connection, link] =
            ["connection", "url"].map(|field| need[field].as_str().unwrap_or_default());
        match self.json(&["connections", connection], Some(&Value::Null)).await {
            Err(error) if error.code == Code::Forbidden => Ok(link.to_owned()),
            begun => Ok(begun?["location"].as_str().unwrap_or(link).to_owned()),
        }
    }

    pub(crate) async fn dispatch(&self, request: Request) -> Result<Response> {
        self.http.send(request).await.map_err(|unsent| unsent.error)
    }

    /// A route that gives bare JSON.
    pub(crate) async fn json(&self, path: &[&str], body: Option<&Value>) -> Result<Value> {
        self.answer(path, body).await.map(|(.., value)| value)
    }

    /// As [`Self::json`], with the status of a success and with its link.
    pub(crate) async fn answer(
        &self,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<(u16, Option<Link>, Value)> {
        let response = self.send(path, body.map(|body| body.to_string().into())).await?;
        let (status, link) = (response.status(), response.header("link").and_then(link_in));
        let bytes = response.bytes(MAX_REPLY_BYTES).await?;
        let strange = || {
            Code::Unreachable.because(format!(
                "{} answered {status}: {}",
                self.base,
                abridge(&String::from_utf8_lossy(&bytes), 200)
            ))
        };
        let value: Value = serde_json::from_slice(&bytes).map_err(|_| strange())?;
        if status.is_success() {
            Ok((status.as_u16(), link, value))
        } else {
            Err(Error::deserialize(&value["error"]).unwrap_or_else(|_| strange()))
        }
    }

    async fn a2a(&self, app: &str, method: &str, params: &impl Serialize) -> Result<Response> {
        self.send(&["apps", app, "a2a"], Some(rpc::request("1", method, params))).await
    }

    pub(crate) async fn a2a_result<T: DeserializeOwned>(
        &self,
        app: &str,
        method: &str,
        params: &impl Serialize,
    ) -> Result<T> {
        rpc::result_of(&self.a2a(app, method, params).await?.bytes(MAX_REPLY_BYTES).await?)
    }
}

/// As our own server writes it.
fn link_in(header: &str) -> Option<Link> {
    let (url, label) = (header.strip_prefix('<')?.split_once('>')?.0, header.rsplit_once("''")?.1);
    Some(Link {
        label: percent_encoding::percent_decode_str(label).decode_utf8().ok()?.into_owned(),
        url: url.to_owned(),
    })
}
