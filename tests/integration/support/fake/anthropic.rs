use actix_web::HttpRequest;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{KEY, Seen, Turn, header, is_name, list, only_keys, require, text, texts, tool_names};

/// Binds thinking to the instructions, the tools and every message before it.
fn signature(body: &Value, messages: &[Value]) -> String {
    let prefix = json!([texts(&body["system"]), body["tools"], messages]).to_string();
    Sha256::digest(prefix).iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn read(request: &HttpRequest, body: &Value) -> Result<Seen, String> {
    require(
        header(request, "x-api-key") == KEY && !header(request, "anthropic-version").is_empty(),
        "wrong key, or no version",
    )?;
    only_keys(
        body,
        &[
            "model",
            "max_tokens",
            "stream",
            "cache_control",
            "system",
            "temperature",
            "tools",
            "messages",
        ],
    )?;
    require(body["max_tokens"].is_u64() && body["stream"] == true, "max_tokens is required")?;
    require(body.to_string().matches("\"cache_control\"").count() <= 4, "too many cache marks")?;
    let mut seen = Seen {
        instructions: texts(&body["system"]),
        tools: tool_names(list(&body["tools"]).iter(), "input_schema")?,
        ..Seen::default()
    };

    let messages = list(&body["messages"]);
    let mut open = Vec::new();
    for (place, message) in messages.iter().enumerate() {
        require(
            message["role"] == ["user", "assistant"][place % 2],
            "roles must alternate, from user",
        )?;
        require(!list(&message["content"]).is_empty(), "an empty message")?;
        for block in list(&message["content"]) {
            let from_user = message["role"] == "user";
            require(
                !from_user || block["type"] == "tool_result" || open.is_empty(),
                "tool_result blocks must come first",
            )?;
            match text(&block["type"]).as_str() {
                "text" if text(&block["text"]).trim().is_empty() => {
                    return Err("text blocks must be non-empty".into());
                }
                "text" if from_user => seen.user(text(&block["text"])),
                "thinking" => {
                    let holds = block["signature"] == signature(body, &messages[..place]);
                    require(
                        holds,
                        "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
                    )?;
                }
                "tool_use" => {
                    require(
                        is_name(&text(&block["id"]), 64) && block["input"].is_object(),
                        "invalid tool_use",
                    )?;
                    open.push(block["id"].clone());
                }
                "tool_result" => {
                    open.remove(
                        open.iter()
                            .position(|id| *id == block["tool_use_id"])
                            .ok_or("unexpected tool_use_id in tool_result")?,
                    );
                    seen.results.push(text(&block["content"]));
                }
                _ => {}
            }
        }
        require(
            message["role"] == "assistant" || open.is_empty(),
            "tool_use ids were found without tool_result blocks",
        )?;
    }
    let last = messages.last().ok_or("no messages")?;
    let paused =
        list(&last["content"]).last().is_some_and(|block| block["type"] == "server_tool_use");
    require(
        open.is_empty() && (last["role"] == "user" || paused),
        "the conversation must end with a user message",
    )
    .map(|()| seen)
}

pub(super) fn write(seen: &Seen, turn: &Turn) -> [Vec<Value>; 2] {
    let start = |index: usize, block: Value| json!({ "type": "content_block_start", "index": index, "content_block": block });
    let delta = |index: usize, delta: Value| json!({ "type": "content_block_delta", "index": index, "delta": delta });
    let usage = json!({ "input_tokens": 600, "cache_read_input_tokens": 400, "cache_creation_input_tokens": 0, "output_tokens": 1 });
    let mut first = vec![
        json!({ "type": "message_start", "message": { "usage": usage } }),
        json!({ "type": "ping" }),
    ];
    let messages = list(&seen.body["messages"]);
    if messages.last().unwrap()["role"] == "user" {
        first.extend([
            start(0, json!({ "type": "thinking", "thinking": "" })),
            delta(0, json!({ "type": "thinking_delta", "thinking": "Hm." })),
            delta(
                0,
                json!({ "type": "signature_delta", "signature": signature(&seen.body, messages) }),
            ),
            start(1, json!({ "type": "redacted_thinking", "data": "opaque", "new_field": 1 })),
        ]);
    }
    first.extend([
        start(2, json!({ "type": "text", "text": "" })),
        delta(2, json!({ "type": "text_delta", "text": turn.halves[0] })),
    ]);
    let mut second = vec![delta(2, json!({ "type": "text_delta", "text": turn.halves[1] }))];
    for ((name, arguments), index) in turn.calls.iter().zip(3..) {
        second.push(start(index, json!({ "type": "tool_use", "id": format!("toolu_{}", crate::support::unique()), "name": name, "input": {} })));
        let pieces =
            <[&str; 2]>::from(arguments.split_at(1)).into_iter().filter(|_| arguments != "{}");
        second.extend(pieces.map(|piece| {
            delta(index, json!({ "type": "input_json_delta", "partial_json": piece }))
        }));
    }
    let stop = if turn.calls.is_empty() { "end_turn" } else { "tool_use" };
    second.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": { "output_tokens": 100, "input_tokens": null } }));
    second.push(json!({ "type": "message_stop" }));
    [first, second]
}
