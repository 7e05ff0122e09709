//! Slack's proof that a webhook is its own.

use dispatchd_domain::{Code, Result, SecretValue, Timestamp};
use hmac::Mac;

use crate::{
    platform::Hook,
    signature::{check_age, mac},
};

pub(super) fn verify(secret: &SecretValue, hook: Hook<'_>, now: Timestamp) -> Result<()> {
    let refuse = |cause: &str| Code::Unauthenticated.because(cause);
    let (Some(time), Some(signature)) =
        (hook.header("x-slack-request-timestamp"), hook.header("x-slack-signature"))
    else {
        return Err(refuse(
            "The request is not signed: it needs X-Slack-Request-Timestamp and X-Slack-Signature.",
        ));
    };
    check_age(time, now)?;
    let matches = || {
        let signature = hex::decode(signature.strip_prefix("v0=")?).ok()?;
        mac(secret.expose().as_bytes(), &format!("v0:{time}:"), hook.body)?
            .verify_slice(&signature)
            .ok()
    };
    matches().ok_or_else(|| refuse("The signature does not match the channel's signingSecret."))
}
