//! Checking the HMAC of a request.

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Code, Result, SecretValue, Timestamp};
use dispatchd_workspace::Signing;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::platform::Hook;

const WINDOW_SECONDS: u64 = 300;
const MIN_KEY_BYTES: usize = 16;

pub(crate) struct Verifier {
    signing: Signing,
    key: Vec<u8>,
}

impl Verifier {
    pub(crate) fn new(signing: &Signing, secret: &SecretValue) -> Result<Self> {
        let secret = secret.expose();
        let key = match signing {
            Signing::Body { .. } => secret.into(),
            Signing::Standard => STANDARD
                .decode(secret.strip_prefix("whsec_").unwrap_or(secret))
                .ok().filter(|key| key.len() >= MIN_KEY_BYTES).ok_or_else(|| {
Code::Misconfigured.because(format!("`verify.secret` must be at least {MIN_KEY_BYTES} bytes in base64, with or without whsec_ before it.")) })?,
        };
        Ok(Self { signing: signing.clone(), key })
    }

    /// A sender that is changing its key gives several signatures, of which one must match.
    pub(crate) fn verify(&self, hook: Hook<'_>) -> Result<()> {
        let needed = |name: &str| {
            hook.header(name).ok_or_else(|| {
                Code::Unauthenticated
                    .because(format!("The request is not signed: it needs the header {name}."))
            })
        };
        let (preamble, given): (_, Vec<_>) = match &self.signing {
            Signing::Body { header, prefix } => {
                let each = needed(header)?
                    .split(',')
                    .filter_map(|one| one.trim().strip_prefix(prefix.as_str()));
                (String::new(), each.collect())
            }
            Signing::Standard => {
                let (id, time) = (needed("webhook-id")?, needed("webhook-timestamp")?);
                check_age(time, Timestamp::now())?;
                (
                    format!("{id}.{time}."),
                    needed("webhook-signature")?
                        .split(' ')
                        .filter_map(|one| one.strip_prefix("v1,"))
                        .collect(),
                )
            }
        };
        let mut signatures = given
            .into_iter()
            .filter_map(|text| hex::decode(text).ok().or_else(|| STANDARD.decode(text).ok()));
        let matches = mac(&self.key, &preamble, hook.body).is_some_and(|mac| {
            signatures.any(|signature| mac.clone().verify_slice(&signature).is_ok())
        });
        matches.then_some(()).ok_or_else(|| {
            Code::Unauthenticated
                .because("The signature does not match the channel's verify.secret.")
        })
    }
}

pub(crate) fn mac(key: &[u8], preamble: &str, body: &[u8]) -> Option<Hmac<Sha256>> {
    Some(Hmac::new_from_slice(key).ok()?.chain_update(preamble).chain_update(body))
}

/// `signed_at` is in seconds.
pub(crate) fn check_age(signed_at: &str, now: Timestamp) -> Result<()> {
    let is_fresh = signed_at
        .parse::<i64>()
        .is_ok_and(|seconds| seconds.abs_diff(now.0 / 1000) <= WINDOW_SECONDS);
    is_fresh.then_some(()).ok_or_else(|| {
        Code::Unauthenticated
            .because("The request was signed more than five minutes from this server's time.")
    })
}
