//! The JSON Schema of an action's input or output.

use std::sync::Arc;

use dispatchd_domain::abridge;
use jsonschema::Validator;
use serde_json::{Map, Value};

use crate::{
    document::{Document, pointer},
    problem::{Flaw, flaw, unknown},
};

const MAX_VIOLATIONS: usize = 8;

const KEYWORDS: &str = "type enum const default title description examples format deprecated readOnly writeOnly \
    minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern contentEncoding \
    contentMediaType contentSchema items prefixItems additionalItems unevaluatedItems minItems maxItems uniqueItems \
    contains minContains maxContains properties required additionalProperties unevaluatedProperties \
    patternProperties propertyNames minProperties maxProperties dependencies dependentRequired dependentSchemas \
    allOf anyOf oneOf not if then else definitions";

#[derive(Debug)]
pub struct Schema {
    json: Arc<Value>,
    validator: Validator,
    /// Another server fills in its own defaults, which need not fit their fields.
    is_foreign: bool,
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

    pub(crate) fn of_value(value: &Value) -> Self {
        match value {
            Value::Null | Value::String(_) => Self::Text,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_i64() => Self::Integer,
            Value::Number(_) => Self::Number,
            Value::Array(_) | Value::Object(_) => Self::Json,
        }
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
    /// `place` is where the schema stands in `document`.
    pub(crate) fn compile(json: Value, document: &mut Document<'_>, place: &str) -> Option<Self> {
        let validator =
            jsonschema::options().should_validate_formats(true).build(&json).map_err(|error| {
                let message =
                    format!("not a valid JSON Schema at `{}`: {error}", error.instance_path());
                flaw(message, "Correct it. A `$ref` may only point inside the same schema.")
            });
        let schema = Self {
            validator: document.check(place, validator)?,
            json: json.into(),
            is_foreign: false,
        };

        // The short form has no `properties` key in the file.
        let fields =
            if place == "/input" { place.to_owned() } else { pointer(place, "properties") };
        warn_of_unknown_keywords(&schema.json, document, place, &fields);
        let defaults: Value = schema
            .fields()
            .filter_map(|(name, field)| Some((name, field.get("default")?.clone())))
            .collect();
        for error in schema
            .validator
            .iter_errors(&defaults)
            .filter(|error| !error.instance_path().is_empty())
        {
            let misfit = flaw(
                format!("the default does not fit its field: {error}"),
                "Change the default, or the field's type.",
            );
            document.error(&format!("{fields}{}", error.instance_path()), misfit);
        }
        Some(schema)
    }

    /// One that another server has given. Unless that is `trusted` it is only shown, since checking against it could take any time.
    pub(crate) fn foreign(json: Value, is_trusted: bool) -> Result<Self, String> {
        let any_object = serde_json::json!({ "type": "object" });
        if json["type"] != "object" {
            return Err("it is not that of an object".to_owned());
        }
        let validator = jsonschema::validator_for(if is_trusted { &json } else { &any_object });
        Ok(Self {
            validator: validator.map_err(|error| abridge(&error.to_string(), 200))?,
            json: json.into(),
            is_foreign: true,
        })
    }

    pub fn json(&self) -> &Arc<Value> {
        &self.json
    }

    pub fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.json["properties"].as_object().into_iter().flatten()
    }

    pub(crate) fn require_field(&self, name: &str) -> Result<(), Flaw> {
        let names = || self.fields().map(|(field, _)| field.as_str());
        if names().any(|field| field == name) {
            Ok(())
        } else {
            Err(unknown("input field", name, names()))
        }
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
            if let Some(default) = field.get("default").filter(|_| !self.is_foreign) {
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

/// JSON Schema ignores a keyword that it does not know, so a misspelt rule would silently hold nothing.
fn warn_of_unknown_keywords(
    schema: &Value,
    document: &mut Document<'_>,
    place: &str,
    fields: &str,
) {
    let is_known = |key: &str| {
        key.starts_with('$')
            || key.starts_with("x-")
            || KEYWORDS.split(' ').any(|known| known == key)
    };
    for (key, _) in schema.as_object().into_iter().flatten().filter(|(key, _)| !is_known(key)) {
        document
            .warn(&pointer(place, key), unknown("JSON Schema keyword", key, KEYWORDS.split(' ')));
    }
    let properties = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, field)| (pointer(fields, name), field));
    for (place, inner) in
        properties.chain(schema.get("items").map(|items| (pointer(place, "items"), items)))
    {
        warn_of_unknown_keywords(inner, document, &place, &pointer(&place, "properties"));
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
