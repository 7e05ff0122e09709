//! The JSON Schema of each kind of file. Editors and `check` use the same ones.

use std::sync::OnceLock;

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::Value;

use crate::{
    action::ActionFile,
    app::FrontMatter,
    config::ConfigFile,
    connection::ConnectionFile,
    document::pointer,
    eval::EvalFile,
    job::JobFile,
    problem::{Flaw, flaw, unknown},
    profile::ProfileFile,
    script::ScriptFile,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Config,
    App,
    Action,
    Profile,
    Script,
    Connection,
    Job,
    Eval,
}

impl FileKind {
    pub const ALL: [Self; 8] = [
        Self::Config,
        Self::App,
        Self::Action,
        Self::Profile,
        Self::Script,
        Self::Connection,
        Self::Job,
        Self::Eval,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Config => "dispatchd",
            Self::App => "app",
            Self::Action => "action",
            Self::Profile => "agent",
            Self::Script => "scripted",
            Self::Connection => "connection",
            Self::Job => "job",
            Self::Eval => "eval",
        }
    }

    pub fn schema(self) -> Value {
        fn of<T: JsonSchema>() -> Value {
            // Draft 7 is the newest that YAML editors agree on.
            let settings =
                SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
            settings.into_generator().into_root_schema_for::<T>().to_value()
        }
        match self {
            Self::Config => of::<ConfigFile>(),
            Self::App => of::<FrontMatter>(),
            Self::Action => of::<ActionFile>(),
            Self::Profile => of::<ProfileFile>(),
            Self::Script => of::<ScriptFile>(),
            Self::Connection => of::<ConnectionFile>(),
            Self::Job => of::<JobFile>(),
            Self::Eval => of::<EvalFile>(),
        }
    }

    /// Every way in which `value` breaks the schema, each with its place.
    pub(crate) fn misfits(self, value: &Value) -> Vec<(String, Flaw)> {
        static COMPILED: [OnceLock<(Value, Result<Validator, String>)>; FileKind::ALL.len()] =
            [const { OnceLock::new() }; FileKind::ALL.len()];
        let (schema, validator) = COMPILED[self as usize].get_or_init(|| {
            let schema = self.schema();
            let validator = jsonschema::validator_for(&schema).map_err(|error| error.to_string());
            (schema, validator)
        });
        match validator {
            Ok(validator) => {
                validator.iter_errors(value).flat_map(|error| explain(schema, &error)).collect()
            }
            Err(error) => vec![(
                String::new(),
                flaw(error, "This is a fault in dispatchd. Please report it."),
            )],
        }
    }
}

fn explain(schema: &Value, error: &ValidationError<'_>) -> Vec<(String, Flaw)> {
    let place = error.instance_path().to_string();
    let here = subschema(schema, &place);
    let hint = |schema: &Value| schema["description"].as_str().map(|text| text.replace('\n', " "));
    let key = place.trim_start_matches('/').replace('/', ".");
    match error.kind() {
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            let known = || {
                here["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str())
            };
            unexpected
                .iter()
                .map(|key| (pointer(&place, key), unknown("key", key, known())))
                .collect()
        }
        ValidationErrorKind::Required { property } => {
            let name = property.as_str().unwrap_or_default();
            let remedy = format!("Add it. {}", hint(&here["properties"][name]).unwrap_or_default());
            vec![(
                pointer(&place, name),
                flaw(format!("the key `{name}` is missing"), remedy.trim_end()),
            )]
        }
        ValidationErrorKind::Enum { options } => {
            let options = options.as_array().into_iter().flatten().filter_map(Value::as_str);
            let given = error
                .instance()
                .as_str()
                .map_or_else(|| error.instance().to_string(), str::to_owned);
            vec![(place, unknown(&key, &given, options))]
        }
        _ if place.is_empty() => vec![(
            place,
            flaw("the file is not a map of keys", "Write it as lines of `key: value`."),
        )],
        kind => {
            let remedy = hint(here).or_else(|| hint(subschema(schema, place.rsplit_once('/')?.0)));
            // The value is left out, since it may be a credential.
            let message = match kind {
                ValidationErrorKind::AnyOf { .. } => format!("`{key}` has the wrong form"),
                _ => error
                    .masked_with(format!("`{key}`"))
                    .to_string()
                    .replace("types \"null\", ", "type "),
            };
            vec![(
                place,
                flaw(
                    message,
                    remedy.unwrap_or_else(|| "See the reference for this key.".to_owned()),
                ),
            )]
        }
    }
}

fn subschema<'a>(schema: &'a Value, place: &str) -> &'a Value {
    place.split('/').skip(1).fold(schema, |schema, key| {
        let named = schema["properties"].get(key);
        named.or_else(|| schema.get("items")).unwrap_or(&schema["additionalProperties"])
    })
}
