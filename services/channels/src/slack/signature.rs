//! Slack's proof that a webhook is its own.

use dispatchd_domain::{Code, Result, SecretValue, Timestamp};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::platform::Hook;

const WINDOW_SECONDS: u64 = 300;

pub(super) fn verify(
    secret: &SecretValue,
    Hook { header, body }: Hook<'_>,
    now: Timestamp,
) -> Result<()> {
    let refuse = |cause: &str| Code::Unauthenticated.because(cause);
    let (Some(time), Some(signature)) =
        (header("x-slack-request-timestamp"), header("x-slack-signature"))
    else {
        return Err(refuse(
            "The request is not signed: it needs X-Slack-Request-Timestamp and X-Slack-Signature.",
        ));
    };
    if !time.parse::<i64>().is_ok_and(|seconds| seconds.abs_diff(now.0 / 1000) <= WINDOW_SECONDS) {
        return Err(refuse(
            "The request was signed more than five minutes from this server's time.",
        ));
    }
    let matches = || {
        let signature = hex::decode(signature.strip_prefix("v0=")?).ok()?;
        let mac = Hmac::<Sha256>::new_from_slice(secret.expose().as_bytes()).ok()?;
        mac.chain_update(format!("v0:{time}:")).chain_update(body).verify_slice(&signature).ok()
    };
    matches().ok_or_else(|| refuse("The signature does not match the channel's signingSecret."))
}
