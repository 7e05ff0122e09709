//! The history as one model may see it: within its window, and with its own blocks where we have them.

use std::borrow::Cow;

use dispatchd_domain::{CallResult, Exchange, Part, Reply, Source};
use dispatchd_workspace::Remote;
use serde_json::{Value, json};

use crate::Prompt;

/// Low on purpose: JSON and most languages other than English take more tokens than prose.
const BYTES_PER_TOKEN: usize = 3;
const TOKENS_PER_IMAGE: usize = 1600;
const DEFAULT_OUTPUT_TOKENS: u32 = 16_000;

pub(crate) enum Item<'a> {
    User(Vec<Content<'a>>),
    Assistant(Round<'a>),
}

pub(crate) enum Content<'a> {
    Text(Cow<'a, str>),
    Image { media_type: &'a str, source: &'a Source },
}

pub(crate) struct Round<'a> {
    pub(crate) text: &'a str,
    /// The reply in the provider's own blocks, if this very model made it.
    pub(crate) blocks: Option<&'a Value>,
    /// Whether the thinking in `blocks` may be sent back.
    pub(crate) thinking_holds: bool,
    pub(crate) calls: Vec<Call<'a>>,
}

pub(crate) struct Call<'a> {
    pub(crate) id: Cow<'a, str>,
    pub(crate) name: &'a str,
    input: &'a Value,
    pub(crate) result: &'a CallResult,
}

impl Call<'_> {
    /// Providers refuse a history whose arguments are not an object, on every later request.
    pub(crate) fn input(&self) -> Value {
        if self.input.is_object() { self.input.clone() } else { json!({}) }
    }

    /// For formats with no flag for an error.
    pub(crate) fn output(&self) -> Cow<'_, str> {
        match self.result {
            Ok(text) => text.into(),
            Err(error) => format!("Error: {error}").into(),
        }
    }
}

pub(crate) fn image_url(media_type: &str, source: &Source) -> String {
    match source {
        Source::Base64(data) => format!("data:{media_type};base64,{data}"),
        Source::Url(url) => url.clone(),
    }
}

/// The room that is kept for the reply.
pub(crate) fn output_tokens(model: &Remote) -> u32 {
    let default = model
        .context_window
        .map_or(DEFAULT_OUTPUT_TOKENS, |window| DEFAULT_OUTPUT_TOKENS.min(window / 4));
    model.max_output_tokens.unwrap_or(default)
}

pub(crate) fn build<'a>(
    model: &Remote,
    prompt: &'a Prompt,
    without_thinking: bool,
) -> Vec<Item<'a>> {
    let origin = model.to_string();
    let native = |reply: &'a Reply| reply.native.as_ref().filter(|native| native.origin == origin);
    let was_reset = |exchange: &'a Exchange| match exchange {
        Exchange::Round { reply, .. } => native(reply).is_some_and(|native| native.thinking_reset),
        Exchange::Asked(_) => false,
    };
    let thinking_from = if without_thinking {
        usize::MAX
    } else {
        prompt.history.iter().rposition(was_reset).unwrap_or(0)
    };

    let item = |(place, exchange): (usize, &'a Exchange)| match exchange {
        Exchange::Asked(request) => Item::User(request.parts.iter().map(content).collect()),
        Exchange::Round { reply, results } => {
            let blocks = native(reply).map(|native| &native.blocks);
            let calls = reply.calls.iter().zip(results.iter()).enumerate().map(
                |(index, (call, result))| {
                    // Another provider's id may be too long, or hold characters that this one refuses.
                    let id = if blocks.is_some() {
                        Cow::from(&call.id)
                    } else {
                        format!("call_{place}_{index}").into()
                    };
                    Call { id, name: &call.name, input: &call.input, result }
                },
            );
            Item::Assistant(Round {
                text: &reply.text,
                blocks,
                thinking_holds: place >= thinking_from,
                calls: calls.collect(),
            })
        }
    };
    prompt.history.iter().enumerate().skip(first_that_fits(model, prompt)).map(item).collect()
}

fn content(part: &Part) -> Content<'_> {
    match part {
        Part::Text(text) => Content::Text(text.into()),
        Part::Data(data) => Content::Text(data.to_string().into()),
        Part::Image { media_type, source } => Content::Image { media_type, source },
    }
}

/// Where the oldest whole turn that fits the window starts. The current turn is always kept.
fn first_that_fits(model: &Remote, prompt: &Prompt) -> usize {
    let Some(window) = model.context_window else { return 0 };
    let tools = prompt
        .tools
        .iter()
        .map(|tool| tool.name.len() + tool.description.len() + tool.schema.to_string().len());
    let mut bytes = prompt.instructions.len() + tools.sum::<usize>();
    let room = window.saturating_sub(output_tokens(model)) as usize * BYTES_PER_TOKEN;

    let mut first = None;
    for (place, exchange) in prompt.history.iter().enumerate().rev() {
        bytes += size(exchange);
        if bytes > room && first.is_some() {
            break;
        }
        if matches!(exchange, Exchange::Asked(_)) {
            first = Some(place);
        }
    }
    first.unwrap_or(0)
}

fn size(exchange: &Exchange) -> usize {
    const FRAMING: usize = 60;
    let sizes: Vec<usize> = match exchange {
        Exchange::Asked(request) => {
            let size = |part| match content(part) {
                Content::Text(text) => text.len(),
                Content::Image { .. } => TOKENS_PER_IMAGE * BYTES_PER_TOKEN,
            };
            request.parts.iter().map(size).collect()
        }
        Exchange::Round { reply, results } => {
            let calls =
                reply.calls.iter().map(|call| call.name.len() + call.input.to_string().len());
            let results = results.iter().map(|result| {
                result.as_ref().map_or_else(|error| error.message.len(), String::len)
            });
            calls.chain(results).chain([reply.text.len()]).collect()
        }
    };
    sizes.iter().map(|size| size + FRAMING).sum()
}
