//! An app's `runtime`: an agent that runs elsewhere, and answers in the model's place.

use std::{collections::BTreeMap, fmt, time::Duration};

use dispatchd_domain::{Origin, Redactor, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use crate::{
    Template,
    connection::address,
    limits::Quantity,
    substitution::{Substitution, Word},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);

pub struct Runtime {
    pub url: Url,
    pub format: StreamFormat,
    pub headers: Vec<(String, Template)>,
    pub body: Map<String, Value>,
    pub timeout: Duration,
    pub idempotent: bool,
    pub secrets: SecretNeed,
    pub redactor: Redactor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum StreamFormat {
    #[default]
    Plain,
    AgUi,
    VercelAi,
    OpenaiResponses,
    OpenaiAgents,
    ClaudeAgent,
}

/// Leaves out the templates, which hold credentials.
impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime").field("format", &self.format).finish_non_exhaustive()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["url"]))]
pub(crate) struct RuntimeFile {
    /// The address to which each message is posted.
    url: String,
    /// What it speaks: plain, ag-ui, vercel-ai, openai-responses, openai-agents or claude-agent. The default is plain.
    format: Option<StreamFormat>,
    /// A map of headers. They may hold ${keys.NAME} and ${user.email}.
    headers: Option<BTreeMap<String, Word>>,
    /// A map of further fields for each request, such as `model`.
    body: Option<Map<String, Value>>,
    /// How long one answer may take. The default is `10m`.
    timeout: Option<Quantity>,
    /// true if a message that a crash has cut off may be sent again.
    idempotent: bool,
}

impl RuntimeFile {
    pub(crate) fn resolve(self, substitution: &mut Substitution<'_>) -> Option<Runtime> {
        let url = address(substitution, "/runtime/url", &self.url)?;
        let headers = substitution.headers("/runtime/headers", self.headers);
        let timeout = self
            .timeout
            .and_then(|given| substitution.document.check("/runtime/timeout", given.duration()));
        Some(Runtime {
            secrets: SecretNeed {
                origin: Some(Origin::from(&url)),
                ..std::mem::take(&mut substitution.secrets)
            },
            redactor: substitution.redactor.clone(),
            url,
            format: self.format.unwrap_or_default(),
            headers,
            body: self.body.unwrap_or_default(),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            idempotent: self.idempotent,
        })
    }
}
