//! A control node's vault, as a node without that role uses it.

use std::time::Duration;

use dispatchd_domain::{Code, Error, Origin, Result, SecretName, SecretNeed, SecretValue, Trail};
use dispatchd_vault::{Keeper, Purpose, Released, SignInStep};

use crate::{
    Connection, Target, error_of,
    v1::{
        self,
        broker_sign_in_request::{Begin, Finish, Step, Token},
    },
    wire::texts,
};

const PATIENCE: Duration = Duration::from_secs(5);
/// A step of a sign-in waits for the provider, several times over.
const BROKER_PATIENCE: Duration = Duration::from_secs(60);

pub struct RemoteVault {
    url: String,
    connection: Connection,
}

impl RemoteVault {
    /// It connects at its first use, so nodes may start in any order.
    pub fn at(target: Target) -> Result<Self> {
        Ok(Self { url: target.url.clone(), connection: Connection::lazy(target)? })
    }

    async fn resolve(&self, request: v1::ResolveSecretsRequest) -> Result<Released> {
        let values =
            self.within(PATIENCE, self.connection.vault().resolve_secrets(request)).await?.values;
        let read = |(name, value): (String, String)| {
            Ok((name.parse()?, SecretValue::from_bytes(value.as_bytes())?))
        };
        values.into_iter().map(read).collect()
    }

    async fn within<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
    ) -> Result<T> {
        match tokio::time::timeout(patience, call).await {
            Ok(answer) => answer
                .map(tonic::Response::into_inner)
                .map_err(|status| self.explain(error_of(status))),
            Err(_) => Err(self.explain(Code::Unreachable.because("It did not answer in time."))),
        }
    }

    fn explain(&self, error: Error) -> Error {
        let url = &self.url;
        match error.code {
            // A turn waits for the vault as it waits for the database.
            code if code.is_transient() => Code::StoreUnavailable
                .because(format!("The vault at {url} cannot be used right now. {error}")),
            Code::Unauthenticated => {
                let error = Code::Misconfigured.because(format!(
                    "The vault at {url} does not know this node's DISPATCHD_NODE_TOKEN. Give every node the same one."
                ));
                tracing::error!(%error, "a secret was refused");
                error
            }
            _ => error,
        }
    }
}

#[tonic::async_trait]
impl Keeper for RemoteVault {
    async fn release(
        &self,
        trail: &Trail,
        purpose: Purpose<'_>,
        need: &SecretNeed,
    ) -> Result<Released> {
        let request = v1::ResolveSecretsRequest {
            organization: trail.principal.org.clone(),
            subject: trail.principal.subject.clone(),
            agents: texts(&trail.agents),
            task_id: or_empty(trail.task.as_ref()),
            names: texts(&need.names),
            origin: or_empty(need.origin.as_ref()),
            ..Default::default()
        };
        self.resolve(match purpose {
            Purpose::Action { app, action } => v1::ResolveSecretsRequest {
                app: app.to_string(),
                action: action.to_owned(),
                ..request
            },
            Purpose::Model => v1::ResolveSecretsRequest { model: true, ..request },
            Purpose::SignIn => v1::ResolveSecretsRequest { sign_in: true, ..request },
            Purpose::Connection(name) => {
                v1::ResolveSecretsRequest { connection: name.to_owned(), ..request }
            }
        })
        .await
    }

    async fn broker(
        &self,
        trail: &Trail,
        connection: &str,
        step: SignInStep,
    ) -> Result<Option<SecretValue>> {
        let request = v1::BrokerSignInRequest {
            organization: trail.principal.org.clone(),
            subject: trail.principal.subject.clone(),
            agents: texts(&trail.agents),
            task_id: or_empty(trail.task.as_ref()),
            connection: connection.to_owned(),
            step: Some(match step {
                SignInStep::Token { refused } => Step::Token(Token { refused: or_empty(refused) }),
                SignInStep::Begin { home, challenges, is_unbound } => {
                    Step::Begin(Begin { home, challenges, unbound: is_unbound })
                }
                SignInStep::Finish { state, code, issuer, has_session } => {
                    Step::Finish(Finish { state, code, issuer, has_session })
                }
                SignInStep::Keep { token } => Step::Keep(token.expose().to_owned()),
            }),
        };
        let value = self
            .within(BROKER_PATIENCE, self.connection.vault().broker_sign_in(request))
            .await?
            .value;
        (!value.is_empty()).then(|| SecretValue::from_bytes(value.as_bytes())).transpose()
    }

    async fn renew(
        &self,
        channel: &str,
        (name, to): (&SecretName, Option<&Origin>),
        held: Option<&SecretValue>,
    ) -> Result<SecretValue> {
        let request = v1::ResolveSecretsRequest {
            channel: channel.to_owned(),
            names: texts([name]),
            origin: or_empty(to),
            held_value: or_empty(held.map(SecretValue::expose)),
            ..Default::default()
        };
        let value = self.resolve(request).await?.into_only();
        value.ok_or_else(|| Code::Internal.because("The vault gave no value."))
    }
}

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
