//! The credentials that one call has come to hold, so that none is in what it gives.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use dispatchd_domain::{Redactor, Result, SecretValue};

use crate::{Halt, Host, halt::lacks_scope};

pub(crate) struct Wallet(Mutex<Contents>);

struct Contents {
    redactor: Redactor,
    /// The person's, by connection.
    tokens: BTreeMap<String, SecretValue>,
}

impl Wallet {
    pub(crate) fn new(redactor: Redactor) -> Self {
        Self(Mutex::new(Contents { redactor, tokens: BTreeMap::new() }))
    }

    pub(crate) fn learn(&self, credential: &str) {
        self.open().redactor.add(credential);
    }

    /// `None` if there is nothing to redact.
    pub(crate) fn redactor(&self) -> Option<Redactor> {
        Some(&self.open().redactor).filter(|redactor| !redactor.is_empty()).cloned()
    }

    pub(crate) async fn token(
        &self,
        host: &dyn Host,
        connection: &str,
    ) -> Result<Option<SecretValue>> {
        match self.held(connection) {
            None => self.fetch(host, connection, None).await,
            held => Ok(held),
        }
    }

    pub(crate) async fn require(
        &self,
        host: &dyn Host,
        connection: &str,
    ) -> Result<SecretValue, Halt> {
        self.token(host, connection).await?.ok_or_else(|| Halt::sign_in(connection, ""))
    }

    /// Gives whether there is now another token than the one that was refused, or a first one.
    pub(crate) async fn renew(
        &self,
        host: &dyn Host,
        connection: &str,
        challenge: &str,
    ) -> Result<bool> {
        Ok(!lacks_scope(challenge)
            && self.fetch(host, connection, self.held(connection).as_ref()).await?.is_some())
    }

    async fn fetch(
        &self,
        host: &dyn Host,
        connection: &str,
        refused: Option<&SecretValue>,
    ) -> Result<Option<SecretValue>> {
        let token = host.token(connection, refused).await?;
        if let Some(token) = &token {
            self.learn(token.expose());
            self.open().tokens.insert(connection.to_owned(), token.clone());
        }
        Ok(token)
    }

    fn held(&self, connection: &str) -> Option<SecretValue> {
        self.open().tokens.get(connection).cloned()
    }

    fn open(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
