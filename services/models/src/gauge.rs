//! What a call will take, as well as that can be said before it is made.

use std::collections::BTreeMap;

use dispatchd_domain::{Exchange, Part, Usage};
use dispatchd_workspace::{Model, Remote};
use serde_json::Value;

use crate::{Prompt, cost};

/// Low on purpose: JSON and most languages other than English take more tokens than prose.
pub const BYTES_PER_TOKEN: usize = 3;
const TOKENS_PER_IMAGE: usize = 1600;
/// What a provider's format adds to each part, call and result.
const FRAMING_TOKENS: usize = 20;
const DEFAULT_OUTPUT_TOKENS: u32 = 16_000;

/// The worse of a model and its fallback, in each respect.
#[derive(Clone, Copy, Debug)]
pub struct Gauge {
    /// The tokens that a prompt may have, if the window is known.
    pub room: Option<usize>,
    pub output_tokens: u32,
    /// The lowest limit on output that the provider takes.
    pub least_output_tokens: u32,
    pub usd_per_prompt_token: f64,
    pub usd_per_output_token: f64,
}

impl Gauge {
    /// `None` for a scripted model, which has no window and costs nothing.
    pub fn of(models: &BTreeMap<String, Model>, name: &str) -> Option<Self> {
        let remote = |name: &str| match models.get(name)? {
            Model::Remote(remote) => Some(remote.as_ref()),
            Model::Scripted(_) => None,
        };
        let first = remote(name)?;
        let both = || [first].into_iter().chain(first.fallback.as_deref().and_then(remote));
        let dearest =
            |usage: Usage| both().map(|model| cost::usd(model, &usage)).fold(0.0, f64::max);
        let (fresh, none) = (Usage { input: 1, ..Usage::default() }, Usage::default());
        let room = |model: &Remote| {
            model
                .context_window
                .map(|window| window.saturating_sub(output_tokens(model)).max(window / 4) as usize)
        };
        Some(Self {
            room: both().filter_map(room).min(),
            output_tokens: both().map(output_tokens).max()?,
            least_output_tokens: both().map(least_output_tokens).max()?,
            usd_per_prompt_token: dearest(fresh).max(dearest(Usage { cache_write: 1, ..fresh })),
            usd_per_output_token: dearest(Usage { output: 1, ..none }),
        })
    }

    /// For a provider that does not say what a call has spent.
    pub fn usage(&self, input: usize, output: usize) -> Usage {
        let usd =
            input as f64 * self.usd_per_prompt_token + output as f64 * self.usd_per_output_token;
        Usage { input: input as u64, output: output as u64, usd, ..Usage::default() }
    }
}

/// OpenAI refuses a limit under 16, and Anthropic one that is not above a fixed budget for thinking.
fn least_output_tokens(model: &Remote) -> u32 {
    let thinking =
        model.options.get("thinking").and_then(|thinking| thinking["budget_tokens"].as_u64());
    thinking.map_or(0, |tokens| u32::try_from(tokens).unwrap_or(u32::MAX)).saturating_add(16)
}

/// The room that is kept for the reply.
pub(crate) fn output_tokens(model: &Remote) -> u32 {
    let default = model
        .context_window
        .map_or(DEFAULT_OUTPUT_TOKENS, |window| DEFAULT_OUTPUT_TOKENS.min(window / 4));
    model.max_output_tokens.unwrap_or(default)
}

impl Prompt {
    /// An estimate from its bytes, raised to what the provider counted at its last reply.
    pub fn tokens(&self) -> usize {
        let tools = self
            .tools
            .iter()
            .map(|tool| tool.name.len() + tool.description.len() + json_bytes(&tool.schema));
        let prefix = tools.chain([self.instructions.len()]).map(tokens_in).sum();
        let rewritten = Exchange::compacted_in(&self.history);
        self.history.iter().enumerate().fold(prefix, |before: usize, (place, exchange)| {
            let counted = match exchange {
                Exchange::Round { reply, .. } if place >= rewritten => reply.usage.input,
                _ => 0,
            };
            before.max(counted.try_into().unwrap_or(usize::MAX)).saturating_add(tokens_of(exchange))
        })
    }
}

/// An estimate.
pub fn tokens_of(exchange: &Exchange) -> usize {
    let of_part = |part: &Part| match part {
        Part::Text(text) => tokens_in(text.len()),
        Part::Data(data) => tokens_in(json_bytes(data)),
        Part::Image { .. } => TOKENS_PER_IMAGE,
        Part::File { file, .. } => tokens_in(file.note().len()),
    };
    match exchange {
        Exchange::Summary { text, .. } => tokens_in(text.len()),
        Exchange::Asked(request) => request.parts.iter().map(of_part).sum(),
        Exchange::Noted(parts) => parts.iter().map(of_part).sum(),
        Exchange::Round { reply, results } => {
            let calls = reply.calls.iter().map(|call| call.name.len() + json_bytes(&call.input));
            let results = results.iter().map(|result| {
                result.as_ref().map_or_else(|error| error.message.len(), String::len)
            });
            calls.chain(results).chain([reply.text.len()]).map(tokens_in).sum()
        }
    }
}

fn tokens_in(bytes: usize) -> usize {
    bytes / BYTES_PER_TOKEN + FRAMING_TOKENS
}

/// About its length as text, which is not worth writing for an estimate.
fn json_bytes(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len() + 2,
        Value::Array(items) => items.iter().map(|item| json_bytes(item) + 1).sum::<usize>() + 1,
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| key.len() + json_bytes(value) + 4).sum::<usize>() + 1
        }
        Value::Number(number) => number.to_string().len(),
        Value::Null | Value::Bool(_) => 5,
    }
}
