//! Secrets, their keys and their grants.
//!
//! A master key, which is never in the database, encrypts the data keys, and a data key encrypts
//! each value. A value leaves only through [`Vault::release`] and [`Vault::renew`], and only
//! after the audit log says so.
//! Nothing is cached, so a change holds from the next use on every node.

mod keeper;
mod key;
mod keyring;
mod release;
mod rotate;

use std::{collections::BTreeSet, sync::Arc};

use dispatchd_domain::{Audit, Code, Origin, Result, SecretValue};
use dispatchd_store::{Ciphertext, SecretId, SecretRecord, Store, VaultKey};

use crate::keyring::Keyring;
pub use crate::{
    keeper::{Keeper, SignInStep},
    key::Key,
    keyring::MasterKeys,
    release::{Purpose, Released},
    rotate::Rotation,
};

pub struct Vault {
    store: Arc<Store>,
    keyring: Keyring,
    /// With one, this node decrypts nothing.
    keeper: Option<Box<dyn Keeper>>,
}

impl Vault {
    /// Checks the master keys against the stored vault, or makes a vault if there is none. With no
    /// key and no file to make one in, it opens sealed: see [`Vault::require_key`].
    pub async fn open(store: Arc<Store>, master_keys: MasterKeys) -> Result<Self> {
        let vault = Self { keyring: Keyring::read(master_keys)?, store, keeper: None };
        let mut stored = vault.store.vault_keys().await?;
        if stored.is_empty() {
            let Some(master) = vault.keyring.current_or_new()? else { return Ok(vault) };
            // Of nodes that start together one wins, and the others check their keys against its.
            vault.store.vault_key_add(&master.wrap(1, &Key::generate())?, &[], None).await?;
            stored = vault.store.vault_keys().await?;
        }
        if vault.keyring.is_expected() {
            stored.iter().try_for_each(|key| vault.keyring.unwrap(key).map(drop))?;
        }
        Ok(vault)
    }

    /// A vault that has no key, and asks `keeper` for each value.
    pub fn kept_by(store: Arc<Store>, keeper: Box<dyn Keeper>) -> Result<Self> {
        Ok(Self { keyring: Keyring::read(MasterKeys::default())?, store, keeper: Some(keeper) })
    }

    /// Refuses a sealed vault if the database has one, or if it is `needed`.
    pub async fn require_key(&self, needed: bool) -> Result<()> {
        match self.store.vault_keys().await?.last() {
            Some(newest) => self.keyring.unwrap(newest).map(drop),
            None if needed => Err(keyring::no_key_yet()),
            None => Ok(()),
        }
    }

    /// The fingerprints of this node's master keys, the newest first.
    pub fn master_keys(&self) -> Vec<String> {
        self.keyring.fingerprints()
    }

    /// With no origins, an existing secret keeps its own.
    pub async fn set(
        &self,
        id: &SecretId,
        value: &SecretValue,
        origins: &BTreeSet<Origin>,
        audit: Audit,
    ) -> Result<()> {
        let newest = self.store.vault_keys().await?.pop().ok_or_else(keyring::no_key_yet)?;
        let ciphertext = self.data_key(&newest)?.seal(id, value.expose().as_bytes())?;
        self.store.secret_set(id, &ciphertext, origins, audit).await
    }

    pub fn keeper(&self) -> Option<&dyn Keeper> {
        self.keeper.as_deref()
    }

    /// What dispatchd itself keeps under a [`dispatchd_domain::SecretName::internal`]. Whoever passes any of it on audits that.
    pub async fn internal(&self, id: &SecretId) -> Result<Option<SecretValue>> {
        match self.store.secret_get(id).await?.filter(|_| id.name.as_str().contains(':')) {
            Some(secret) => self.value_of(&secret).await.map(Some),
            None => Ok(None),
        }
    }

    async fn value_of(&self, secret: &SecretRecord) -> Result<SecretValue> {
        let key = self.store.vault_key(secret.ciphertext.key_version).await?;
        let key = self.data_key(&key.ok_or_else(|| damaged(&secret.id))?)?;
        SecretValue::from_bytes(&key.open(secret).ok_or_else(|| damaged(&secret.id))?)
    }

    fn data_key(&self, stored: &VaultKey) -> Result<DataKey> {
        Ok(DataKey { version: stored.version, key: self.keyring.unwrap(stored)? })
    }
}

struct DataKey {
    version: i64,
    key: Key,
}

impl DataKey {
    fn seal(&self, id: &SecretId, value: &[u8]) -> Result<Ciphertext> {
        Ok(Ciphertext { key_version: self.version, sealed: self.key.seal(&binding(id), value)? })
    }

    fn open(&self, secret: &SecretRecord) -> Option<key::Plaintext> {
        self.key.open(&binding(&secret.id), &secret.ciphertext.sealed)
    }
}

/// A ciphertext opens only in the row that it was made for. None of the three holds a line feed.
fn binding(SecretId { org, owner, name }: &SecretId) -> String {
    format!("secret\n{org}\n{}\n{name}", owner.as_deref().unwrap_or_default())
}

fn damaged(SecretId { name, .. }: &SecretId) -> dispatchd_domain::Error {
    Code::VaultSealed.because(format!(
        "The secret {name} cannot be decrypted: its row was changed outside dispatchd. Set it again."
    ))
}
