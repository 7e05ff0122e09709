//! A tool's result as an action's.

use dispatchd_domain::{Result, abridge};
use serde_json::Value;

use super::failed;
use crate::QUOTE_BYTES;

/// Its structure if it has one, and otherwise its text.
pub(super) fn output(result: &Value) -> Result<Value> {
    let text =
        || Vec::from_iter(result["content"].as_array().into_iter().flatten().map(spell)).join("\n");
    match &result["structuredContent"] {
        _ if result["isError"] == true => Err(failed(abridge(&text(), QUOTE_BYTES))),
        Value::Null => Ok(text().into()),
        structured => Ok(structured.clone()),
    }
}

/// What is not text is only named.
fn spell(block: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match (block["type"].as_str().unwrap_or_default(), &block["resource"]) {
        ("text", _) => text(&block["text"]),
        ("resource", resource) if resource["text"].is_string() => text(&resource["text"]),
        ("resource", resource) => format!("[A file: {}]", text(&resource["uri"])),
        ("resource_link", _) => {
            format!("[A link: {} {}]", text(&block["name"]), text(&block["uri"]))
        }
        (kind, _) => format!("[Not shown: {kind} {}]", text(&block["mimeType"])),
    }
}
