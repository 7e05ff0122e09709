//! A control node's vault, as a node without that role uses it.

use std::time::Duration;

use dispatchd_domain::{Code, Error, Origin, Result, SecretName, SecretNeed, SecretValue, Trail};
use dispatchd_vault::{Keeper, Purpose, Released};

use crate::{Connection, Target, error_of, v1, wire::texts};

const PATIENCE: Duration = Duration::from_secs(5);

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
        let mut vault = self.connection.vault();
        let values = match tokio::time::timeout(PATIENCE, vault.resolve_secrets(request)).await {
            Ok(answer) => {
                answer.map_err(|status| self.explain(error_of(status)))?.into_inner().values
            }
            Err(_) => {
                return Err(self.explain(Code::Unreachable.because("It did not answer in time.")));
            }
        };
        let read = |(name, value): (String, String)| {
            Ok((name.parse()?, SecretValue::from_bytes(value.as_bytes())?))
        };
        values.into_iter().map(read).collect()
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
