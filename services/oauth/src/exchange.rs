//! Trading a code or a refresh token for tokens.

use std::time::Duration;

use dispatchd_domain::{Code, Origin, Redactor, Result, SecretNeed, Timestamp};
use dispatchd_net::OAuthClient;
use dispatchd_vault::Purpose;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Account, Grant,
    web::{complaint, odd, secure},
};

/// A token is renewed this long before its end, or half way if it lasts less than twice that.
const MARGIN: Duration = Duration::from_secs(30);

/// As whom a grant was got, and from where.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub(crate) id: String,
    /// One from a registration. That of the connection's file is read at each use.
    pub(crate) secret: Option<String>,
    pub(crate) is_in_form: bool,
    pub(crate) token_url: String,
    /// Empty unless it is for an MCP server.
    pub(crate) resource: String,
}

impl Account {
    /// The error is `Unauthenticated` if the provider will never take this grant or this client, and `Forbidden` for another refusal.
    pub(crate) async fn exchange(
        &self,
        client: Client,
        fields: &[(&str, &str)],
        scope: &str,
    ) -> Result<Grant> {
        let url = secure(&client.token_url, "token endpoint")?;
        let secret =
            self.own_secret(&client, Origin::from(&url)).await?.or_else(|| client.secret.clone());
        let sender = OAuthClient {
            id: &client.id,
            secret: secret.as_deref(),
            is_in_form: client.is_in_form,
        };
        let (status, answer) = self
            .ask(sender.request(url, &[fields, &[("resource", client.resource.as_str())]].concat()))
            .await?;
        // GitHub refuses with the status 200.
        let Some(access) = answer["access_token"]
            .as_str()
            .filter(|token| status.is_success() && !token.is_empty())
        else {
            let (mut said, mut redactor) = (answer.clone(), Redactor::default());
            fields
                .iter()
                .filter(|(name, _)| *name != "grant_type")
                .map(|(_, value)| *value)
                .chain(secret.as_deref())
                .for_each(|sent| redactor.add(sent));
            redactor.json(&mut said);
            let error = odd(format!("its provider gave no token ({})", complaint(status, &said)));
            // A client of the operator's may only have a wrong secret, for which nobody should have to sign in anew.
            let is_final = match answer["error"].as_str().unwrap_or_default() {
                "invalid_grant" | "bad_refresh_token" | "invalid_refresh_token" => true,
                "invalid_client" | "unauthorized_client" => {
                    self.provision()?.client_id.as_ref() != Some(&client.id)
                }
                _ => false,
            };
            return Err(match status.as_u16() {
                _ if is_final => Code::Unauthenticated.because(error.message),
                400..=403 => Code::Forbidden.because(error.message),
                _ => error,
            });
        };
        let seconds =
            answer["expires_in"].as_u64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        Ok(Grant {
            audience: self.audience(),
            access: access.to_owned(),
            stale_at: seconds
                .map(Duration::from_secs)
                .map(|life| Timestamp::now().plus(life - MARGIN.min(life / 2))),
            refresh: answer["refresh_token"].as_str().map(str::to_owned),
            scope: scope.to_owned(),
            client: Some(client),
        })
    }

    async fn own_secret(&self, client: &Client, to: Origin) -> Result<Option<String>> {
        let provision = self.provision()?;
        let Some(template) = provision
            .client_secret
            .as_ref()
            .filter(|_| provision.client_id.as_ref() == Some(&client.id))
        else {
            return Ok(None);
        };
        let need = SecretNeed { names: provision.secrets.clone(), origin: Some(to) };
        let released = self
            .broker
            .vault
            .release(&self.workspace, &self.trail, Purpose::Connection(&self.service.name), &need)
            .await?;
        let keys =
            Value::from_iter(released.iter().map(|(name, value)| (name.as_str(), value.expose())));
        Ok(template.render(&json!({ "keys": keys })))
    }
}
