//! OpenAI's Chat Completions, as Ollama, llama.cpp, vLLM and proxies speak it.

use std::ops::ControlFlow;

use dispatchd_domain::{ToolCall, Usage};
use dispatchd_workspace::{Remote, Template};
use serde_json::{Map, Value, json};

use super::{
    Draft, Format, Outbound, Reader, Stop, arguments, bearer, count, event, extend, items, text,
};
use crate::{
    Prompt, TextSink,
    failure::Failure,
    transcript::{Content, Item, Round, image_url},
};

/// Servers differ in where they put reasoning. It goes back in the field that it came in.
const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

pub(super) struct ChatCompletions;

impl Format for ChatCompletions {
    fn request(&self, model: &Remote, prompt: &Prompt, items: &[Item<'_>]) -> Outbound {
        let mut messages = vec![json!({ "role": "system", "content": prompt.instructions })];
        for item in items {
            match item {
                Item::User(contents) => {
                    messages.push(json!({ "role": "user", "content": user_content(contents) }))
                }
                Item::Assistant(round) => {
                    messages.extend(assistant_message(round));
                    let results = round.calls.iter();
                    messages.extend(results.map(|call| json!({ "role": "tool", "tool_call_id": call.id, "content": call.output() })));
                }
            }
        }

        let mut body = json!({ "model": model.model, "stream": true, "stream_options": { "include_usage": true } });
        if let Some(limit) = super::output_limit(model, prompt) {
            body["max_tokens"] = limit.into();
        }
        if !prompt.tools.is_empty() {
            let function = |tool: &crate::Tool| json!({ "name": tool.name, "description": tool.description, "parameters": tool.schema });
            body["tools"] = prompt
                .tools
                .iter()
                .map(|tool| json!({ "type": "function", "function": function(tool) }))
                .collect();
        }
        body["messages"] = messages.into();
        Outbound { path: "chat/completions".into(), query: None, headers: bearer(model), body }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Stream>::default()
    }
}

/// Plain text where it can be, since not every server takes a list.
fn user_content(contents: &[Content<'_>]) -> Value {
    let texts = contents
        .iter()
        .map(|content| if let Content::Text(text) = content { Some(text.as_ref()) } else { None });
    if let Some(texts) = texts.collect::<Option<Vec<_>>>() {
        return texts.join("\n\n").into();
    }
    let part = |content: &Content<'_>| match content {
        Content::Text(text) => json!({ "type": "text", "text": text }),
        Content::Image { media_type, source } => {
            json!({ "type": "image_url", "image_url": { "url": image_url(media_type, source) } })
        }
    };
    contents.iter().map(part).collect()
}

/// `None` for a reply that held nothing which this format can carry.
fn assistant_message(round: &Round<'_>) -> Option<Value> {
    let extras = round.blocks.filter(|_| round.thinking_holds).unwrap_or(&Value::Null);
    let content = Some(round.text).filter(|text| !text.is_empty());
    let mut message = json!({ "role": "assistant", "content": content });
    for field in REASONING_FIELDS.into_iter().filter(|field| extras[field].is_string()) {
        message[field] = extras[field].clone();
    }
    if round.calls.is_empty() {
        return content.map(|_| message);
    }
    let calls = round.calls.iter().enumerate().map(|(index, call)| {
        let function = json!({ "name": call.name, "arguments": call.input().to_string() });
        let mut fields = extras["tool_calls"][index].as_object().cloned().unwrap_or_default();
        fields.extend([
            ("id".into(), json!(call.id)),
            ("type".into(), json!("function")),
            ("function".into(), function),
        ]);
        fields
    });
    message["tool_calls"] = calls.collect();
    Some(message)
}

#[derive(Default)]
struct Stream {
    text: String,
    /// What the message holds besides its text and calls.
    extras: Map<String, Value>,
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
        let chunk = event(data)?;
        let choice = &chunk["choices"][0];
        let delta = &choice["delta"];
        self.text.push_str(text(&delta["content"]));
        sink.push(text(&delta["content"]));
        self.refusal.push_str(text(&delta["refusal"]));
        if let Some(field) =
            REASONING_FIELDS.into_iter().find(|field| !text(&delta[field]).is_empty())
        {
            extend(&mut self.extras, field, text(&delta[field]));
        }
        items(&delta["tool_calls"]).iter().for_each(|call| self.add(call));
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
        if let Some(usage) =
            [&chunk["usage"], &choice["usage"]].into_iter().find(|usage| usage.is_object())
        {
            let details = &usage["prompt_tokens_details"];
            let (cache_read, cache_write) =
                (count(&details["cached_tokens"]), count(&details["cache_write_tokens"]));
            let (input, output) =
                (count(&usage["prompt_tokens"]), count(&usage["completion_tokens"]));
            self.usage = Usage { input, output, cache_read, cache_write, usd: 0.0 };
        }
        Ok(ControlFlow::Continue(()))
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Draft>, Failure> {
        let stop = match self.finish_reason.as_deref() {
            None => return Ok(None),
            Some(_) if !self.refusal.is_empty() => return Err(Failure::refused(&self.refusal)),
            Some(reason @ "content_filter") => return Err(Failure::refused(reason)),
            Some("length") => Stop::Length,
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
