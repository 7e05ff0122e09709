//! Checks each `${…}` in a runner, and learns which values are credentials.

use dispatchd_domain::{Redactor, SecretNeed};
use serde_json::Value;

use crate::{
    Env, JsonTemplate, Schema, Template,
    document::Document,
    env::{credential_in_file, names_credential},
    problem::{Flaw, unknown},
    template::secret_in,
};

pub(super) struct Substitution<'a> {
    pub(super) document: Document<'a>,
    pub(super) env: &'a Env,
    /// `None` if the input is broken, which has been reported.
    pub(super) input: Option<&'a Schema>,
    pub(super) redactor: Redactor,
    pub(super) secrets: SecretNeed,
}

impl Substitution<'_> {
    /// A variable's value is a credential if its own name, or the key that it is given to, says so.
    pub(super) fn template(&mut self, place: &str, text: &str) -> Option<Template> {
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

    /// A header or a variable, where a credential may be written out in full.
    pub(super) fn setting(&mut self, place: &str, name: &str, text: &str) -> Option<Template> {
        if names_credential(name) && !text.contains("${") {
            self.document.warn(place, credential_in_file());
            self.redactor.add_if_telling(text.rsplit(' ').next().unwrap_or(text));
        }
        self.template(place, text)
    }

    pub(super) fn json(&mut self, place: &str, value: &Value) -> JsonTemplate {
        JsonTemplate::build(value, place, &mut |place, text| {
            self.template(place, text).unwrap_or_default()
        })
    }

    pub(super) fn field(&self, name: &str) -> Result<(), Flaw> {
        match self.input {
            Some(input) if input.fields().all(|(field, _)| field != name) => {
                Err(unknown("input field", name, input.fields().map(|(field, _)| field.as_str())))
            }
            _ => Ok(()),
        }
    }

    fn known(&self, path: &[String]) -> Result<(), Flaw> {
        const FIXED: [&str; 4] = ["input", "user.email", "user.org", "call.id"];
        match path {
            [scope, field, ..] if scope == "input" => self.field(field),
            _ if FIXED.contains(&path.join(".").as_str()) => Ok(()),
            _ => Err(unknown(
                "variable",
                &path.join("."),
                FIXED.into_iter().chain(["input.FIELD", "env.NAME", "keys.NAME"]),
            )),
        }
    }
}
