//! Push notifications: their settings, and what is sent.

use a2a::{AuthenticationInfo, TaskPushNotificationConfig};
use dispatchd_domain::{Code, Result, TaskId, Webhook, check_label};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use crate::{Dialect, dialect::Lower, operation::given};

const MAX_FIELD_BYTES: usize = 8 << 10;

pub(crate) fn webhook_from_wire(
    config: TaskPushNotificationConfig,
    dialect: Dialect,
) -> Result<Webhook> {
    let TaskPushNotificationConfig { url, id, token, authentication, .. } = config;
    let invalid = |cause: &str| Code::InvalidInput.because(format!("A webhook's {cause}."));
    let is_plain = |url: Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
    };
    if url.len() > MAX_FIELD_BYTES || !Url::parse(&url).is_ok_and(is_plain) {
        return Err(invalid(
            "`url` must be an http or https address of up to 8 KiB, with no user in it",
        ));
    }
    let (scheme, credentials) = authentication
        .map_or((None, None), |AuthenticationInfo { scheme, credentials }| {
            (Some(scheme), credentials)
        });
    let [token, scheme, credentials] = [token, scheme, credentials].map(given);
    let fits_a_header =
        |text: &String| text.len() <= MAX_FIELD_BYTES && !text.contains(char::is_control);
    if ![&token, &scheme, &credentials].into_iter().flatten().all(fits_a_header) {
        return Err(invalid(
            "token, scheme and credentials must be up to 8 KiB, with no control characters",
        ));
    }
    // By its URL, so that a message which is sent again does not add a second.
    let id = given(id).unwrap_or_else(|| hex::encode(&Sha256::digest(&url)[..8]));
    check_label("a webhook's id", &id)?;
    Ok(Webhook { id, url, token, scheme, credentials, is_legacy: dialect != Dialect::Current })
}

/// The credentials are never given back.
pub fn webhook_to_wire(task: &TaskId, webhook: &Webhook) -> Value {
    json!(TaskPushNotificationConfig {
        url: webhook.url.clone(),
        id: Some(webhook.id.clone()),
        task_id: task.to_string(),
        token: webhook.token.clone(),
        authentication: webhook
            .scheme
            .clone()
            .map(|scheme| AuthenticationInfo { scheme, credentials: None }),
        tenant: None,
    })
}

/// The headers and the body of the POST that tells of `task`.
pub fn notification(webhook: &Webhook, task: &a2a::Task) -> (Vec<(&'static str, String)>, Value) {
    let (media_type, body) = match webhook.is_legacy {
        true => ("application/json", Lower(Dialect::Legacy).task(json!(task)).into()),
        false => ("application/a2a+json", json!({ "task": task })),
    };
    let scheme = webhook.scheme.as_deref().unwrap_or("Bearer");
    let headers = [
        ("content-type", Some(media_type.to_owned())),
        ("x-a2a-notification-token", webhook.token.clone()),
        ("authorization", webhook.credentials.as_ref().map(|given| format!("{scheme} {given}"))),
    ];
    (headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(), body)
}
