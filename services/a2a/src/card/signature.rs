//! Signing a card, as a JWS whose payload is the card's canonical JSON.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use dispatchd_domain::{Code, Result};
use jsonwebtoken::{
    Algorithm, EncodingKey,
    jwk::{Jwk, PublicKeyUse, ThumbprintHash},
};
use serde_json::{Value, json};

pub struct CardKey {
    private: EncodingKey,
    public: Jwk,
}

impl CardKey {
    pub fn from_pem(name: &str, pem: &str) -> Result<Self> {
        let read = || {
            let private = EncodingKey::from_ec_pem(pem.as_bytes())?;
            let mut public = Jwk::from_encoding_key(&private, Algorithm::ES256)?;
            public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256)?);
            public.common.public_key_use = Some(PublicKeyUse::Signature);
            jsonwebtoken::errors::Result::Ok(Self { private, public })
        };
        read().map_err(|error| {
            Code::Misconfigured.because(format!(
                "{name} must be a P-256 key in PKCS #8 PEM ({error}). Make one with \
                 `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`."
            ))
        })
    }

    pub fn public(&self) -> &Jwk {
        &self.public
    }

    pub(super) fn sign(&self, card: &Value) -> Result<Value> {
        let header = json!({ "alg": "ES256", "typ": "JOSE", "kid": self.public.common.key_id });
        let protected = BASE64.encode(header.to_string());
        // A card has no numbers and only ASCII keys, so this is its form by RFC 8785.
        let mut payload = card.clone();
        prune(&mut payload);
        payload.sort_all_objects();
        let input = format!("{protected}.{}", BASE64.encode(payload.to_string()));
        let signature =
            jsonwebtoken::crypto::sign(input.as_bytes(), &self.private, Algorithm::ES256).map_err(
                |error| Code::Internal.because(format!("The card cannot be signed: {error}")),
            )?;
        Ok(json!({ "protected": protected, "signature": signature }))
    }
}

/// Drops what is empty, as the official SDKs do before they verify. Gives whether anything is left.
fn prune(value: &mut Value) -> bool {
    match value {
        Value::Array(items) => {
            items.retain_mut(prune);
            !items.is_empty()
        }
        Value::Object(fields) => {
            fields.retain(|_, field| prune(field));
            !fields.is_empty()
        }
        Value::String(text) => !text.is_empty(),
        Value::Null | Value::Bool(_) | Value::Number(_) => true,
    }
}
