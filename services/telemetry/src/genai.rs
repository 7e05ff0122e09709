//! The spans of agents, models and tools, by OpenTelemetry's conventions for generative AI.

use std::sync::atomic::{AtomicBool, Ordering};

use dispatchd_domain::{CallResult, Exchange, Part, Reply, Request, ToolCall, Usage};
use opentelemetry::{Array, KeyValue};
use serde_json::{Value, json};
use tracing::Span;

use crate::spans::{describe, fail, open, text};

/// A collector drops a whole batch that is too large, so content is cut to these.
const PART_BYTES: usize = 4 << 10;
const LAST_EXCHANGES: usize = 20;

static CAPTURES_CONTENT: AtomicBool = AtomicBool::new(false);

pub(crate) fn capture_content(is_on: bool) {
    CAPTURES_CONTENT.store(is_on, Ordering::Relaxed);
}

/// One stretch of an agent's work on one node. It ends when the agent parks.
pub fn invoke_agent(request: &Request, provider: Option<&str>) -> Span {
    let name = format_args!("invoke_agent {}", request.agent());
    open("internal", name, request.trace.as_ref(), || {
        let known = [
            text("gen_ai.operation.name", "invoke_agent"),
            text("gen_ai.agent.name", request.agent()),
            text("gen_ai.conversation.id", &request.context),
            text("dispatchd.task.id", &request.task),
            text("dispatchd.task.root_id", &request.root),
        ];
        known.into_iter().chain(provider.map(provider_name)).collect()
    })
}

/// One call of a model, with its retries.
pub fn chat(provider: &str, model: &str, instructions: &str, history: &[Exchange]) -> Span {
    let span = open("client", format_args!("chat {model}"), None, || {
        vec![
            text("gen_ai.operation.name", "chat"),
            provider_name(provider),
            text("gen_ai.request.model", model),
        ]
    });
    content(&span, "gen_ai.system_instructions", || json!([text_part(instructions)]));
    content(&span, "gen_ai.input.messages", || {
        history[history.len().saturating_sub(LAST_EXCHANGES)..].iter().flat_map(messages).collect()
    });
    span
}

pub fn chat_replied(span: &Span, reply: &Reply) {
    let Usage { input, output, cache_read, cache_write, usd } = reply.usage;
    let tokens = |key, count: u64| KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX));
    let finish_reason = match reply.calls[..] {
        _ if reply.paused => "pause",
        [] => "stop",
        _ => "tool_call",
    };
    describe(span, || {
        let finish_reasons = Array::String(vec![finish_reason.into()]);
        vec![
            KeyValue::new(
                "gen_ai.response.finish_reasons",
                opentelemetry::Value::Array(finish_reasons),
            ),
            tokens("gen_ai.usage.input_tokens", input),
            tokens("gen_ai.usage.output_tokens", output),
            tokens("gen_ai.usage.cache_read.input_tokens", cache_read),
            tokens("gen_ai.usage.cache_creation.input_tokens", cache_write),
            KeyValue::new("dispatchd.cost_usd", usd),
        ]
    });
    content(span, "gen_ai.output.messages", || {
        let mut message = assistant(reply);
        message["finish_reason"] = finish_reason.into();
        json!([message])
    });
}

pub fn execute_tool(name: &str, id: &dyn std::fmt::Display, input: &Value) -> Span {
    let span = open("internal", format_args!("execute_tool {name}"), None, || {
        vec![
            text("gen_ai.operation.name", "execute_tool"),
            text("gen_ai.tool.name", name),
            text("gen_ai.tool.type", "function"),
            text("gen_ai.tool.call.id", id),
        ]
    });
    content(&span, "gen_ai.tool.call.arguments", || arguments(input));
    span
}

pub fn tool_ended(span: &Span, result: &CallResult) {
    match result {
        Ok(output) => content(span, "gen_ai.tool.call.result", || cut(output).into()),
        Err(error) => fail(span, error.code),
    }
}

fn provider_name(provider: &str) -> KeyValue {
    text("gen_ai.provider.name", if provider == "gemini" { "gcp.gemini" } else { provider })
}

fn content(span: &Span, key: &'static str, value: impl FnOnce() -> Value) {
    if CAPTURES_CONTENT.load(Ordering::Relaxed) {
        describe(span, || vec![text(key, value())]);
    }
}

fn messages(exchange: &Exchange) -> Vec<Value> {
    let message = |role: &str, parts: Vec<Value>| json!({ "role": role, "parts": parts });
    let user = |parts: &[Part]| vec![message("user", parts.iter().map(part).collect())];
    match exchange {
        Exchange::Summary { text, .. } => vec![message("user", vec![text_part(text)])],
        Exchange::Asked(request) => user(&request.parts),
        Exchange::Noted(parts) => user(parts),
        Exchange::Round { reply, results } => {
            let results = reply.calls.iter().zip(results.iter()).map(|(call, result)| {
                let response = cut(result.as_ref().unwrap_or_else(|error| &error.message));
                json!({ "type": "tool_call_response", "id": call.id, "response": response })
            });
            let results = results.map(|result| message("tool", vec![result]));
            [assistant(reply)].into_iter().chain(results).collect()
        }
    }
}

fn assistant(reply: &Reply) -> Value {
    let said = Some(&reply.text).filter(|text| !text.is_empty()).map(|text| text_part(text));
    let calls = reply.calls.iter().map(|ToolCall { id, name, input }| {
        json!({ "type": "tool_call", "id": id, "name": name, "arguments": arguments(input) })
    });
    json!({ "role": "assistant", "parts": Vec::from_iter(said.into_iter().chain(calls)) })
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text(text) => text_part(text),
        Part::Data(data) => text_part(&data.to_string()),
        Part::Image { media_type, .. } | Part::File { media_type, .. } => {
            text_part(&format!("[{media_type}]"))
        }
    }
}

fn text_part(text: &str) -> Value {
    json!({ "type": "text", "content": cut(text) })
}

fn arguments(input: &Value) -> Value {
    let whole = input.to_string();
    if whole.len() > PART_BYTES { cut(&whole).into() } else { input.clone() }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(PART_BYTES)]
}
