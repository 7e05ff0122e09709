//! How deep JSON from outside may be, if it is to be stored.

use serde_json::Value;

/// serde_json writes any depth but reads only 128 levels, and our own entries add a few.
pub const MAX_NESTING: usize = 64;

pub fn nests_too_deep(value: &Value) -> bool {
    exceeds(value, MAX_NESTING)
}

fn exceeds(value: &Value, levels: usize) -> bool {
    let inside = |inner| exceeds(inner, levels - 1);
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(inside),
        Value::Object(fields) => levels == 0 || fields.values().any(inside),
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => false,
    }
}
