//! Each person's sign-in at the services that agents use for them: OAuth's authorization code flow, as its client.
//!
//! A flow under way and the tokens that come of it are in the vault, so any node can take any step.

mod challenge;
mod discover;
mod exchange;
mod flow;
mod register;
mod renew;
mod web;

use std::sync::Arc;

use dispatchd_domain::{Audit, Code, Principal, Result, SecretName, SecretValue, Timestamp, Trail};
use dispatchd_net::Http;
use dispatchd_store::{SecretId, Store};
use dispatchd_vault::{SignInStep, Vault};
use dispatchd_workspace::{Endpoints, Provision, Service, Workspace};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

pub use crate::{
    flow::{CALLBACK_PATH, Returning},
    register::{DOCUMENT_PATH, client_document},
};

/// The kinds of what a person has in the vault for a connection.
const GRANT: &str = "sign-in";
const FLOW: &str = "signing-in";

#[derive(Clone)]
pub struct Broker {
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
    pub http: Http,
}

/// One person's account at one service.
#[derive(Clone)]
struct Account {
    broker: Broker,
    workspace: Arc<Workspace>,
    service: Arc<Service>,
    trail: Trail,
}

#[derive(Serialize, Deserialize)]
struct Grant {
    /// See [`Account::audience`].
    audience: String,
    access: String,
    /// A little before it expires, if it does.
    stale_at: Option<Timestamp>,
    refresh: Option<String>,
    scope: String,
    /// `None` for a token that was typed in.
    client: Option<exchange::Client>,
}

impl Broker {
    pub async fn take(
        &self,
        workspace: &Arc<Workspace>,
        trail: &Trail,
        service: &Arc<Service>,
        step: SignInStep,
    ) -> Result<Option<SecretValue>> {
        if let Some(keeper) = self.vault.keeper() {
            return keeper.broker(trail, &service.name, step).await;
        }
        let account = Account {
            broker: self.clone(),
            workspace: workspace.clone(),
            service: service.clone(),
            trail: trail.clone(),
        };
        let text = match step {
            SignInStep::Token { refused } => account.token(refused.as_deref()).await,
            SignInStep::Begin { home, challenges, is_unbound } => {
                account.begin(&home, challenges, is_unbound).await.map(|url| Some(url.into()))
            }
            SignInStep::Finish { state, code, issuer, has_session } => {
                account.finish(&state, &code, issuer.as_deref(), has_session).await.map(|()| None)
            }
            SignInStep::Keep { token } => account.keep_typed(&token).await.map(|()| None),
        };
        // A provider that is out of reach is no outage of ours, for which a turn would wait.
        let code = |code| if code == Code::Unreachable { Code::RemoteFailed } else { code };
        let text = text.map_err(|error| {
            code(error.code).because(format!("The sign-in to {} failed: {error}", service.name))
        })?;
        text.map(|text: String| SecretValue::from_bytes(text.as_bytes())).transpose()
    }

    /// The connections at which they have signed in.
    pub async fn sign_ins(&self, who: &Principal) -> Result<Vec<String>> {
        Ok(self.store.secrets_of_kind(&who.org, &who.subject, GRANT).await?.into_keys().collect())
    }

    pub async fn sign_out(&self, who: &Principal, connection: &str, audit: Audit) -> Result<()> {
        self.alone(
            who,
            connection,
            self.store.secret_delete(&secret_id(who, GRANT, connection), audit),
        )
        .await
        .map(drop)
    }
}

impl Account {
    fn provision(&self) -> Result<&Provision> {
        self.service
            .provision
            .as_ref()
            .ok_or_else(|| Code::InvalidInput.because("nobody signs in there."))
    }

    /// Whom its tokens are for. If the connection comes to lead elsewhere, they do not go along.
    fn audience(&self) -> String {
        match (
            self.service.url(),
            self.service.provision.as_ref().and_then(|provision| provision.endpoints.as_ref()),
        ) {
            (Some(url), _) | (None, Some(Endpoints::Given { token: url, .. })) => url.to_string(),
            (None, Some(Endpoints::OfIssuer(issuer))) => issuer.clone(),
            (None, None) => String::new(),
        }
    }

    async fn grant(&self) -> Result<Option<Grant>> {
        Ok(self.read::<Grant>(GRANT).await?.filter(|grant| grant.audience == self.audience()))
    }

    async fn keep_typed(&self, token: &SecretValue) -> Result<()> {
        let access = token.expose().to_owned();
        let grant = Grant {
            audience: self.audience(),
            access,
            stale_at: None,
            refresh: None,
            scope: String::new(),
            client: None,
        };
        self.keep(&grant).await
    }

    async fn keep(&self, grant: &Grant) -> Result<()> {
        self.broker
            .alone(
                &self.trail.principal,
                &self.service.name,
                self.write(GRANT, grant, "connection.signIn"),
            )
            .await
    }

    async fn read<T: DeserializeOwned>(&self, kind: &str) -> Result<Option<T>> {
        let stored = self.broker.vault.internal(&self.id(kind)).await?;
        // The parser's own message could quote a token.
        stored
            .map(|json| {
                serde_json::from_str(json.expose())
                    .map_err(|_| Code::Internal.because("what is stored of it cannot be read."))
            })
            .transpose()
    }

    async fn write(
        &self,
        kind: &str,
        value: &impl Serialize,
        operation: &'static str,
    ) -> Result<()> {
        let value = SecretValue::from_bytes(json!(value).to_string().as_bytes())?;
        self.broker
            .vault
            .set(&self.id(kind), &value, &Default::default(), self.record(operation))
            .await
    }

    /// Gives whether it was there.
    async fn delete(&self, kind: &str, audit: Audit) -> Result<bool> {
        self.broker.store.secret_delete(&self.id(kind), audit).await
    }

    fn record(&self, operation: &'static str) -> Audit {
        Audit::new(self.trail.clone(), operation, &self.service.name)
    }

    fn id(&self, kind: &str) -> SecretId {
        secret_id(&self.trail.principal, kind, &self.service.name)
    }
}

fn secret_id(who: &Principal, kind: &str, connection: &str) -> SecretId {
    SecretId {
        org: who.org.clone(),
        owner: Some(who.subject.clone()),
        name: SecretName::internal(kind, connection),
    }
}
