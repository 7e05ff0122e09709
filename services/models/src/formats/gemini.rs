//! Gemini's `streamGenerateContent`.

use std::ops::ControlFlow;

use dispatchd_domain::{Source, ToolCall, Usage};
use dispatchd_workspace::Remote;
use serde_json::{Value, json};

use super::{
    Alternating, Draft, Format, Json, Outbound, Reader, Stop, count, event, extend, items, object,
    text,
};
use crate::{
    Prompt, TextSink, Tool,
    failure::Failure,
    transcript::{Call, Content, Item, Round},
};

/// What Gemini takes in place of a signature, for a call that it did not make.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub(super) struct GenerateContent;

impl Format for GenerateContent {
    fn request<'a>(
        &self,
        model: &Remote,
        prompt: &'a Prompt,
        items: &'a [Item<'a>],
    ) -> Outbound<'a> {
        let mut contents = Alternating::default();
        for item in items {
            match item {
                Item::User(parts) => contents.push("user", parts.iter().map(user_part)),
                Item::Assistant(round) => {
                    contents.push("model", model_parts(round));
                    contents.push("user", round.calls.iter().map(response_part));
                }
            }
        }

        let mut settings =
            json!({ "systemInstruction": { "parts": [{ "text": prompt.instructions }] } });
        if let Some(limit) = super::output_limit(model, prompt) {
            settings["generationConfig"] = json!({ "maxOutputTokens": limit });
        }
        let functions = prompt.tools.iter().map(|Tool { name, description, schema }| {
            object!("name": &**name, "description": &**description, "parametersJsonSchema": &**schema)
        });
        let tool = (!prompt.tools.is_empty())
            .then(|| object!("functionDeclarations": Json::from_iter(functions)));
        Outbound {
            path: format!(
                "models/{}:streamGenerateContent",
                model.model.trim_start_matches("models/")
            ),
            query: Some(("alt", "sse")),
            headers: model.api_key.iter().map(|key| ("x-goog-api-key", key.clone())).collect(),
            settings,
            lists: [("tools", Vec::from_iter(tool)), ("contents", contents.into_messages("parts"))],
        }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<Stream>::default()
    }
}

fn user_part<'a>(content: &'a Content<'a>) -> Json<'a> {
    match content {
        Content::Text(text) => object!("text": &**text),
        Content::Image { media_type, source: Source::Base64(data) } => {
            object!("inlineData": object!("mimeType": *media_type, "data": &**data))
        }
        Content::Image { media_type, source: Source::Url(url) } => {
            object!("fileData": object!("mimeType": *media_type, "fileUri": &**url))
        }
    }
}

fn model_parts<'a>(round: &'a Round<'a>) -> Vec<Json<'a>> {
    if let Some(own) = round.blocks.filter(|_| round.thinking_holds) {
        return items(own).iter().map(Json::Value).collect();
    }
    let text = (!round.text.is_empty()).then(|| object!("text": round.text));
    let calls = round.calls.iter().enumerate().map(|(index, call)| {
        object!("functionCall": named(call, "args", call.input().into()))
            .and((index == 0).then(|| ("thoughtSignature", UNSIGNED.into())))
    });
    text.into_iter().chain(calls).collect()
}

fn response_part<'a>(call: &'a Call<'a>) -> Json<'a> {
    let response = match call.result {
        Ok(output) => object!("output": &**output),
        Err(error) => object!("error": &*error.message),
    };
    object!("functionResponse": named(call, "response", response))
}

/// Gemini gives a call an id only sometimes.
fn named<'a>(call: &'a Call<'a>, key: &'static str, value: Json<'a>) -> Json<'a> {
    let id = (!call.id.is_empty()).then(|| ("id", Json::from(&*call.id)));
    object!("name": call.name, key: value).and(id)
}

#[derive(Default)]
struct Stream {
    parts: Vec<Value>,
    text: String,
    usage: Usage,
    finish_reason: Option<String>,
}

impl Reader for Stream {
    fn read(&mut self, data: &str, sink: &mut dyn TextSink) -> Result<ControlFlow<()>, Failure> {
        let chunk = event(data)?;
        if let Some(reason) = chunk["promptFeedback"]["blockReason"].as_str() {
            return Err(Failure::refused(reason));
        }
        let candidate = &chunk["candidates"][0];
        for part in items(&candidate["content"]["parts"]) {
            if part["thought"] != true {
                self.text.push_str(text(&part["text"]));
                sink.push(text(&part["text"]));
            }
            self.add(part);
        }
        if let Some(reason) = candidate["finishReason"].as_str() {
            self.finish_reason = Some(reason.to_owned());
        }
        if let Some(counts) = chunk.get("usageMetadata") {
            self.usage.input = count(&counts["promptTokenCount"]);
            self.usage.cache_read = count(&counts["cachedContentTokenCount"]);
            self.usage.output = count(&counts["candidatesTokenCount"])
                .saturating_add(count(&counts["thoughtsTokenCount"]));
        }
        // The stream has no last event, and the counts may follow the finish reason.
        Ok(ControlFlow::Continue(()))
    }

    fn finish(self: Box<Self>) -> Result<Option<Draft>, Failure> {
        let stop = match self.finish_reason.as_deref() {
            None => return Ok(None),
            Some("STOP") => Stop::Finished,
            Some("MAX_TOKENS" | "CONTINUATION") => Stop::Length,
            Some("MISSING_THOUGHT_SIGNATURE") => {
                return Err(Failure::StaleThinking("missed a thought signature".into()));
            }
            Some(
                reason @ ("MALFORMED_FUNCTION_CALL"
                | "MALFORMED_RESPONSE"
                | "UNEXPECTED_TOOL_CALL"
                | "TOO_MANY_TOOL_CALLS"
                | "OTHER"),
            ) => {
                return Err(Failure::passing(format!("stopped with {reason}")));
            }
            Some(reason) => return Err(Failure::refused(reason)),
        };
        let call = |call: &Value| ToolCall {
            id: text(&call["id"]).into(),
            name: text(&call["name"]).into(),
            input: call.get("args").cloned().unwrap_or_else(|| json!({})),
        };
        let calls =
            self.parts.iter().filter_map(|part| part.get("functionCall")).map(call).collect();
        Ok(Some(Draft {
            text: self.text,
            calls,
            blocks: self.parts.into(),
            usage: self.usage,
            stop,
        }))
    }
}

impl Stream {
    /// Joins pieces of plain text. A part with a signature must go back exactly as it came.
    fn add(&mut self, part: &Value) {
        let is_plain = |fields: &serde_json::Map<String, Value>| {
            fields.len() == 1 && fields.contains_key("text")
        };
        match (self.parts.last_mut(), part) {
            (Some(Value::Object(last)), Value::Object(next))
                if is_plain(last) && is_plain(next) =>
            {
                extend(last, "text", text(&part["text"]))
            }
            (_, Value::Object(next)) if is_plain(next) && text(&part["text"]).is_empty() => {}
            _ => self.parts.push(part.clone()),
        }
    }
}
