//! Anthropic's Messages API.

use std::{collections::BTreeMap, ops::ControlFlow};

use dispatchd_domain::{Source, ToolCall, Usage};
use dispatchd_workspace::Remote;
use serde_json::{Map, Value, json};

use super::{
    Alternating, Draft, Format, Json, Outbound, Reader, Stop, arguments, count, event, extend,
    items, object, text,
};
use crate::{
    Prompt, TextSink, Tool,
    failure::Failure,
    gauge::output_tokens,
    transcript::{Content, Item, Round},
};

/// The version that compatible servers know too. It has no end date.
const VERSION: &str = "2023-06-01";

pub(super) struct Messages;

impl Format for Messages {
    fn request<'a>(
        &self,
        model: &Remote,
        prompt: &'a Prompt,
        items: &'a [Item<'a>],
    ) -> Outbound<'a> {
        let mut messages = Alternating::default();
        for item in items {
            match item {
                Item::User(contents) => messages.push("user", contents.iter().map(user_block)),
                Item::Assistant(round) => {
                    messages.push("assistant", assistant_blocks(round));
                    messages.push("user", round.calls.iter().map(|call| {
                        let content = call.result.as_ref().unwrap_or_else(|error| &error.message);
                        object!("type": "tool_result", "tool_use_id": &*call.id, "content": &**content, "is_error": call.result.is_err())
                    }));
                }
            }
        }

        // One mark caches the tools and instructions for every conversation, and one this conversation so far.
        let cached = json!({ "type": "ephemeral" });
        let settings = json!({
            "model": model.model,
            "max_tokens": output_tokens(model),
            "stream": true,
            "cache_control": cached,
            "system": [{ "type": "text", "text": prompt.instructions, "cache_control": cached }],
        });
        let tools = prompt.tools.iter().map(|Tool { name, description, schema }| {
            object!("name": &**name, "description": &**description, "input_schema": &**schema)
        });

        let key = model.api_key.iter().map(|key| ("x-api-key", key.clone()));
        Outbound {
            path: "messages".into(),
            query: None,
            headers: key.chain([("anthropic-version", VERSION.into())]).collect(),
            settings,
            lists: [("tools", tools.collect()), ("messages", messages.into_messages("content"))],
        }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Stream>::default()
    }
}

fn user_block<'a>(content: &'a Content<'a>) -> Json<'a> {
    let source = match content {
        Content::Text(text) => return object!("type": "text", "text": &**text),
        Content::Image { media_type, source: Source::Base64(data) } => {
            object!("type": "base64", "media_type": *media_type, "data": &**data)
        }
        Content::Image { source: Source::Url(url), .. } => object!("type": "url", "url": &**url),
    };
    object!("type": "image", "source": source)
}

fn assistant_blocks<'a>(round: &'a Round<'a>) -> Vec<Json<'a>> {
    if let Some(blocks) = round.blocks {
        let is_thinking =
            |block: &Value| matches!(text(&block["type"]), "thinking" | "redacted_thinking");
        let kept = items(blocks).iter().filter(|block| round.thinking_holds || !is_thinking(block));
        return kept.map(Json::Value).collect();
    }
    let text = (!round.text.trim().is_empty()).then(|| object!("type": "text", "text": round.text));
    let calls = round.calls.iter().map(|call| {
        object!("type": "tool_use", "id": &*call.id, "name": call.name, "input": call.input())
    });
    text.into_iter().chain(calls).collect()
}

#[derive(Default)]
struct Stream {
    /// By index, each with the JSON of its input so far.
    blocks: BTreeMap<u64, (Map<String, Value>, String)>,
    usage: Map<String, Value>,
    stop: Value,
    ended: bool,
}

impl Reader for Stream {
    fn read(&mut self, data: &str, sink: &mut dyn TextSink) -> Result<ControlFlow<()>, Failure> {
        let event = event(data)?;
        match text(&event["type"]) {
            "message_start" => self.count(&event["message"]["usage"]),
            "content_block_start" => {
                let block = event["content_block"].as_object().cloned().unwrap_or_default();
                sink.push(text(&event["content_block"]["text"]));
                self.blocks.insert(count(&event["index"]), (block, String::new()));
            }
            "content_block_delta" => self.add(count(&event["index"]), &event["delta"], sink),
            "message_delta" => {
                self.count(&event["usage"]);
                self.stop = event["delta"].clone();
            }
            "message_stop" => self.ended = true,
            _ => {}
        }
        Ok(if self.ended { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn finish(self: Box<Self>) -> Result<Option<Draft>, Failure> {
        let stop = match text(&self.stop["stop_reason"]) {
            _ if !self.ended => return Ok(None),
            "refusal" => {
                return Err(Failure::refused(
                    self.stop["stop_details"]["explanation"].as_str().unwrap_or("refusal"),
                ));
            }
            "schema_enforcement_failed" => {
                return Err(Failure::passing("could not keep to a tool's schema"));
            }
            "model_context_window_exceeded" => Stop::Window,
            "max_tokens" => Stop::Length,
            "pause_turn" => Stop::Paused,
            _ => Stop::Finished,
        };
        let counts = Value::Object(self.usage);
        let (cache_read, cache_write) = (
            count(&counts["cache_read_input_tokens"]),
            count(&counts["cache_creation_input_tokens"]),
        );
        // Unlike the others, this API leaves cached tokens out of its input count.
        let input =
            count(&counts["input_tokens"]).saturating_add(cache_read).saturating_add(cache_write);
        let usage = Usage {
            input,
            output: count(&counts["output_tokens"]),
            cache_read,
            cache_write,
            usd: 0.0,
        };

        let (mut answer, mut calls, mut blocks) = (String::new(), Vec::new(), Vec::new());
        for (block, partial) in self.blocks.into_values() {
            let mut block = Value::Object(block);
            let input = if partial.is_empty() && block["input"].is_object() {
                block["input"].clone()
            } else {
                arguments(&partial)
            };
            if text(&block["type"]).ends_with("tool_use") {
                block["input"] = if input.is_object() { input.clone() } else { json!({}) };
            }
            match text(&block["type"]) {
                // A `server_tool_use` is the provider's to run, and gets no result from us.
                "tool_use" => calls.push(ToolCall {
                    id: text(&block["id"]).into(),
                    name: text(&block["name"]).into(),
                    input,
                }),
                "text" => answer.push_str(text(&block["text"])),
                _ => {}
            }
            // The API sends blank text blocks, and refuses to take them back.
            if block["type"] != "text" || !text(&block["text"]).trim().is_empty() {
                blocks.push(block);
            }
        }
        Ok(Some(Draft { text: answer, calls, blocks: blocks.into(), usage, stop }))
    }
}

impl Stream {
    /// Counts are running totals.
    fn count(&mut self, usage: &Value) {
        let given = usage.as_object().into_iter().flatten().filter(|(_, count)| count.is_number());
        self.usage.extend(given.map(|(name, count)| (name.clone(), count.clone())));
    }

    fn add(&mut self, index: u64, delta: &Value, sink: &mut dyn TextSink) {
        let Some((block, partial)) = self.blocks.get_mut(&index) else { return };
        match text(&delta["type"]) {
            "text_delta" => {
                extend(block, "text", text(&delta["text"]));
                sink.push(text(&delta["text"]));
            }
            "input_json_delta" => partial.push_str(text(&delta["partial_json"])),
            "thinking_delta" => extend(block, "thinking", text(&delta["thinking"])),
            "signature_delta" => extend(block, "signature", text(&delta["signature"])),
            "citations_delta" => match block.get_mut("citations") {
                Some(Value::Array(citations)) => citations.push(delta["citation"].clone()),
                _ => drop(block.insert("citations".to_owned(), json!([delta["citation"]]))),
            },
            _ => {}
        }
    }
}
