use actix_web::HttpRequest;
use serde_json::{Value, json};

use super::{
    KEY, Seen, Turn, header, is_json_object, is_name, list, only_keys, require, text, texts,
    tool_names,
};

pub(super) fn read(request: &HttpRequest, body: &Value) -> Result<Seen, String> {
    require(header(request, "authorization") == format!("Bearer {KEY}"), "wrong key")?;
    only_keys(
        body,
        &["model", "stream", "stream_options", "max_tokens", "temperature", "tools", "messages"],
    )?;
    require(
        body["stream"] == true && body["tools"] != json!([]),
        "not streamed, or an empty list of tools",
    )?;
    let mut seen = Seen {
        tools: tool_names(list(&body["tools"]).iter().map(|tool| &tool["function"]), "parameters")?,
        ..Seen::default()
    };
    let is_twice = |pair: &[Value]| pair.iter().all(|message| message["role"] == "user");
    require(!list(&body["messages"]).windows(2).any(is_twice), "roles must alternate")?;
    let mut open = Vec::new();
    for message in list(&body["messages"]) {
        require(
            message["role"] == "tool" || open.is_empty(),
            "tool_calls must be followed by a tool message for each id",
        )?;
        match text(&message["role"]).as_str() {
            "system" => seen.instructions = texts(&message["content"]),
            "user" => seen.user(texts(&message["content"])),
            "assistant" => {
                require(message["tool_calls"] != json!([]), "an empty list of tool_calls")?;
                require(
                    message["content"].is_string() || message["tool_calls"].is_array(),
                    "an empty assistant message",
                )?;
                for call in list(&message["tool_calls"]) {
                    require(
                        is_name(&text(&call["id"]), 40)
                            && is_json_object(&call["function"]["arguments"]),
                        "invalid tool call",
                    )?;
                    open.push(call["id"].clone());
                }
            }
            _ => {
                open.remove(
                    open.iter()
                        .position(|id| *id == message["tool_call_id"])
                        .ok_or("a tool message with no call")?,
                );
                seen.results.push(text(&message["content"]));
            }
        }
    }
    require(open.is_empty(), "tool_calls must be followed by a tool message for each id")
        .map(|()| seen)
}

pub(super) fn write(seen: &Seen, turn: &Turn) -> [Vec<Value>; 2] {
    let delta = |delta: Value| json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] });
    let mut first = vec![
        delta(json!({ "role": "assistant", "content": null, "reasoning_content": "Hm." })),
        delta(json!({ "content": turn.halves[0] })),
    ];
    let mut second = vec![delta(json!({ "content": turn.halves[1] }))];
    for (index, (name, arguments)) in turn.calls.iter().enumerate() {
        let (id, (head, tail)) = (crate::support::unique(), arguments.split_at(1));
        first.push(delta(json!({ "tool_calls": [{ "index": index, "id": id, "type": "function", "function": { "name": name, "arguments": head } }] })));
        second.push(delta(
            json!({ "tool_calls": [{ "index": index, "function": { "arguments": tail } }] }),
        ));
    }
    // `stop` comes with calls too, on some servers.
    second.push(json!({ "choices": [{ "index": 0, "delta": {}, "finish_reason": "stop" }] }));
    if seen.body["stream_options"]["include_usage"] == true {
        let usage = json!({ "prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": { "cached_tokens": 400 } });
        second.push(json!({ "choices": [], "usage": usage }));
    }
    second.push("[DONE]".into());
    [first, second]
}
