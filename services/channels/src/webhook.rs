//! A channel that only takes signed events, and fires the jobs that wait for them.

use async_trait::async_trait;
use dispatchd_agents::{Happening, Listeners};
use dispatchd_domain::{Code, DEFAULT_ORG, EventSource, Result};
use dispatchd_workspace::{CredentialKey, EventReader, Expression, Inlet};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Channels, Finding,
    bot::{Ear, Makings},
    failure,
    platform::{Hook, Hooked, Platform},
    signature::Verifier,
    webhook_url,
};

pub(crate) struct Webhook {
    verifier: Verifier,
    reader: EventReader,
    url: String,
}

pub(crate) struct Event {
    name: String,
    id: String,
    data: Value,
}

impl Webhook {
    pub(crate) fn new(inlet: &Inlet, makings: &Makings) -> Result<Self> {
        Ok(Self {
            verifier: Verifier::new(
                &inlet.signing,
                makings.required(CredentialKey::VerifySecret)?,
            )?,
            reader: inlet.reader()?,
            url: makings
                .webhook_url
                .clone()
                .unwrap_or_else(|| webhook_url("", &makings.channel.name)),
        })
    }
}

#[async_trait]
impl Platform for Webhook {
    fn hook(&self, hook: Hook<'_>) -> Result<Hooked> {
        self.verifier.verify(hook)?;
        let (headers, data) = (Value::from_iter(hook.headers.iter().copied()), body(hook)?);
        let text = |key: &str, expression: &Expression| {
            let cause = match expression.evaluate(&[("headers", &headers), ("body", &data)]) {
                Ok(Value::String(text)) => return Ok(text),
                Ok(Value::Number(number)) => return Ok(number.to_string()),
                Ok(_) => "it is neither text nor a number".to_owned(),
                Err(cause) => cause,
            };
            Err(Code::InvalidInput
                .because(format!("The channel's {key} cannot be found in this request: {cause}.")))
        };
        let id = match &self.reader.id {
            Some(id) => text("dedupKey", id)?,
            None => hex::encode(Sha256::digest(hook.body)),
        };
        Ok(Hooked {
            event: Some(Event { name: text("eventName", &self.reader.name)?, id, data }),
            ..Hooked::default()
        })
    }

    async fn listen(&self, ear: &Ear) -> failure::Result<()> {
        ear.is_well(&self.url);
        std::future::pending().await
    }

    async fn diagnose(&self, _take_over: bool) -> Vec<Finding> {
        vec![Finding::of("webhook", Ok(format!("it takes signed events at {}", self.url)))]
    }
}

/// GitHub sends a form by default, with its JSON in the one field `payload`.
fn body(hook: Hook<'_>) -> Result<Value> {
    let json = |text: &str| serde_json::from_str(text.trim_start_matches('\u{feff}'));
    let text = str::from_utf8(hook.body)
        .map_err(|_| Code::UnsupportedMedia.because("The body is not UTF-8."))?;
    let media_type = hook.header("content-type").unwrap_or_default().to_lowercase();
    match json(text) {
        Ok(data) => Ok(data),
        Err(error) if media_type.contains("json") => {
            Err(Code::InvalidInput.because(format!("The body is not JSON: {error}.")))
        }
        Err(_) if media_type.contains("x-www-form-urlencoded") => {
            let form = Value::from_iter(form_urlencoded::parse(hook.body));
            Ok(form["payload"].as_str().and_then(|payload| json(payload).ok()).unwrap_or(form))
        }
        Err(_) => Ok(text.into()),
    }
}

impl Channels {
    /// Gives what its sender is told.
    pub(crate) async fn fire(
        &self,
        channel: &str,
        inlet: &Inlet,
        Event { name, id, data }: &Event,
    ) -> Result<Value> {
        let (source, listeners) = (EventSource::channel(channel), Listeners::Allowed(&inlet.allow));
        let runs = self
            .agents()
            .emit(Happening { org: DEFAULT_ORG, source, id, name, data, listeners })
            .await?;
        Ok(
            json!({ "event": name, "duplicate": runs.is_none(), "jobs": runs.map_or(0, |runs| runs.len()) }),
        )
    }
}
