//! JWTs signed with `A2A_SECRET`.

use dispatchd_domain::{Code, DEFAULT_ORG, Principal, Proof, Result};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use serde::Deserialize;

use crate::authenticate::refusal;

pub(crate) struct JwtKey(DecodingKey);

#[derive(Deserialize)]
struct Claims {
    sub: String,
    org_id: Option<String>,
}

impl JwtKey {
    pub(crate) fn new(secret: &str) -> Result<Self> {
        DecodingKey::from_secret(secret.as_bytes()).map(Self).map_err(|error| {
            Code::Misconfigured.because(format!("A2A_SECRET cannot be used: {error}"))
        })
    }

    pub(crate) fn verify(&self, token: &str, audiences: &[String]) -> Result<Principal> {
        let mut rules = Validation::new(Algorithm::HS256);
        rules.set_required_spec_claims(&["exp", "sub"]);
        rules.set_audience(audiences);
        rules.validate_nbf = true;
        let claims: Claims = jsonwebtoken::decode(token, &self.0, &rules)
            .map_err(|error| {
                let cause = match error.kind() {
                    ErrorKind::ExpiredSignature => "it has expired".to_owned(),
                    ErrorKind::ImmatureSignature => "it is not valid yet".to_owned(),
                    ErrorKind::InvalidSignature => {
                        "it is not signed with this server's A2A_SECRET".to_owned()
                    }
                    ErrorKind::InvalidAlgorithm => "its algorithm is not HS256".to_owned(),
                    ErrorKind::InvalidAudience => {
                        format!(
                            "its `aud` is not {}",
                            audiences.last().map_or("this server", String::as_str)
                        )
                    }
                    _ => error.to_string(),
                };
                refusal(format!("The JWT is refused: {cause}."))
            })?
            .claims;
        Principal::member(
            claims.org_id.as_deref().unwrap_or(DEFAULT_ORG),
            &claims.sub,
            Proof::SharedSecret,
        )
        .map_err(|error| refusal(format!("The JWT is refused: {error}.")))
    }
}
