//! `dispatchd.yaml`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Env, FileKind, JsonTemplate, Limits, Loader, ModelChoice, People, Template,
    access::emails,
    app::check_name,
    document::{Document, pointer},
    env::credential_in_file,
    files::{Listing, YAML},
    limits::LimitsFile,
    model::{Declared, ModelFile},
    problem::flaw,
};

/// A dispatchd workspace's models, people and limits.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(title = "dispatchd.yaml", deny_unknown_fields, extend("required" = ["models"]))]
pub(crate) struct ConfigFile {
    /// The workspace's name, as it appears in NATS subjects. Read at start.
    name: Option<String>,
    /// Models by name. Apps use the one named `default` unless they name another.
    models: BTreeMap<String, ModelFile>,
    /// A list of emails. Admins may use every app and action.
    admins: Option<Vec<String>>,
    /// Lists of emails by name, for `allow: [group:NAME]`.
    groups: Option<BTreeMap<String, Vec<String>>>,
    /// Sizes and counts past which a request is refused.
    limits: Option<LimitsFile>,
}

pub(crate) struct Config {
    pub(crate) name: String,
    /// `None` for one that is declared but broken.
    pub(crate) models: BTreeMap<String, Option<Declared>>,
    pub(crate) people: People,
    pub(crate) limits: Limits,
}

impl Loader<'_> {
    pub(crate) fn config_file(&mut self, top: &Listing) -> Option<String> {
        let mut found = top.0.iter().filter(|entry| {
            entry.stem(YAML).is_some_and(|stem| stem.eq_ignore_ascii_case("dispatchd"))
        });
        let Some(first) = found.next() else {
            if self.files.root.is_dir() {
                let missing = format!("there is no such file in {}", self.files.root.display());
                self.problems.reject(
                    "dispatchd.yaml",
                    flaw(missing, "Run `dispatchd init` there, or name the workspace with -w DIR."),
                );
            }
            return None;
        };
        for twin in found {
            self.problems.reject(
                &twin.path,
                flaw(format!("{} exists too", first.name), "Keep one of the two."),
            );
        }
        Some(first.path.clone())
    }

    pub(crate) fn config(&mut self, path: &str, choice: Option<&ModelChoice>) -> Option<Config> {
        let text = self.read(path)?;
        let mut document = Document::parse(path, &text, &mut self.problems)?;
        if let Some(choice) = choice {
            choice.replace_default(&mut document.value);
        }
        warn_of_written_keys(&mut document);
        substitute_env(&mut document, self.env);
        let file: ConfigFile = document.shaped(FileKind::Config)?;

        let name = file.name.unwrap_or_else(|| "default".to_owned());
        document.check("/name", check_name("workspace", &name));
        if !file.models.contains_key("default") {
            document.error(
                "/models",
                flaw("no model is named `default`", "Name one of the models `default`."),
            );
        }
        let names: Vec<_> = file.models.keys().cloned().collect();
        let models = file.models.into_iter().map(|(name, model)| {
            let declared = model.resolve(&mut document, &name, &names, self.env);
            (name, declared)
        });
        let models = models.collect();

        let admins = emails(&mut document, "/admins", &file.admins.unwrap_or_default());
        let groups = file.groups.unwrap_or_default().into_iter().map(|(name, members)| {
            let members = emails(&mut document, &pointer("/groups", &name), &members);
            (name, members)
        });
        let people = People { admins, groups: groups.collect() };
        let limits = file.limits.unwrap_or_default().resolve(&mut document);
        self.files.max_bytes = limits.file_bytes;
        Some(Config { name, models, people, limits })
    }
}

fn warn_of_written_keys(document: &mut Document<'_>) {
    let models = document.value["models"].as_object().into_iter().flatten();
    let written =
        models.filter(|(_, model)| model["apiKey"].as_str().is_some_and(|key| !key.contains("${")));
    for place in written.map(|(name, _)| pointer("/models", name) + "/apiKey").collect::<Vec<_>>() {
        document.warn(&place, credential_in_file());
    }
}

fn substitute_env(document: &mut Document<'_>, env: &Env) {
    let mut unresolved = Vec::new();
    let template = JsonTemplate::build(&document.value, "", &mut |place, text| {
        let parsed = Template::parse_with_env(text, env, |_, _| ()).and_then(|template| {
            match template.variables().next() {
                Some(path) => Err(flaw(
                    format!("`${{{}}}` has no value here", path.join(".")),
                    "Only ${env.NAME} works in this file.",
                )),
                None => Ok(template.clone()),
            }
        });
        parsed.unwrap_or_else(|flaw| {
            unresolved.push((place.to_owned(), flaw));
            Template::default()
        })
    });
    document.value = template.render(&Value::Null).unwrap_or_default();
    for (place, flaw) in unresolved {
        document.error(&place, flaw);
        document.discard(place);
    }
}
