//! The headers that repeat a message's fields, for gateways that do not read bodies.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_net::HeaderName;
use serde_json::Value;

use super::line::MODERN;

const MARK: &str = "x-mcp-header";

/// `schema` is that of a tool's input, if the message calls one.
pub fn mirrored_headers(version: &str, message: &Value, schema: &Value) -> Vec<(String, String)> {
    let mut headers = Vec::from_iter(
        (!version.is_empty()).then(|| ("mcp-protocol-version".to_owned(), version.to_owned())),
    );
    if let Some(method) = message["method"].as_str().filter(|_| version >= MODERN) {
        let params = &message["params"];
        let name = ["name", "uri", "taskId"].into_iter().find_map(|key| params[key].as_str());
        headers.push(("mcp-method".to_owned(), method.to_owned()));
        headers.extend(name.map(|name| ("mcp-name".to_owned(), encoded(name))));
        for (field, value) in
            marked(schema, &params["arguments"]).into_iter().filter(|(_, value)| !value.is_null())
        {
            let text = dispatchd_workspace::Template::text_of(value);
            headers.push((
                format!("mcp-param-{}", field[MARK].as_str().unwrap_or_default()),
                encoded(&text),
            ));
        }
    }
    headers
}

/// A tool whose marks are not sound must be left out.
pub(super) fn are_sound(schema: &Value) -> bool {
    let mut names = BTreeSet::new();
    marked(schema, &Value::Null).into_iter().all(|(field, _)| {
        let name = field[MARK].as_str().and_then(|name| HeaderName::try_from(name).ok());
        matches!(field["type"].as_str(), Some("string" | "integer" | "boolean"))
            && name.is_some_and(|name| names.insert(name.to_string()))
    })
}

/// Each field that is to be a header, with its value.
fn marked<'a>(schema: &'a Value, input: &'a Value) -> Vec<(&'a Value, &'a Value)> {
    let within = |(name, field): (&'a String, &'a Value)| {
        field
            .get(MARK)
            .map(|_| (field, &input[name]))
            .into_iter()
            .chain(marked(field, &input[name]))
    };
    schema["properties"].as_object().into_iter().flatten().flat_map(within).collect()
}

fn encoded(text: &str) -> String {
    let is_plain = text.trim() == text
        && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && !text.starts_with("=?base64?");
    if is_plain { text.to_owned() } else { format!("=?base64?{}?=", STANDARD.encode(text)) }
}
