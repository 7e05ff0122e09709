//! The wire formats. Each writes a request and reads a stream, and does no I/O.

mod anthropic;
mod chat;
mod gemini;
mod json;
mod responses;

use std::ops::ControlFlow;

use dispatchd_domain::{ToolCall, Usage, abridge};
use dispatchd_workspace::{Provider, Remote};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub(crate) use self::json::Json;
use self::json::object;
use crate::{Prompt, TextSink, failure::Failure, gauge::output_tokens, transcript::Item};

pub(crate) trait Format: Sync {
    fn request<'a>(
        &self,
        model: &Remote,
        prompt: &'a Prompt,
        items: &'a [Item<'a>],
    ) -> Outbound<'a>;
    fn reader(&self) -> Box<dyn Reader>;
}

pub(crate) trait Reader: Send {
    /// Takes one event's data, and breaks at the stream's last event.
    fn read(&mut self, data: &str, sink: &mut dyn TextSink) -> Result<ControlFlow<()>, Failure>;
    /// `None` if the stream ended too soon.
    fn finish(self: Box<Self>) -> Result<Option<Draft>, Failure>;
}

pub(crate) fn of(provider: Provider) -> &'static dyn Format {
    match provider {
        Provider::Anthropic => &anthropic::Messages,
        // OpenAI's newer models take tools only through Responses.
        Provider::Openai => &responses::Responses,
        Provider::Gemini => &gemini::GenerateContent,
        Provider::Ollama | Provider::OpenaiCompatible | Provider::Scripted => {
            &chat::ChatCompletions
        }
    }
}

pub(crate) struct Outbound<'a> {
    /// Below the model's base URL.
    pub(crate) path: String,
    pub(crate) query: Option<(&'static str, &'static str)>,
    pub(crate) headers: Vec<(&'static str, String)>,
    /// The fields of the body into which the model's options are merged.
    pub(crate) settings: Value,
    /// The others: its tools and its history. An empty one is left out.
    pub(crate) lists: [(&'static str, Vec<Json<'a>>); 2],
}

pub(crate) struct Draft {
    pub(crate) text: String,
    pub(crate) calls: Vec<ToolCall>,
    pub(crate) blocks: Value,
    pub(crate) usage: Usage,
    pub(crate) stop: Stop,
}

impl Draft {
    pub(crate) fn is_empty(&self) -> bool {
        self.text.trim().is_empty() && self.calls.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stop {
    Finished,
    Length,
    /// The reply has filled what the prompt left of the context window.
    Window,
    Paused,
}

fn event(data: &str) -> Result<Value, Failure> {
    let event: Value = parse(data)?;
    check(&event["error"]).map(|()| event)
}

fn parse<T: DeserializeOwned>(data: &str) -> Result<T, Failure> {
    serde_json::from_str(data).map_err(|error| {
        let what = if error.is_data() { "of an unknown shape" } else { "not JSON" };
        Failure::passing(format!("sent an event that is {what} ({error}): {}", abridge(data, 100)))
    })
}

/// Takes an event's `error`.
fn check(error: &Value) -> Result<(), Failure> {
    if error.is_null() { Ok(()) } else { Err(Failure::of_event(error)) }
}

/// For the formats in which a limit is optional. A call that is paid for in advance must have one.
fn output_limit(model: &Remote, prompt: &Prompt) -> Option<u32> {
    prompt.output_limit.map(|_| output_tokens(model)).or(model.max_output_tokens)
}

fn bearer(model: &Remote) -> Vec<(&'static str, String)> {
    model.api_key.iter().map(|key| ("authorization", format!("Bearer {key}"))).collect()
}

/// A call's arguments. Text that is not JSON is kept as a string, so that the model can be told.
fn arguments(text: &str) -> Value {
    if text.trim().is_empty() {
        json!({})
    } else {
        serde_json::from_str(text).unwrap_or_else(|_| text.into())
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Adds to a text field of a block that is still arriving.
fn extend(block: &mut Map<String, Value>, field: &str, more: &str) {
    match block.get_mut(field) {
        Some(Value::String(so_far)) => so_far.push_str(more),
        _ => drop(block.insert(field.to_owned(), more.into())),
    }
}

/// Messages for an API in which roles must alternate.
#[derive(Default)]
struct Alternating<'a>(Vec<(&'static str, Vec<Json<'a>>)>);

impl<'a> Alternating<'a> {
    fn push(&mut self, role: &'static str, blocks: impl IntoIterator<Item = Json<'a>>) {
        match self.0.last_mut() {
            Some((last, so_far)) if *last == role => so_far.extend(blocks),
            _ => self.0.extend(
                Some((role, Vec::from_iter(blocks))).filter(|(_, blocks)| !blocks.is_empty()),
            ),
        }
    }

    fn into_messages(self, blocks_key: &'static str) -> Vec<Json<'a>> {
        let message = |(role, blocks): (&'static str, _)| object!("role": role, blocks_key: Json::List(blocks));
        self.0.into_iter().map(message).collect()
    }
}
