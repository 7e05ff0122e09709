//! A channel that takes signed events, for jobs.

use std::collections::BTreeSet;

use dispatchd_domain::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Flaws;
use crate::{Allow, Expression, problem::flaw};

const VARIABLES: [&str; 2] = ["headers", "body"];

#[derive(Clone, Debug, PartialEq)]
pub struct Inlet {
    pub signing: Signing,
    /// Whose stored jobs may hear its events.
    pub allow: Allow,
    /// CEL, like the next.
    event_name: String,
    dedup_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Signing {
    /// An HMAC-SHA256 of the body, after `prefix` in this header.
    Body { header: String, prefix: String },
    /// As the Standard Webhooks specification has it.
    Standard,
}

/// An inlet's expressions, each on `headers` and `body`.
pub struct EventReader {
    pub name: Expression,
    pub id: Option<Expression>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct WebhookSettings {
    /// github or standard: how a sender of that kind signs, names and numbers its events.
    pub(super) preset: Option<Preset>,
    /// How a request is signed: a map with `secret`, and without a preset `header` and perhaps `prefix`.
    pub(super) verify: Option<VerifyFile>,
    /// CEL on `headers` and `body` that gives the event's name. The default is the preset's, or the channel's name.
    pub(super) event_name: Option<String>,
    /// CEL on `headers` and `body` that gives the event's id. The default is the preset's, or a digest of the body.
    pub(super) dedup_key: Option<String>,
    /// A list of the emails and group:NAME entries whose own jobs may hear its events. The default is admins.
    pub(super) allow: Option<Vec<String>>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Preset {
    Github,
    Standard,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct VerifyFile {
    /// The header that holds the HMAC-SHA256 of the body, in hex or base64.
    header: Option<String>,
    /// What comes before it there, such as sha256=.
    prefix: Option<String>,
    /// The key, such as ${keys.HOOK_SECRET}.
    pub(super) secret: Option<String>,
}

impl Inlet {
    pub fn reader(&self) -> Result<EventReader> {
        let compile = |source: &String| Expression::compile(source, &VARIABLES);
        Ok(EventReader {
            name: compile(&self.event_name)?,
            id: self.dedup_key.as_ref().map(compile).transpose()?,
        })
    }
}

impl WebhookSettings {
    pub(super) fn read(
        &self,
        channel: &str,
        allow: Option<Allow>,
        flaws: &mut Flaws,
    ) -> Option<Inlet> {
        let (name, id) = match self.preset {
            Some(Preset::Github) => (
                "'github.' + headers['x-github-event']".to_owned(),
                Some("headers['x-github-delivery']"),
            ),
            Some(Preset::Standard) => ("body.type".to_owned(), Some("headers['webhook-id']")),
            None => (Value::from(channel).to_string(), None),
        };
        for (place, source) in [("/eventName", &self.event_name), ("/dedupKey", &self.dedup_key)] {
            source.iter().for_each(|source| {
                drop(flaws.check(place, Expression::compile(source, &VARIABLES)))
            });
        }
        Some(Inlet {
            signing: self.signing(flaws)?,
            allow: allow
                .unwrap_or(Allow::Only { subjects: BTreeSet::new(), groups: BTreeSet::new() }),
            event_name: self.event_name.clone().unwrap_or(name),
            dedup_key: self.dedup_key.clone().or(id.map(str::to_owned)),
        })
    }

    pub(super) fn signing(&self, flaws: &mut Flaws) -> Option<Signing> {
        let VerifyFile { header, prefix, secret } = self.verify.clone().unwrap_or_default();
        if secret.is_none() {
            flaws.add(
                "/verify",
                flaw(
                    "anyone could send to this channel",
                    "Add `verify: { secret: ${keys.NAME} }`.",
                ),
            );
        }
        let signing = match (self.preset, header) {
            (Some(_), header) if header.is_some() || prefix.is_some() => Err(flaw(
                "the preset says how a request is signed",
                "Give `verify` only its `secret`, or remove `preset`.",
            )),
            (Some(Preset::Github), _) => Ok(Signing::Body {
                header: "x-hub-signature-256".to_owned(),
                prefix: "sha256=".to_owned(),
            }),
            (Some(Preset::Standard), _) => Ok(Signing::Standard),
            (None, Some(header)) => Ok(Signing::Body {
                header: header.trim().to_lowercase(),
                prefix: prefix.unwrap_or_default(),
            }),
            (None, None) => Err(flaw(
                "nothing says where the signature is",
                "Add `header` to `verify`, or add `preset`: github or standard.",
            )),
        };
        flaws.check("/verify", signing)
    }
}
