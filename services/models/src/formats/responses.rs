//! OpenAI's Responses API, with nothing stored on their side.

use std::ops::ControlFlow;

use dispatchd_domain::{ToolCall, Usage};
use dispatchd_workspace::Remote;
use serde_json::{Value, json};

use super::{
    Draft, Format, Json, Outbound, Reader, Stop, arguments, bearer, count, event, items, object,
    text,
};
use crate::{
    Prompt, TextSink, Tool,
    failure::Failure,
    transcript::{Content, Item, Round, image_url},
};

pub(super) struct Responses;

impl Format for Responses {
    fn request<'a>(
        &self,
        model: &Remote,
        prompt: &'a Prompt,
        items: &'a [Item<'a>],
    ) -> Outbound<'a> {
        let mut input = Vec::new();
        for item in items {
            match item {
                Item::User(contents) => input.push(object!("role": "user", "content": Json::from_iter(contents.iter().map(user_part)))),
                Item::Assistant(round) => {
                    input.extend(output_items(round));
                    let results = round.calls.iter();
                    input.extend(results.map(|call| object!("type": "function_call_output", "call_id": &*call.id, "output": call.output())));
                }
            }
        }

        let mut settings = json!({
            "model": model.model,
            "stream": true,
            "store": false,
            "prompt_cache_key": format!("dispatchd-{}", prompt.app),
            "instructions": prompt.instructions,
        });
        if let Some(limit) = super::output_limit(model, prompt) {
            settings["max_output_tokens"] = limit.into();
        }
        // Strict mode takes only a subset of JSON Schema, and we check arguments ourselves.
        let tools = prompt.tools.iter().map(|Tool { name, description, schema }| {
            object!("type": "function", "name": &**name, "description": &**description, "parameters": &**schema, "strict": false)
        });
        let lists = [("tools", tools.collect()), ("input", input)];
        Outbound { path: "responses".into(), query: None, headers: bearer(model), settings, lists }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Stream>::default()
    }
}

fn user_part<'a>(content: &'a Content<'a>) -> Json<'a> {
    match content {
        Content::Text(text) => object!("type": "input_text", "text": &**text),
        Content::Image { media_type, source } => {
            object!("type": "input_image", "image_url": image_url(media_type, source), "detail": "auto")
        }
    }
}

fn output_items<'a>(round: &'a Round<'a>) -> Vec<Json<'a>> {
    // With `store: false`, reasoning can be sent back only in its encrypted form.
    let replayable = |item: &Value| {
        item["type"] != "reasoning"
            || (round.thinking_holds && item["encrypted_content"].is_string())
    };
    if let Some(own) = round.blocks.map(items).filter(|own| own.iter().all(replayable)) {
        return own.iter().map(Json::Value).collect();
    }
    let message =
        (!round.text.is_empty()).then(|| object!("role": "assistant", "content": round.text));
    let calls = round.calls.iter();
    let calls = calls.map(|call| object!("type": "function_call", "call_id": &*call.id, "name": call.name, "arguments": call.input().to_string()));
    message.into_iter().chain(calls).collect()
}

#[derive(Default)]
struct Stream {
    /// Taken when each is done: the copy that announces an item may be partial.
    output: Vec<Value>,
    response: Option<Value>,
}

impl Reader for Stream {
    fn read(&mut self, data: &str, sink: &mut dyn TextSink) -> Result<ControlFlow<()>, Failure> {
        let event = event(data)?;
        match text(&event["type"]) {
            "response.output_text.delta" => sink.push(text(&event["delta"])),
            "response.output_item.done" => self.output.push(event["item"].clone()),
            "response.completed" | "response.incomplete" => {
                self.response = Some(event["response"].clone());
                return Ok(ControlFlow::Break(()));
            }
            "response.failed" => return Err(Failure::of_event(&event["response"]["error"])),
            "error" => return Err(Failure::of_event(&event)),
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn finish(mut self: Box<Self>) -> Result<Option<Draft>, Failure> {
        let Some(response) = self.response else { return Ok(None) };
        let stop = match response["incomplete_details"]["reason"].as_str() {
            None => Stop::Finished,
            Some("max_output_tokens") => Stop::Length,
            Some(reason @ "content_filter") => return Err(Failure::refused(reason)),
            Some(reason) => {
                return Err(Failure::passing(format!("left its reply incomplete ({reason})")));
            }
        };

        let (mut messages, mut calls) = (Vec::new(), Vec::new());
        for item in &mut self.output {
            if item["type"] == "function_call" {
                let input = arguments(text(&item["arguments"]));
                if !input.is_object() || text(&item["arguments"]).is_empty() {
                    item["arguments"] = "{}".into();
                }
                calls.push(ToolCall {
                    id: text(&item["call_id"]).into(),
                    name: text(&item["name"]).into(),
                    input,
                });
            } else if item["type"] == "message" {
                let parts = items(&item["content"]);
                if let Some(refusal) = parts.iter().find_map(|part| part["refusal"].as_str()) {
                    return Err(Failure::refused(refusal));
                }
                if item["phase"] == "final_answer" {
                    messages.clear();
                }
                messages.push(parts.iter().map(|part| text(&part["text"])).collect::<String>());
            }
        }

        let (counts, details) = (&response["usage"], &response["usage"]["input_tokens_details"]);
        let (cache_read, cache_write) =
            (count(&details["cached_tokens"]), count(&details["cache_write_tokens"]));
        let usage = Usage {
            input: count(&counts["input_tokens"]),
            output: count(&counts["output_tokens"]),
            cache_read,
            cache_write,
            usd: 0.0,
        };
        Ok(Some(Draft {
            text: messages.join("\n\n"),
            calls,
            blocks: self.output.into(),
            usage,
            stop,
        }))
    }
}
