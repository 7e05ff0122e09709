//! The JSON Schema of an action's input or output.

use dispatchd_domain::abridge;
use jsonschema::Validator;
use serde_json::{Map, Value};

use crate::problem::{Flaw, flaw};

const MAX_VIOLATIONS: usize = 8;

#[derive(Debug)]
pub struct Schema {
    json: Value,
    validator: Validator,
}

/// What a field holds, as far as a query string or an SQL parameter cares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Integer,
    Number,
    Boolean,
    Json,
}

impl Kind {
    /// The kind of the field `name` in an object's schema.
    pub fn of_field(schema: &Value, name: &str) -> Self {
        Self::of(&schema["properties"][name])
    }

    fn of(field: &Value) -> Self {
        let types =
            field["type"].as_array().map_or(std::slice::from_ref(&field["type"]), Vec::as_slice);
        match types.iter().filter_map(Value::as_str).find(|name| *name != "null") {
            Some("integer") => Self::Integer,
            Some("number") => Self::Number,
            Some("boolean") => Self::Boolean,
            Some("object" | "array") => Self::Json,
            _ => Self::Text,
        }
    }

    /// Text from a command line or a query, as this kind. What does not parse stays text, for
    /// the schema to refuse by name.
    pub fn read(self, text: &str) -> Value {
        let parsed = match self {
            Self::Text => None,
            Self::Integer => text.trim().parse::<i64>().ok().map(Value::from),
            Self::Boolean => text.trim().to_lowercase().parse().ok().map(Value::Bool),
            Self::Number | Self::Json => serde_json::from_str(text).ok(),
        };
        parsed.unwrap_or_else(|| text.into())
    }
}

impl Schema {
    pub(crate) fn compile(json: Value) -> Result<Self, Flaw> {
        match jsonschema::validator_for(&json) {
            Ok(validator) => Ok(Self { json, validator }),
            Err(error) => Err(flaw(
                format!("not a valid JSON Schema at `{}`: {error}", error.instance_path()),
                "Correct it. A `$ref` may only point inside the same schema.",
            )),
        }
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    pub fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.json["properties"].as_object().into_iter().flatten()
    }

    pub fn requires(&self, field: &str) -> bool {
        self.json["required"]
            .as_array()
            .is_some_and(|required| required.iter().any(|name| name == field))
    }

    /// Fills in defaults. Models often send `null` for a field that they mean to leave out.
    pub fn complete(&self, input: &mut Map<String, Value>) {
        for (name, field) in self.fields() {
            let nullable = field["type"]
                .as_array()
                .is_some_and(|types| types.iter().any(|name| name == "null"));
            if input.get(name).is_some_and(Value::is_null) && !nullable && !self.requires(name) {
                input.shift_remove(name);
            }
            if let Some(default) = field.get("default") {
                input.entry(name).or_insert_with(|| default.clone());
            }
        }
    }

    /// What is wrong with `value`, field by field.
    pub fn violations(&self, value: &Value) -> Option<String> {
        let describe = |error: jsonschema::ValidationError<'_>| {
            let field = error.instance_path().as_str().trim_start_matches('/').replace('/', ".");
            let subject =
                if field.is_empty() { "the value".to_owned() } else { format!("`{field}`") };
            abridge(&error.masked_with(subject).to_string(), 300)
        };
        let violations: Vec<_> =
            self.validator.iter_errors(value).take(MAX_VIOLATIONS).map(describe).collect();
        (!violations.is_empty()).then(|| violations.join("; "))
    }
}

/// An input from the `name=value` pairs of a query or a command line, typed by its schema.
/// A list is given as JSON, or by repeating its name.
pub fn fields_from_text(
    schema: &Value,
    pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Map<String, Value> {
    let mut fields = Map::new();
    for (name, text) in pairs {
        let (name, text) = (name.as_ref(), text.as_ref());
        let field = &schema["properties"][name];
        let value = Kind::of(field).read(text);
        if field["type"] != "array" || value.is_array() {
            fields.insert(name.to_owned(), value);
        } else if let Value::Array(items) =
            fields.entry(name).or_insert_with(|| Value::Array(Vec::new()))
        {
            items.push(Kind::of(&field["items"]).read(text));
        }
    }
    fields
}
