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
        &[
            "model",
            "stream",
            "store",
            "prompt_cache_key",
            "instructions",
            "max_output_tokens",
            "temperature",
            "tools",
            "input",
        ],
    )?;
    require(body["stream"] == true && body["store"] == false, "the response would be stored")?;
    require(
        list(&body["tools"]).iter().all(|tool| tool["strict"] == false),
        "the schema is not valid in strict mode",
    )?;
    let mut seen = Seen {
        instructions: text(&body["instructions"]),
        tools: tool_names(list(&body["tools"]).iter(), "parameters")?,
        ..Seen::default()
    };
    let (mut open, mut reasoned) = (Vec::new(), false);
    for item in list(&body["input"]) {
        match text(&item["type"]).as_str() {
            "reasoning" => {
                require(
                    item["encrypted_content"] == "whole",
                    "the encrypted content could not be verified",
                )?;
                reasoned = true;
            }
            "function_call" => {
                require(
                    item["id"].is_null() || reasoned,
                    "a function_call was provided without its required reasoning item",
                )?;
                require(
                    is_name(&text(&item["call_id"]), 64) && is_json_object(&item["arguments"]),
                    "invalid function_call",
                )?;
                open.push(item["call_id"].clone());
            }
            "function_call_output" => {
                open.remove(
                    open.iter()
                        .position(|id| *id == item["call_id"])
                        .ok_or("No tool call found for function call output")?,
                );
                seen.results.push(text(&item["output"]));
                reasoned = false;
            }
            _ if item["role"] == "user" => {
                require(
                    list(&item["content"])
                        .iter()
                        .all(|part| text(&part["type"]).starts_with("input_")),
                    "invalid part",
                )?;
                seen.user(texts(&item["content"]));
                reasoned = false;
            }
            _ => {}
        }
    }
    require(open.is_empty(), "No tool output found for function call").map(|()| seen)
}

pub(super) fn write(_: &Seen, turn: &Turn) -> [Vec<Value>; 2] {
    let item = |stage: &str, item: Value| json!({ "type": format!("response.output_item.{stage}"), "item": item });
    let delta = |text: &str| json!({ "type": "response.output_text.delta", "delta": text });
    let reasoning = |content: &str| json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": content });
    let first = vec![
        json!({ "type": "response.created" }),
        item("added", reasoning("part")),
        item("done", reasoning("whole")),
        delta(&turn.halves[0]),
    ];
    let mut second = vec![delta(&turn.halves[1])];
    if turn.calls.is_empty() {
        let content = json!([{ "type": "output_text", "text": turn.halves.concat() }]);
        second.push(item("done", json!({ "type": "message", "id": "msg_1", "role": "assistant", "phase": "final_answer", "content": content })));
    }
    second.extend(turn.calls.iter().map(|(name, arguments)| {
        let id = crate::support::unique();
        item("done", json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": format!("call_{id}"), "name": name, "arguments": arguments }))
    }));
    let usage = json!({ "input_tokens": 1000, "output_tokens": 100, "input_tokens_details": { "cached_tokens": 400 } });
    second.push(json!({ "type": "response.completed", "response": { "status": "completed", "error": null, "usage": usage } }));
    [first, second]
}
