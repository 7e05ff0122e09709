//! Finding where a service's people sign in, as MCP's authorization lays down.

use dispatchd_domain::{Result, abridge};
use dispatchd_net::{HeaderValue, Request, Url, header, lists, within};
use dispatchd_workspace::Endpoints;
use serde_json::{Value, json};

use crate::{
    Account,
    challenge::parameter,
    web::{TIMEOUT, odd, secure},
};

pub(crate) struct Discovery {
    /// The authorization server's.
    pub(crate) metadata: Value,
    /// What an MCP server calls itself.
    pub(crate) resource: String,
    /// Those that it has asked for, or else all that it has.
    pub(crate) scopes: Vec<String>,
}

impl Account {
    pub(crate) async fn discover(&self, mut challenges: Vec<String>) -> Result<Discovery> {
        let mut about = Value::Null;
        if let Some(server) = self.service.url() {
            challenges.retain(|challenge| !challenge.is_empty());
            if challenges.is_empty() {
                challenges.extend(self.provoke(server).await?);
            }
            about = self.about_resource(server, &challenges).await?;
        }
        let metadata = match (
            &self.provision()?.endpoints,
            about["authorization_servers"][0].as_str(),
            self.service.url(),
        ) {
            (Some(Endpoints::Given { authorization, token }), ..) => {
                json!({ "authorization_endpoint": authorization.as_str(), "token_endpoint": token.as_str() })
            }
            (Some(Endpoints::OfIssuer(issuer)), ..) => self.about_issuer(issuer).await?,
            (None, Some(issuer), _) => self.about_issuer(issuer).await?,
            (None, None, Some(server)) => self.about_origin(server).await?,
            (None, None, None) => return Err(odd("it names no provider")),
        };
        let mut scopes =
            Vec::from_iter(challenges.iter().filter_map(|challenge| parameter(challenge, "scope")));
        if scopes.is_empty() && self.provision()?.scope.is_empty() {
            scopes.extend(
                about["scopes_supported"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str)
                    .map(str::to_owned),
            );
        }
        let resource = about["resource"]
            .as_str()
            .or(self.service.url().map(Url::as_str))
            .unwrap_or_default()
            .to_owned();
        Ok(Discovery { metadata, resource, scopes })
    }

    /// The challenge that it gives a request with no token.
    async fn provoke(&self, server: &Url) -> Result<Option<String>> {
        let mut request = Request::post_json(
            server.clone(),
            &json!({ "jsonrpc": "2.0", "id": 0, "method": "tools/list" }),
        );
        request.headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        Ok(within(TIMEOUT, "it", self.send(request))
            .await??
            .header("www-authenticate")
            .map(str::to_owned))
    }

    /// `Null` if it has no metadata.
    async fn about_resource(&self, server: &Url, challenges: &[String]) -> Result<Value> {
        let named =
            challenges.iter().rev().find_map(|challenge| parameter(challenge, "resource_metadata"));
        let named = named.map(|url| secure(&url, "resource metadata")).transpose()?;
        let usual =
            [server.path(), ""].map(|path| well_known(server, "oauth-protected-resource", path));
        let Some(about) = self.first_document(named.into_iter().chain(usual)).await? else {
            return Ok(Value::Null);
        };
        // Or a server could have itself given the tokens of another.
        let claimed = about["resource"].as_str().unwrap_or_default();
        let covers = |claimed: Url| {
            claimed.origin() == server.origin()
                && format!("{}/", server.path())
                    .starts_with(&format!("{}/", claimed.path().trim_end_matches('/')))
        };
        match Url::parse(claimed).is_ok_and(covers) {
            true => Ok(about),
            false => Err(odd(format!(
                "its metadata is that of another resource, {:?}",
                abridge(claimed, 200)
            ))),
        }
    }

    async fn about_issuer(&self, issuer: &str) -> Result<Value> {
        let url = secure(issuer, "issuer")?;
        let mut below = url.clone();
        below.set_path(&format!(
            "{}/.well-known/openid-configuration",
            url.path().trim_end_matches('/')
        ));
        let places = ["oauth-authorization-server", "openid-configuration"]
            .map(|name| well_known(&url, name, url.path()));
        let metadata = self.first_document(places.into_iter().chain([below])).await?;
        let metadata = metadata.ok_or_else(|| odd(format!("its issuer {url} has no metadata")))?;
        if metadata["issuer"].as_str().map(|named| named.trim_end_matches('/'))
            != Some(issuer.trim_end_matches('/'))
        {
            return Err(odd(format!(
                "its issuer {url} calls itself {}",
                abridge(&metadata["issuer"].to_string(), 200)
            )));
        }
        // Providers for other APIs often check it without saying so.
        if self.provision()?.endpoints.is_none()
            && !lists(&metadata["code_challenge_methods_supported"], "S256")
        {
            return Err(odd(format!("its issuer {url} does not offer PKCE with S256")));
        }
        Ok(metadata)
    }

    /// In the revision 2025-03-26, the server's own origin is the provider.
    async fn about_origin(&self, server: &Url) -> Result<Value> {
        let origin = server.origin().ascii_serialization();
        let usual = || {
            json!({
                "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"), "registration_endpoint": format!("{origin}/register"),
            })
        };
        Ok(self
            .first_document([well_known(server, "oauth-authorization-server", "")])
            .await?
            .unwrap_or_else(usual))
    }
}

fn well_known(at: &Url, name: &str, path: &str) -> Url {
    let mut url = at.clone();
    url.set_path(&format!("/.well-known/{name}{}", path.trim_end_matches('/')));
    url.set_query(None);
    url
}
