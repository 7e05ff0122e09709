use actix_web::HttpRequest;
use serde_json::{Value, json};

use super::{KEY, Seen, Turn, header, list, only_keys, require, text, texts, tool_names};

pub(super) fn read(request: &HttpRequest, body: &Value) -> Result<Seen, String> {
    require(
        header(request, "x-goog-api-key") == KEY && request.query_string() == "alt=sse",
        "wrong key, or not SSE",
    )?;
    only_keys(body, &["systemInstruction", "generationConfig", "tools", "contents"])?;
    let tools =
        tool_names(list(&body["tools"][0]["functionDeclarations"]).iter(), "parametersJsonSchema")?;
    let mut seen =
        Seen { instructions: texts(&body["systemInstruction"]["parts"]), tools, ..Seen::default() };
    let mut open: Vec<&Value> = Vec::new();
    for (place, content) in list(&body["contents"]).iter().enumerate() {
        require(
            content["role"] == ["user", "model"][place % 2] && !list(&content["parts"]).is_empty(),
            "roles must alternate, with parts",
        )?;
        let parts = list(&content["parts"]);
        let responses: Vec<_> =
            parts.iter().filter_map(|part| part.get("functionResponse")).collect();
        let answers = |(response, call): (&&Value, &&Value)| {
            response["name"] == call["name"] && response["response"].is_object()
        };
        require(
            responses.len() == open.len() && responses.iter().zip(&open).all(answers),
            "function responses must match the calls, in order",
        )?;
        seen.results.extend(responses.iter().map(|response| {
            text(&response["response"]["output"]) + &text(&response["response"]["error"])
        }));
        if content["role"] == "user" && parts.iter().any(|part| part["text"].is_string()) {
            seen.user(texts(&content["parts"]));
        }

        open = parts.iter().filter_map(|part| part.get("functionCall")).collect();
        require(open.iter().all(|call| call["args"].is_object()), "args must be an object")?;
        if let Some(first) = parts.iter().find(|part| part["functionCall"].is_object()) {
            let signed = first["thoughtSignature"] == "c2lnbmVk"
                || first["thoughtSignature"] == "skip_thought_signature_validator";
            require(signed, "Function call is missing a thought_signature in functionCall parts.")?;
        }
    }
    require(open.is_empty(), "a function call has no response").map(|()| seen)
}

pub(super) fn write(_: &Seen, turn: &Turn) -> [Vec<Value>; 2] {
    let chunk = |parts: Value| json!({ "candidates": [{ "content": { "role": "model", "parts": parts } }] });
    let first = vec![
        chunk(json!([{ "text": "Hm.", "thought": true }])),
        chunk(json!([{ "text": turn.halves[0] }])),
    ];
    let calls = turn.calls.iter().enumerate().map(|(index, (name, arguments))| {
        let mut part = json!({ "functionCall": { "name": name, "args": serde_json::from_str::<Value>(arguments).unwrap() } });
        if index == 0 {
            part["thoughtSignature"] = "c2lnbmVk".into();
        }
        part
    });
    let mut last = chunk([json!({ "text": turn.halves[1] })].into_iter().chain(calls).collect());
    last["candidates"][0]["finishReason"] = "STOP".into();
    last["usageMetadata"] = json!({ "promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 70, "thoughtsTokenCount": 30 });
    [first, vec![last]]
}
