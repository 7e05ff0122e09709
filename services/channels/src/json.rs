//! The platforms' JSON, in which any field may be missing.

use serde_json::Value;

pub(crate) fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// Neither platform takes `null` for an argument that is left out.
pub(crate) fn given(mut arguments: Value) -> Value {
    arguments
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    arguments
}

/// The arguments as a form's fields, in which all but a string is JSON.
pub(crate) fn form_fields(arguments: &Value) -> impl Iterator<Item = (String, String)> {
    let fields = arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    fields.map(|(name, value)| {
        (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    })
}
