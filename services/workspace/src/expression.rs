//! CEL, over JSON.

use std::{collections::HashMap, sync::Arc};

use cel::{Context, Program};
use dispatchd_domain::abridge;
use serde_json::Value;

use crate::problem::{Flaw, flaw, unknown};

const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional",
    "string",
    "type",
    "uint",
];

#[derive(Debug)]
pub struct Expression(Program);

impl Expression {
    /// `variables` are those that it will be given. A misspelt one would fail only after the action has run.
    pub(crate) fn compile(source: &str, variables: &[&str]) -> Result<Self, Flaw> {
        let program = Program::compile(source).map_err(|errors| {
            let cause =
                errors.errors.first().map(|error| abridge(&error.msg, 120)).unwrap_or_default();
            flaw(
                format!("not a CEL expression: {cause}"),
                format!(
                    "Write one like {0}.items.map(item, item.name), or {0}.cents == 5000.",
                    variables.first().unwrap_or(&"x")
                ),
            )
        })?;
        // The library lists types, and the names that macros bind as in `.map(item, …)`, among the variables.
        let compact: String = source.split_whitespace().collect();
        let is_bound = |name: &str| {
            ["(", ","].iter().any(|before| compact.contains(&format!("{before}{name},")))
        };
        let references = program.references();
        let stranger = references
            .variables()
            .into_iter()
            .filter(|name| !variables.contains(name) && !TYPES.contains(name) && !is_bound(name))
            .min();
        let stranger =
            stranger.map(|name| unknown("CEL variable", name, variables.iter().copied()));
        stranger.map_or(Ok(Self(program)), Err)
    }

    pub fn evaluate(&self, variables: &[(&str, &Value)]) -> Result<Value, String> {
        let mut context = Context::default();
        for (name, value) in variables {
            context.add_variable_from_value(*name, from_json(value));
        }
        let value = self.0.execute(&context).map_err(|error| abridge(&error.to_string(), 300))?;
        let mut json = value.json().map_err(|error| error.to_string())?;
        // CEL's maps have no order, and a result that differs from run to run would spoil prompt caches.
        json.sort_all_objects();
        Ok(json)
    }
}

/// The library's own conversion makes whole numbers unsigned, and then `n + 1` is a type error.
fn from_json(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => whole.into(),
            (None, Some(huge)) => huge.into(),
            (None, None) => number.as_f64().map_or(cel::Value::Null, Into::into),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(from_json).collect())),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), from_json(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}
