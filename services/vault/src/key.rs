//! A key, and all the cryptography that the vault does.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use dispatchd_domain::{Code, Result};
use dispatchd_store::VaultKey;
use secrecy::zeroize::Zeroizing;
use sha2::{Digest, Sha256};

pub(crate) type Plaintext = Zeroizing<Vec<u8>>;

/// XChaCha20's nonces are long enough to be random, however often a key is used.
const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct Key(Zeroizing<[u8; 32]>);

impl Key {
    /// `place` names where the text came from, for the error.
    pub fn parse(place: &str, text: &str) -> Result<Self> {
        let bytes = BASE64.decode(text.trim()).ok().map(Zeroizing::new);
        bytes.and_then(|bytes| Self::of(&bytes)).ok_or_else(|| {
            Code::Misconfigured.because(format!(
                "{place} must be a master key: 32 bytes in base64, as `openssl rand -base64 32` makes."
            ))
        })
    }

    pub(crate) fn generate() -> Self {
        Self(Zeroizing::new(rand::random()))
    }

    fn of(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Zeroizing::new).map(Self)
    }

    pub(crate) fn to_base64(&self) -> String {
        BASE64.encode(self.0.as_slice())
    }

    /// Names the key in messages and rows, and tells nothing of it.
    pub(crate) fn fingerprint(&self) -> String {
        hex::encode(&Sha256::digest(self.0.as_slice())[..6])
    }

    /// The nonce and the ciphertext, in base64. It opens only with the same `binding`.
    pub(crate) fn seal(&self, binding: &str, plaintext: &[u8]) -> Result<String> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let payload = Payload { msg: plaintext, aad: binding.as_bytes() };
        let sealed = self.cipher().encrypt(&nonce.into(), payload);
        let sealed = sealed.map_err(|_| Code::Internal.because("A value cannot be encrypted."))?;
        Ok(BASE64.encode([&nonce[..], &sealed].concat()))
    }

    pub(crate) fn open(&self, binding: &str, sealed: &str) -> Option<Plaintext> {
        let bytes = BASE64.decode(sealed).ok()?;
        let (nonce, msg) = bytes.split_first_chunk::<NONCE_BYTES>()?;
        let payload = Payload { msg, aad: binding.as_bytes() };
        self.cipher().decrypt(nonce.into(), payload).ok().map(Zeroizing::new)
    }

    /// Encrypts a data key with this master key.
    pub(crate) fn wrap(&self, version: i64, data_key: &Self) -> Result<VaultKey> {
        let sealed = self.seal(&format!("key\n{version}"), data_key.0.as_slice())?;
        Ok(VaultKey { version, master: self.fingerprint(), sealed })
    }

    pub(crate) fn unwrap(&self, stored: &VaultKey) -> Option<Self> {
        Self::of(&self.open(&format!("key\n{}", stored.version), &stored.sealed)?)
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*self.0).into())
    }
}
