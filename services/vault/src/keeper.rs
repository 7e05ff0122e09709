//! How a node that holds no master key gets a secret.

use async_trait::async_trait;
use dispatchd_domain::{Origin, Result, SecretName, SecretNeed, SecretValue, Trail};

use crate::{Purpose, Released};

/// The vault of a node with the `control` role. It checks grants and writes the audit log itself.
#[async_trait]
pub trait Keeper: Send + Sync {
    /// As [`crate::Vault::release`].
    async fn release(
        &self,
        trail: &Trail,
        purpose: Purpose<'_>,
        need: &SecretNeed,
    ) -> Result<Released>;

    /// Takes a step of the asker's sign-in at a connection.
    async fn broker(
        &self,
        trail: &Trail,
        connection: &str,
        step: SignInStep,
    ) -> Result<Option<SecretValue>>;

    /// As [`crate::Vault::renew`].
    async fn renew(
        &self,
        channel: &str,
        secret: (&SecretName, Option<&Origin>),
        held: Option<&SecretValue>,
    ) -> Result<SecretValue>;
}

/// What is done with someone's sign-in at a connection. Only a node with the key does it, so no other sees a refresh token.
pub enum SignInStep {
    /// Gives their access token, if they have one. `refused` is the hash of one that the service has not taken.
    Token { refused: Option<String> },
    /// Gives the page at which they sign in.
    Begin {
        /// This server's address.
        home: String,
        /// Those with which the service has refused their calls.
        challenges: Vec<String>,
        /// Whether it may be finished in a browser that has no session of theirs.
        is_unbound: bool,
    },
    /// Takes what the provider has sent them back with.
    Finish { state: String, code: String, issuer: Option<String>, has_session: bool },
    /// Stores a token that they have typed in.
    Keep { token: SecretValue },
}
