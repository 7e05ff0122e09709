//! Getting a token by the device flow: the person allows it in a browser, on any machine.

use std::time::{Duration, Instant};

use dispatchd_admin::DEVICE_CLIENT;
use dispatchd_domain::{Code, Result, abridge};
use dispatchd_gateway::DEVICE_GRANT;
use dispatchd_net::{Http, OAuthClient, Request, Url, within};
use serde_json::Value;

use crate::output;

const TIMEOUT: Duration = Duration::from_secs(15);
const PASSING: [&str; 3] = ["authorization_pending", "slow_down", "temporarily_unavailable"];
const MAX_BYTES: usize = 1 << 20;

pub(crate) struct Issuer {
    http: Http,
    root: String,
    /// The address by which it knows itself.
    pub(crate) name: String,
}

impl Issuer {
    /// Fails unless a dispatchd's HTTP interface is there.
    pub(crate) async fn at(root: &str) -> Result<Self> {
        let issuer = Self { http: Http::new()?, root: root.to_owned(), name: String::new() };
        let about = issuer
            .ask(Request::get(issuer.url("/.well-known/oauth-authorization-server")?))
            .await?;
        let name =
            about["issuer"].as_str().filter(|_| about["device_authorization_endpoint"].is_string());
        Ok(Self { name: name.ok_or_else(|| not_one(root))?.to_owned(), ..issuer })
    }

    pub(crate) async fn revoke(&self, token: &str) -> Result<()> {
        let answer = self.post("/oauth/revoke", &[("token", token)]).await?;
        if answer["error"].is_null() { Ok(()) } else { Err(refusal(&answer)) }
    }

    /// Gives the token endpoint's answer. With no `resource`, it is a login.
    pub(crate) async fn token(&self, program: &str, resource: &str, scope: &str) -> Result<Value> {
        let name = format!("{program} on {}", rustix::system::uname().nodename().to_string_lossy());
        let codes = self
            .post(
                "/oauth/device",
                &[("client_name", &name), ("resource", resource), ("scope", scope)],
            )
            .await?;
        let [code, shown, page] = ["device_code", "user_code", "verification_uri_complete"]
            .map(|key| codes[key].as_str());
        let code = code.ok_or_else(|| refusal(&codes))?;
        output::progress(format_args!(
            "To let {program} in, open {} and check that it shows {}",
            page.unwrap_or_default(),
            shown.unwrap_or_default()
        ));
        let seconds = |key: &str, usual| Duration::from_secs(codes[key].as_u64().unwrap_or(usual));
        let began = Instant::now();
        loop {
            tokio::time::sleep(seconds("interval", 5)).await;
            let is_late = began.elapsed() > seconds("expires_in", 0);
            match self
                .post("/oauth/token", &[("grant_type", DEVICE_GRANT), ("device_code", code)])
                .await
            {
                Ok(answer) if answer["access_token"].is_string() => return Ok(answer),
                Ok(answer) if !is_late && PASSING.iter().any(|name| answer["error"] == *name) => {}
                Ok(answer) => return Err(refusal(&answer)),
                Err(error) if is_late => return Err(error),
                Err(error) => tracing::warn!(%error, "the server will be asked again"),
            }
        }
    }

    async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Result<Value> {
        self.ask(
            OAuthClient { id: DEVICE_CLIENT, secret: None, is_in_form: true }
                .request(self.url(path)?, fields),
        )
        .await
    }

    async fn ask(&self, request: Request) -> Result<Value> {
        let body = async {
            self.http.send(request).await.map_err(|unsent| unsent.error)?.bytes(MAX_BYTES).await
        };
        serde_json::from_slice(&within(TIMEOUT, &self.root, body).await??)
            .map_err(|_| not_one(&self.root))
    }

    fn url(&self, path: &str) -> Result<Url> {
        Url::parse(&format!("{}{path}", self.root)).map_err(|_| not_one(&self.root))
    }
}

fn not_one(root: &str) -> dispatchd_domain::Error {
    Code::Unreachable.because(format!("{root} is not the HTTP address of a dispatchd."))
}

fn refusal(answer: &Value) -> dispatchd_domain::Error {
    Code::Forbidden.because(format!(
        "The server gave no token: {}",
        abridge(answer["error_description"].as_str().unwrap_or_default(), 300)
    ))
}
