//! OpenAI's Chat Completions, as Ollama, llama.cpp, vLLM and proxies speak it.

use std::ops::ControlFlow;

use dispatchd_domain::{ToolCall, Usage};
use dispatchd_workspace::{Remote, Template};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Draft, Format, Json, Outbound, Reader, Stop, arguments, bearer, check, count, extend, items,
    object, parse, text,
};
use crate::{
    Prompt, TextSink, Tool,
    failure::Failure,
    transcript::{Content, Item, Round, image_url},
};

/// Servers differ in where they put reasoning. It goes back in the field that it came in.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];
/// OpenRouter's blocks, which hold the signatures that Claude and Gemini need to go on after a call.
const DETAILS: &str = "reasoning_details";

pub(super) struct ChatCompletions;

impl Format for ChatCompletions {
    fn request<'a>(
        &self,
        model: &Remote,
        prompt: &'a Prompt,
        items: &'a [Item<'a>],
    ) -> Outbound<'a> {
        let mut messages = vec![object!("role": "system", "content": &*prompt.instructions)];
        // The templates of Mistral and Gemma refuse two user messages in a row.
        let mut asked = Vec::new();
        for item in items {
            match item {
                Item::User(contents) => asked.extend(contents),
                Item::Assistant(round) => {
                    let Some(reply) = assistant_message(round) else { continue };
                    messages.extend(user_message(std::mem::take(&mut asked)));
                    messages.push(reply);
                    messages.extend(round.calls.iter().map(|call| {
                        object!("role": "tool", "tool_call_id": &*call.id, "content": call.output())
                    }));
                }
            }
        }
        messages.extend(user_message(asked));

        let mut settings = json!({ "model": model.model, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(limit) = super::output_limit(model, prompt) {
            settings["max_tokens"] = limit.into();
        }
        let tools = prompt.tools.iter().map(|Tool { name, description, schema }| {
            let function =
                object!("name": &**name, "description": &**description, "parameters": &**schema);
            object!("type": "function", "function": function)
        });
        Outbound {
            path: "chat/completions".into(),
            query: None,
            headers: bearer(model),
            settings,
            lists: [("tools", tools.collect()), ("messages", messages)],
        }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Stream>::default()
    }
}

/// Plain text where it can be, since not every server takes a list.
fn user_message<'a>(contents: Vec<&'a Content<'a>>) -> Option<Json<'a>> {
    let texts = contents
        .iter()
        .map(|content| if let Content::Text(text) = content { Some(text.as_ref()) } else { None });
    let part = |content: &'a Content<'a>| match content {
        Content::Text(text) => object!("type": "text", "text": &**text),
        Content::Image { media_type, source } => {
            object!("type": "image_url", "image_url": object!("url": image_url(media_type, source)))
        }
    };
    let content: Json<'a> = match texts.collect::<Option<Vec<&'a str>>>().as_deref() {
        Some([]) => return None,
        Some([only]) => (*only).into(),
        Some(texts) => texts.join("\n\n").into(),
        None => contents.into_iter().map(part).collect(),
    };
    Some(object!("role": "user", "content": content))
}

/// `None` for a reply that held nothing which this format can carry.
fn assistant_message<'a>(round: &'a Round<'a>) -> Option<Json<'a>> {
    let extras = round.blocks.filter(|_| round.thinking_holds).unwrap_or(&Value::Null);
    let content = if round.text.is_empty() { Json::Value(&Value::Null) } else { round.text.into() };
    let reasoning =
        REASONING_FIELDS.into_iter().chain([DETAILS]).filter(|field| !extras[field].is_null());
    let message = object!("role": "assistant", "content": content)
        .and(reasoning.map(|field| (field, Json::Value(&extras[field]))));
    if round.calls.is_empty() {
        return (!round.text.is_empty()).then_some(message);
    }
    let calls = round.calls.iter().enumerate().map(|(index, call)| {
        let function = object!("name": call.name, "arguments": call.input().to_string());
        let unknown = extras["tool_calls"][index].as_object().into_iter().flatten();
        object!("id": &*call.id, "type": "function", "function": function)
            .and(unknown.map(|(key, value)| (key.as_str(), value.into())))
    });
    Some(message.and([("tool_calls", calls.collect())]))
}

/// There is one for each token, and most of its fields are of no use, so it is not read as a map.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
    usage: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: Value,
    refusal: Value,
    reasoning_content: Value,
    reasoning: Value,
    reasoning_details: Value,
    tool_calls: Value,
}

#[derive(Default)]
struct Stream {
    text: String,
    /// What the message holds besides its text and calls.
    extras: Map<String, Value>,
    details: Vec<Map<String, Value>>,
    refusal: String,
    calls: Vec<PartialCall>,
    usage: Usage,
    finish_reason: Option<String>,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Such as Gemini's signature, which must be sent back.
    extras: Map<String, Value>,
}

impl Reader for Stream {
    fn read(&mut self, data: &str, sink: &mut dyn TextSink) -> Result<ControlFlow<()>, Failure> {
        if data == "[DONE]" {
            self.finish_reason.get_or_insert_default();
            return Ok(ControlFlow::Break(()));
        }
        let Chunk { choices, usage, error } = parse(data)?;
        check(&error)?;
        let choice = choices.into_iter().flatten().next().unwrap_or_default();
        let delta = choice.delta.unwrap_or_default();
        self.text.push_str(text(&delta.content));
        sink.push(text(&delta.content));
        self.refusal.push_str(text(&delta.refusal));
        let mut reasoning = REASONING_FIELDS
            .into_iter()
            .zip([&delta.reasoning_content, &delta.reasoning].map(text));
        if let Some((field, more)) = reasoning.find(|(_, more)| !more.is_empty()) {
            extend(&mut self.extras, field, more);
        }
        items(&delta.reasoning_details).iter().for_each(|detail| self.add_detail(detail));
        items(&delta.tool_calls).iter().for_each(|call| self.add(call));
        if let Some(reason) = choice.finish_reason.filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason);
        }
        if let Some(usage) = [usage, choice.usage].into_iter().find(Value::is_object) {
            let details = &usage["prompt_tokens_details"];
            let (cache_read, cache_write) =
                (count(&details["cached_tokens"]), count(&details["cache_write_tokens"]));
            let input = count(&usage["prompt_tokens"]);
            // xAI and Gemini count reasoning, which they bill, in the total alone.
            let output = count(&usage["completion_tokens"])
                .max(count(&usage["total_tokens"]).saturating_sub(input));
            self.usage = Usage { input, output, cache_read, cache_write, usd: 0.0 };
        }
        Ok(ControlFlow::Continue(()))
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Draft>, Failure> {
        let stop = match self.finish_reason.as_deref() {
            None => return Ok(None),
            Some(_) if !self.refusal.is_empty() => return Err(Failure::refused(&self.refusal)),
            Some(reason @ "content_filter") => return Err(Failure::refused(reason)),
            Some(
                reason @ ("abort"
                | "aborted"
                | "error"
                | "insufficient_system_resource"
                | "repetition"),
            ) => {
                return Err(Failure::passing(format!("stopped with {reason}")));
            }
            Some("length" | "model_length") => Stop::Length,
            Some(_) => Stop::Finished,
        };
        let (mut calls, mut call_extras) = (Vec::new(), Vec::new());
        for call in self.calls {
            let id = if call.id.is_empty() {
                format!("call_{:016x}", rand::random::<u64>())
            } else {
                call.id
            };
            calls.push(ToolCall { id, name: call.name, input: arguments(&call.arguments) });
            call_extras.push(call.extras);
        }
        if call_extras.iter().any(|extras| !extras.is_empty()) {
            self.extras.insert("tool_calls".to_owned(), call_extras.into());
        }
        if !self.details.is_empty() {
            self.extras.insert(DETAILS.to_owned(), self.details.into());
        }
        // A server with no reasoning parser leaves the model's thinking in the text.
        let thought = self
            .text
            .trim_start()
            .strip_prefix("<think>")
            .and_then(|rest| rest.split_once("</think>"));
        let text = thought.map_or(self.text.as_str(), |(_, answer)| answer.trim_start()).to_owned();
        Ok(Some(Draft { text, calls, blocks: self.extras.into(), usage: self.usage, stop }))
    }
}

impl Stream {
    /// A block of text comes in pieces, of which the last has its signature.
    fn add_detail(&mut self, piece: &Value) {
        let Some(fields) = piece.as_object() else { return };
        let words = match text(&piece["type"]) {
            "reasoning.text" => "text",
            "reasoning.summary" => "summary",
            _ => return self.details.push(fields.clone()),
        };
        let goes_on = |last: &&mut Map<String, Value>| {
            ["type", "index"].into_iter().all(|key| last.get(key) == fields.get(key))
        };
        let Some(last) = self.details.last_mut().filter(goes_on) else {
            return self.details.push(fields.clone());
        };
        extend(last, words, text(&piece[words]));
        let rest = fields.iter().filter(|(key, value)| *key != words && !text(value).is_empty());
        last.extend(rest.map(|(key, value)| (key.clone(), value.clone())));
    }

    /// Some servers leave out `index`, and some give every call the same one, so a new id starts a new call.
    fn add(&mut self, delta: &Value) {
        let (index, id) = (delta["index"].as_u64(), text(&delta["id"]));
        let goes_on = |call: &PartialCall| call.index == index && (id.is_empty() || call.id == id);
        if !self.calls.iter().any(goes_on) {
            self.calls.push(PartialCall { index, id: id.to_owned(), ..PartialCall::default() });
        }
        let Some(call) = self.calls.iter_mut().rfind(|call| goes_on(call)) else { return };
        let function = &delta["function"];
        if call.name.is_empty() {
            call.name.push_str(text(&function["name"]));
        }
        if !function["arguments"].is_null() {
            call.arguments.push_str(&Template::text_of(&function["arguments"]));
        }
        let fields = delta.as_object().into_iter().flatten();
        let unknown =
            fields.filter(|(key, _)| !matches!(key.as_str(), "index" | "id" | "type" | "function"));
        call.extras.extend(unknown.map(|(key, value)| (key.clone(), value.clone())));
    }
}
