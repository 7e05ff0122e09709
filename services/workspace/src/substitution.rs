//! Checks each `${…}` in a runner or a connection, and learns which values are credentials.

use std::collections::BTreeMap;

use dispatchd_domain::{Redactor, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Env, JsonTemplate, Schema, Template,
    document::{Document, pointer},
    env::{credential_in_file, names_credential},
    problem::{Flaw, flaw, unknown},
    template::secret_in,
};

/// The variables of a place that knows only who is asking.
pub(crate) const PERSON: [&str; 2] = ["user.email", "user.org"];

pub(crate) struct Substitution<'a> {
    pub(crate) document: Document<'a>,
    pub(crate) env: &'a Env,
    /// The variables that there are, besides those of `env` and `keys`.
    pub(crate) variables: &'static [&'static str],
    /// `None` if there is none, or if it is broken, which has been reported.
    pub(crate) input: Option<&'a Schema>,
    pub(crate) redactor: Redactor,
    pub(crate) secrets: SecretNeed,
}

/// Text, or a number or flag that was typed without quotes.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Word {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl From<Word> for String {
    fn from(word: Word) -> Self {
        match word {
            Word::Text(text) => text,
            Word::Number(number) => number.to_string(),
            Word::Flag(flag) => flag.to_string(),
        }
    }
}

impl<'a> Substitution<'a> {
    pub(crate) fn new(
        document: Document<'a>,
        env: &'a Env,
        variables: &'static [&'static str],
        input: Option<&'a Schema>,
    ) -> Self {
        let (redactor, secrets) = Default::default();
        Self { document, env, variables, input, redactor, secrets }
    }

    pub(crate) fn headers(
        &mut self,
        place: &str,
        given: Option<BTreeMap<String, Word>>,
    ) -> Vec<(String, Template)> {
        let header = |(name, value): (String, Word)| {
            let place = pointer(place, &name);
            if name.is_empty()
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            {
                let odd =
                    flaw(format!("`{name}` is not a header's name"), "Use letters, digits and -.");
                self.document.error(&place, odd);
            }
            self.setting(&place, &name, &String::from(value)).map(|value| (name, value))
        };
        given.into_iter().flatten().filter_map(header).collect()
    }

    /// A variable's value is a credential if its own name, or the key that it is given to, says so.
    pub(crate) fn template(&mut self, place: &str, text: &str) -> Option<Template> {
        let secret_place = place.rsplit('/').next().is_some_and(names_credential);
        let parsed = Template::parse_with_env(text, self.env, |name, value| {
            if secret_place || names_credential(name) {
                self.redactor.add_if_telling(value);
            }
        });
        let template = self.document.check(place, parsed)?;
        for path in template.variables() {
            match secret_in(path) {
                Some(name) => drop(self.secrets.names.insert(name)),
                None => drop(self.document.check(place, self.known(path))),
            }
        }
        Some(template)
    }

    /// Text that is settled when the file is read, and so may hold only `${env.NAME}`.
    pub(crate) fn fixed(&mut self, place: &str, text: &str) -> Option<String> {
        let fixed = Template::parse_with_env(text, self.env, |_, _| {}).and_then(|template| {
            template
                .render(&Value::Null)
                .ok_or_else(|| flaw("only ${env.NAME} can be put in here", "Write it out."))
        });
        self.document.check(place, fixed)
    }

    /// A header or a variable, where a credential may be written out in full.
    pub(crate) fn setting(&mut self, place: &str, name: &str, text: &str) -> Option<Template> {
        if names_credential(name) && !text.contains("${") {
            self.document.warn(place, credential_in_file());
            self.redactor.add_if_telling(text.rsplit(' ').next().unwrap_or(text));
        }
        self.template(place, text)
    }

    pub(crate) fn json(&mut self, place: &str, value: &Value) -> JsonTemplate {
        JsonTemplate::build(value, place, &mut |place, text| {
            self.template(place, text).unwrap_or_default()
        })
    }

    pub(crate) fn field(&self, name: &str) -> Result<(), Flaw> {
        self.input.map_or(Ok(()), |input| input.require_field(name))
    }

    fn known(&self, path: &[String]) -> Result<(), Flaw> {
        let name = path.join(".");
        match path {
            [scope, field, ..] if scope == "input" && self.variables.contains(&"input") => {
                self.field(field)
            }
            _ if self.variables.contains(&name.as_str()) => Ok(()),
            _ => {
                let known = self.variables.iter().copied().chain(["env.NAME", "keys.NAME"]);
                Err(unknown("variable", &name, known))
            }
        }
    }
}
