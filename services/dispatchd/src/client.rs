//! How commands reach the agents. It is always over HTTP, so that a command does the same whether
//! its server is far away, on this data folder, or started inside it for the occasion.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::OnceLock,
    time::Duration,
};

use dispatchd_a2a::wire;
use dispatchd_agents::Reach;
use dispatchd_bus::Bus;
use dispatchd_domain::{Code, Error, Result, abridge};
use dispatchd_gateway::ACT_AS;
use dispatchd_identity::Credentials;
use dispatchd_net::{HeaderMap, HeaderName, HeaderValue, Http, Method, Request, Response, Url};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    data_folder::new_token,
    node::{self, Blueprint, Node},
    settings::{Settings, base_url},
};

pub(crate) const MAX_REPLY_BYTES: usize = 1 << 30;

/// Time for a canceled turn to commit its end.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Client {
    http: Http,
    base: String,
    headers: HeaderMap,
    own_node: Option<Node>,
}

impl Client {
    pub(crate) async fn connect(settings: &Settings, member: Option<&str>) -> Result<Self> {
        let (http, base, token, own_node) = if let Some(url) = &settings.url {
            (Http::new()?, base_url("The server's URL", url)?, settings.token.clone(), None)
        } else {
            // Read first, so that a wrong folder is not given a data folder.
            let workspace =
                (!settings.data.exists()).then(|| settings.require_workspace()).transpose()?;
            match node::locate(settings).await? {
                Err(url) => (Http::local()?, url, Some(settings.data.local_token()?), None),
                Ok(location) => {
                    let (workspace, _) =
                        workspace.map_or_else(|| settings.require_workspace(), Ok)?;
                    let token = Some(new_token());
                    let node = Node::start(Blueprint {
                        workspace,
                        location,
                        bus: Bus::in_process(),
                        reach: Reach::OwnTree(OnceLock::new()),
                        listener: node::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?,
                        credentials: Credentials {
                            local_token: token.clone(),
                            ..Credentials::default()
                        },
                        public_url: None,
                    });
                    let node = node.await?;
                    (Http::local()?, node.url.clone(), token, Some(node))
                }
            }
        };
        if settings.model.is_some() && own_node.is_none() {
            return Err(Code::InvalidInput.because(format!(
                "--model cannot change the model of the server at {base}. Give it to `serve`."
            )));
        }

        let bearer = token.map(|token| format!("Bearer {token}"));
        let given = [
            ("a2a-version", Some(wire::VERSION)),
            ("content-type", Some("application/json")),
            ("authorization", bearer.as_deref()),
            (ACT_AS, member),
        ];
        let mut headers = HeaderMap::new();
        for (name, value) in given.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            let value = HeaderValue::try_from(value).map_err(|_| {
                Code::InvalidInput.because("A token or an email holds a control character.")
            })?;
            headers.insert(HeaderName::from_static(name), value);
        }
        Ok(Self { http, base, headers, own_node })
    }

    pub(crate) async fn close(self) -> Result<()> {
        match self.own_node {
            Some(node) => node.agents.stop(PATIENCE).await,
            None => Ok(()),
        }
    }

    /// A GET, or with a body a POST, below `/apps/<app>`.
    pub(crate) async fn send(
        &self,
        app: &str,
        path: &[&str],
        body: Option<Vec<u8>>,
    ) -> Result<Response> {
        let invalid =
            || Code::InvalidInput.because(format!("{} is not a server's address.", self.base));
        let mut url = Url::parse(&self.base).map_err(|_| invalid())?;
        url.path_segments_mut()
            .map_err(|()| invalid())?
            .pop_if_empty()
            .extend(["apps", app])
            .extend(path);
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let request =
            Request { method, url, headers: self.headers.clone(), body: body.map(Into::into) };
        self.http.send(request).await.map_err(|unsent| unsent.error)
    }

    /// A route that gives bare JSON.
    pub(crate) async fn json(
        &self,
        app: &str,
        path: &[&str],
        body: Option<&Value>,
    ) -> Result<Value> {
        let response = self.send(app, path, body.map(|body| body.to_string().into())).await?;
        let status = response.status();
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
            Ok(value)
        } else {
            Err(Error::deserialize(&value["error"]).unwrap_or_else(|_| strange()))
        }
    }

    pub(crate) async fn a2a(
        &self,
        app: &str,
        method: &str,
        params: &impl Serialize,
    ) -> Result<Response> {
        self.send(app, &["a2a"], Some(dispatchd_a2a::request("1", method, params))).await
    }

    pub(crate) async fn a2a_result<T: DeserializeOwned>(
        &self,
        app: &str,
        method: &str,
        params: &impl Serialize,
    ) -> Result<T> {
        dispatchd_a2a::result_of(
            &self.a2a(app, method, params).await?.bytes(MAX_REPLY_BYTES).await?,
        )
    }
}
