//! From a bearer token to a principal.

use dispatchd_domain::{Code, DEFAULT_ORG, Error, Principal, Proof, Result};
use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// The credentials that a server accepts.
#[derive(Default)]
pub struct Credentials {
    pub admin_token: Option<String>,
    /// For the command line, which finds it in the data folder.
    pub local_token: Option<String>,
    pub access_tokens: Vec<String>,
    pub a2a_secret: Option<String>,
    pub allow_anonymous: bool,
}

pub struct Authenticator {
    /// Digests, so that comparing takes the same time whatever a token's length.
    tokens: Vec<([u8; 32], Principal)>,
    jwt_key: Option<DecodingKey>,
    allow_anonymous: bool,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    org_id: Option<String>,
}

impl Authenticator {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let admin = credentials
            .admin_token
            .iter()
            .map(|token| (digest(token), Principal::owner(Proof::AdminToken)));
        let local = credentials
            .local_token
            .iter()
            .map(|token| (digest(token), Principal::owner(Proof::Local)));
        let members = credentials.access_tokens.iter().map(|token| {
            let digest = digest(token);
            let name: String = digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect();
            (digest, Principal::program(format!("token:{name}"), Proof::AccessToken))
        });
        let jwt_key = credentials
            .a2a_secret
            .as_ref()
            .map(|secret| DecodingKey::from_secret(secret.as_bytes()))
            .transpose();
        let jwt_key = jwt_key.map_err(|error| {
            Code::Misconfigured.because(format!("A2A_SECRET cannot be used: {error}"))
        })?;
        Ok(Self {
            tokens: admin.chain(local).chain(members).collect(),
            jwt_key,
            allow_anonymous: credentials.allow_anonymous,
        })
    }

    pub fn allows_anonymous(&self) -> bool {
        self.allow_anonymous
    }

    /// A JWT that names an audience must name one of `audiences`, the addresses that it was sent to.
    pub fn authenticate(
        &self,
        bearer: Option<&str>,
        audiences: impl FnOnce() -> Vec<String>,
    ) -> Result<Principal> {
        let Some(token) = bearer else {
            return match self.allow_anonymous {
                true => Ok(Principal::program("anonymous", Proof::Anonymous)),
                false => Err(refusal(
                    "This request needs a credential: send `Authorization: Bearer TOKEN`.",
                )),
            };
        };
        let digest = digest(token);
        if let Some((_, principal)) =
            self.tokens.iter().find(|(known, _)| known.ct_eq(&digest).into())
        {
            return Ok(principal.clone());
        }
        match &self.jwt_key {
            Some(key) if token.matches('.').count() == 2 => verify_jwt(token, key, &audiences()),
            _ => Err(refusal("The bearer token is not one that this server knows.")),
        }
    }
}

fn verify_jwt(token: &str, key: &DecodingKey, audiences: &[String]) -> Result<Principal> {
    let mut rules = Validation::new(Algorithm::HS256);
    rules.set_required_spec_claims(&["exp", "sub"]);
    rules.set_audience(audiences);
    rules.validate_nbf = true;
    let claims: Claims = jsonwebtoken::decode(token, key, &rules)
        .map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::ExpiredSignature => "it has expired".to_owned(),
                ErrorKind::ImmatureSignature => "it is not valid yet".to_owned(),
                ErrorKind::InvalidSignature => {
                    "it is not signed with this server's A2A_SECRET".to_owned()
                }
                ErrorKind::InvalidAlgorithm => "its algorithm is not HS256".to_owned(),
                ErrorKind::InvalidAudience => {
                    format!("its `aud` is not {}", audiences.last().map_or("", String::as_str))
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

fn digest(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

fn refusal(message: impl Into<String>) -> Error {
    Code::Unauthenticated.because(message)
}
