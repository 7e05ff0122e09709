//! An action's `input`, from its short form to a JSON Schema.

use serde_json::{Map, Value, json};

use crate::{
    Schema,
    document::{Document, pointer},
    problem::{Flaw, flaw, unknown},
};

const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "object", "array"];

pub(super) fn resolve(
    document: &mut Document<'_>,
    fields: Option<Map<String, Value>>,
    whole: Option<Map<String, Value>>,
) -> Option<Schema> {
    let Some(mut whole) = whole else {
        let schema = from_fields(document, fields.unwrap_or_default());
        return Schema::compile(schema, document, "/input");
    };
    if fields.is_some() {
        document.error(
            "/inputSchema",
            flaw("`input` is given too", "Keep one of `input` and `inputSchema`."),
        );
    }
    if *whole.entry("type").or_insert_with(|| "object".into()) != "object" {
        document.error(
            "/inputSchema/type",
            flaw("an action's input must be an object", "Write `type: object`, with `properties`."),
        );
    }
    whole.entry("properties").or_insert_with(|| json!({}));
    Schema::compile(whole.into(), document, "/inputSchema")
}

fn from_fields(document: &mut Document<'_>, fields: Map<String, Value>) -> Value {
    let (mut properties, mut required) = (Map::new(), Vec::new());
    for (name, given) in fields {
        // A broken field stays known, so that its uses are not reported too.
        let (schema, optional) =
            document.check(&pointer("/input", &name), field(given)).unwrap_or((json!({}), true));
        if !optional {
            required.push(name.clone());
        }
        properties.insert(name, schema);
    }
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// A field's schema, and whether the field may be left out.
fn field(given: Value) -> Result<(Value, bool), Flaw> {
    let mut schema = match given {
        Value::String(_) => Map::from_iter([("type".to_owned(), given)]),
        Value::Object(schema) => schema,
        _ => {
            return Err(flaw(
                "a field needs a type",
                "Write a type such as `string` or `integer?`, or a JSON Schema.",
            ));
        }
    };
    let mut optional = schema.contains_key("default");
    if let Some(Value::String(short)) = schema.get("type").cloned() {
        let name = short.trim().trim_end_matches('?');
        optional |= name != short.trim();
        let (item, is_list) = name.strip_suffix("[]").map_or((name, false), |item| (item, true));
        let item = TYPES
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(item))
            .ok_or_else(|| unknown("type", item, TYPES))?;
        schema.insert("type".to_owned(), if is_list { "array" } else { item }.into());
        // OpenAI refuses an array schema with no `items`.
        if is_list || item == "array" {
            schema
                .entry("items")
                .or_insert_with(|| if is_list { json!({ "type": item }) } else { json!({}) });
        }
    }
    Ok((schema.into(), optional))
}
