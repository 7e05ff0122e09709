//! JWTs signed with `A2A_SECRET`, and what holds for every JWT.

use std::time::Duration;

use dispatchd_domain::{Code, DEFAULT_ORG, Error, Principal, Proof, Result, SecretValue};
use jsonwebtoken::{
    Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind,
    get_current_timestamp,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use crate::authenticate::refusal;

const LIFE: Duration = Duration::from_mins(5);

pub(crate) struct JwtKey(DecodingKey);

#[derive(Deserialize)]
struct Claims {
    sub: String,
    org_id: Option<String>,
}

impl JwtKey {
    pub(crate) fn new(secret: &str) -> Result<Self> {
        DecodingKey::from_secret(secret.as_bytes()).map(Self).map_err(unusable)
    }

    pub(crate) fn verify(&self, token: &str, audiences: &[String]) -> Result<Principal> {
        let mut rules = Validation::new(Algorithm::HS256);
        rules.set_required_spec_claims(&["exp", "sub"]);
        rules.set_audience(audiences);
        let audience = audiences.last().map_or("this server", String::as_str);
        let claims: Claims = claims(token, (&self.0, "this server's A2A_SECRET"), rules, audience)?;
        let org = claims.org_id.as_deref().unwrap_or(DEFAULT_ORG);
        Principal::member(org, &claims.sub, Proof::SharedSecret).map_err(refused)
    }
}

/// A JWT for another server that has the same secret. Its audience keeps it from working anywhere else.
pub fn mint(key: &SecretValue, email: &str, audience: &str) -> Result<String> {
    let now = get_current_timestamp();
    let claims = json!({ "iss": "dispatchd", "sub": email, "aud": audience, "iat": now, "exp": now + LIFE.as_secs() });
    let key = EncodingKey::from_secret(key.expose().as_bytes()).map_err(unusable)?;
    jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &key).map_err(unusable)
}

/// `signer` and `audience` are for the refusal.
pub(crate) fn claims<T: DeserializeOwned>(
    token: &str,
    (key, signer): (&DecodingKey, &str),
    mut rules: Validation,
    audience: &str,
) -> Result<T> {
    rules.validate_nbf = true;
    let decoded = jsonwebtoken::decode(token, key, &rules).map_err(|error| match error.kind() {
        ErrorKind::ExpiredSignature => refused("it has expired"),
        ErrorKind::ImmatureSignature => refused("it is not valid yet"),
        ErrorKind::InvalidSignature => refused(format!("it is not signed with {signer}")),
        ErrorKind::InvalidAlgorithm => refused(format!("its algorithm is not that of {signer}")),
        ErrorKind::InvalidAudience => refused(format!("its `aud` is not {audience}")),
        ErrorKind::InvalidIssuer => refused("its `iss` is not the issuer in auth.oidc"),
        _ => refused(error),
    });
    decoded.map(|token| token.claims)
}

pub(crate) fn refused(cause: impl std::fmt::Display) -> Error {
    refusal(format!("The JWT is refused: {cause}."))
}

fn unusable(error: jsonwebtoken::errors::Error) -> Error {
    Code::Misconfigured.because(format!("A2A_SECRET cannot be used: {error}"))
}
