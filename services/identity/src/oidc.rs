//! JWTs from an OpenID Connect provider, whose keys change over time.

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, DEFAULT_ORG, Error, Principal, Proof, Result, abridge};
use dispatchd_net::{HeaderMap, Http, Method, Request, Response, Url, sensitive_header, within};
use dispatchd_workspace::{Issuer, People, is_secure};
use jsonwebtoken::{
    AlgorithmFamily, DecodingKey, Header, Validation,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::jwt::{claims, refused};

/// A key that the issuer has withdrawn works for this long at most.
const FRESH: Duration = Duration::from_mins(10);
/// While the issuer is down, for this long.
const STALE: Duration = Duration::from_hours(24);
/// After a reading that did not help, so that made-up tokens cannot have us hammer the issuer.
const REST: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

pub(crate) struct Oidc {
    http: Http,
    keys: RwLock<Option<Arc<KeySet>>>,
    /// Held for a reading. It has the time and the outcome of the last that did not help.
    in_vain: Mutex<Option<(Instant, Result<usize>)>>,
}

struct KeySet {
    issuer: String,
    read_at: Instant,
    keys: Vec<(Option<String>, Arc<DecodingKey>)>,
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    email: Option<String>,
    /// Some providers write it as text.
    #[serde(default)]
    email_verified: Value,
}

impl Oidc {
    pub(crate) fn new(http: Http) -> Self {
        Self { http, keys: RwLock::default(), in_vain: Mutex::default() }
    }

    pub(crate) async fn verify(
        &self,
        (issuer, people): (&Issuer, &People),
        header: &Header,
        token: &str,
    ) -> Result<Principal> {
        let key = self.key(&issuer.url, header).await?;
        let mut rules = Validation::new(header.alg);
        rules.set_required_spec_claims(&["exp", "sub", "iss", "aud"]);
        rules.set_issuer(&[&issuer.url]);
        rules.set_audience(&[&issuer.audience]);
        let Claims { sub, email, email_verified } =
            claims(token, (&key, "the issuer's key"), rules, &issuer.audience)?;
        match (people.oidc_subjects.get(&sub), email) {
            (Some(account), _) => Ok(Principal::program(account, Proof::Oidc)),
            (None, Some(_)) if email_verified == false || email_verified == "false" => {
                Err(refused("the issuer has not verified its email"))
            }
            (None, Some(email)) => {
                Principal::member(DEFAULT_ORG, &email, Proof::Oidc).map_err(refused)
            }
            (None, None) => Err(refused(format!(
                "it has no `email`, and no service account has the oidcSubject {:?}",
                abridge(&sub, 200)
            ))),
        }
    }

    pub(crate) async fn key(&self, issuer: &str, header: &Header) -> Result<Arc<DecodingKey>> {
        if let Some(key) = self.known(issuer, header, FRESH) {
            return Ok(key);
        }
        let mut in_vain = match (self.in_vain.try_lock(), self.known(issuer, header, STALE)) {
            (Ok(free), _) => free,
            // Nobody who has a key waits for another's reading.
            (Err(_), Some(key)) => return Ok(key),
            (Err(_), None) => self.in_vain.lock().await,
        };
        let is_resting = in_vain.as_ref().is_some_and(|(at, _)| at.elapsed() < REST);
        if !is_resting && self.known(issuer, header, FRESH).is_none() {
            let read = self.read(issuer).await;
            *in_vain = self.known(issuer, header, FRESH).is_none().then(|| (Instant::now(), read));
        }
        self.known(issuer, header, STALE).ok_or_else(|| match &*in_vain {
            Some((_, Err(error))) => error.clone(),
            _ => refused("the issuer has no key with its `kid`"),
        })
    }

    fn known(&self, issuer: &str, header: &Header, age: Duration) -> Option<Arc<DecodingKey>> {
        let set = self.keys.read().unwrap_or_else(PoisonError::into_inner).clone();
        let set = set.filter(|set| set.issuer == issuer && set.read_at.elapsed() < age)?;
        let is_named = |id: &Option<String>| header.kid.is_none() || *id == header.kid;
        let (_, key) = set
            .keys
            .iter()
            .find(|(id, key)| is_named(id) && key.family() == header.alg.family())?;
        Some(key.clone())
    }

    /// Gives the number of keys.
    async fn read(&self, issuer: &str) -> Result<usize> {
        let reading = async {
            get_json(
                &self.http,
                discover(&self.http, issuer).await?["jwks_uri"].as_str().unwrap_or_default(),
                None,
            )
            .await
        };
        let set = within(TIMEOUT, "it", reading).await.flatten().map_err(|error| {
            tracing::warn!(issuer, %error, "an issuer's keys were not read");
            Code::Unreachable.because(format!("The keys of {issuer} cannot be read: {error}."))
        })?;
        let keys = set["keys"].as_array().into_iter().flatten().filter_map(signing_key).collect();
        let set = KeySet { issuer: issuer.to_owned(), read_at: Instant::now(), keys };
        let count = set.keys.len();
        *self.keys.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(set));
        Ok(count)
    }
}

/// The issuer's discovery document.
pub(crate) async fn discover(http: &Http, issuer: &str) -> Result<Value> {
    let about = get_json(
        http,
        &format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')),
        None,
    )
    .await?;
    if about["issuer"] != issuer {
        let named = abridge(&about["issuer"].to_string(), 200);
        return Err(Code::Misconfigured.because(format!("it calls itself {named}")));
    }
    Ok(about)
}

pub(crate) fn secure_url(url: &str) -> Result<Url> {
    Url::parse(url).ok().filter(is_secure).ok_or_else(|| odd(url, "is not an https address"))
}

pub(crate) async fn get_json(http: &Http, url: &str, token: Option<&str>) -> Result<Value> {
    let headers =
        token.and_then(|token| sensitive_header("authorization", &format!("Bearer {token}")));
    let request = Request {
        method: Method::GET,
        url: secure_url(url)?,
        headers: HeaderMap::from_iter(headers),
        body: None,
    };
    let response = http.send(request).await.map_err(|unsent| unsent.error)?;
    if !response.status().is_success() {
        return Err(odd(url, &format!("answered {}", response.status())));
    }
    json_of(url, response).await
}

pub(crate) async fn json_of(url: &str, response: Response) -> Result<Value> {
    serde_json::from_slice(&response.bytes(MAX_BYTES).await?).map_err(|_| odd(url, "gave no JSON"))
}

fn odd(url: &str, cause: &str) -> Error {
    Code::Unreachable.because(format!("{:?} {cause}", abridge(url, 200)))
}

/// Reads the issuer's keys once, as a check of its settings.
pub async fn count_keys(http: &Http, issuer: &Issuer) -> Result<usize> {
    Oidc::new(http.clone()).read(&issuer.url).await
}

/// A set may hold keys for encryption, and of kinds that we do not know.
fn signing_key(listed: &Value) -> Option<(Option<String>, Arc<DecodingKey>)> {
    let jwk = Jwk::deserialize(listed).ok()?;
    let key =
        DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
    (jwk.common.public_key_use != Some(PublicKeyUse::Encryption))
        .then(|| (jwk.common.key_id, Arc::new(key)))
}
