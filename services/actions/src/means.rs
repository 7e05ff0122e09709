//! What a call is run with.

use async_trait::async_trait;
use dispatchd_domain::{
    AppName, ChosenNetwork, Error, Principal, Result, SecretNeed, SecretValue, Trail,
};
use dispatchd_net::Http;
use dispatchd_vault::{Purpose, Released, Vault};
use dispatchd_workspace::Workspace;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Databases, Halt, Lines};

#[derive(Clone, Copy)]
pub struct Means<'a> {
    pub http: &'a Http,
    pub vault: &'a Vault,
    pub workspace: &'a Workspace,
    pub databases: &'a Databases,
    pub lines: &'a Lines,
    pub trail: &'a Trail,
}

/// What a call needs of whoever runs it.
#[async_trait]
pub trait Host: Sync {
    /// Calls another action of the same app, as the same person.
    async fn action(
        &self,
        name: &str,
        input: Value,
        id: &str,
        read_only: bool,
    ) -> Result<Value, Halt>;

    /// The person's access token, if they have signed in there. It is never `refused`.
    async fn token(
        &self,
        connection: &str,
        refused: Option<&SecretValue>,
    ) -> Result<Option<SecretValue>>;

    /// For a caller who cannot wait for a person.
    fn give_up(&self, halt: Halt) -> Error;

    async fn sandbox(&self, order: SandboxOrder) -> Result<Value>;
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxOrder {
    Run(String),
    Read(String),
    Write(String, String),
    #[serde(skip)]
    Choose(Option<ChosenNetwork>),
}

impl Means<'_> {
    pub(crate) async fn release(
        self,
        app: &AppName,
        action: &str,
        need: &SecretNeed,
    ) -> Result<Released> {
        self.vault.release(self.workspace, self.trail, Purpose::Action { app, action }, need).await
    }
}

/// As templates, conditions and scripts see a person.
pub(crate) fn user(principal: &Principal) -> Value {
    json!({ "email": principal.subject, "org": principal.org })
}

/// As templates see them.
pub(crate) fn keys(secrets: &Released) -> Value {
    secrets.iter().map(|(name, value)| (name.as_str(), value.expose())).collect()
}
