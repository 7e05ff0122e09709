//! An app's folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use dispatchd_domain::{AppName, SecretName};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Action, Allow, FileKind, Loader, Runner,
    config::Config,
    document::Document,
    files::{Entry, Listing, YAML},
    problem::{Flaw, flaw, unknown},
    sql,
};

const DISPATCH_DESCRIPTION: &str = "Takes any request and hands it to the right app.";

#[derive(Debug)]
pub struct App {
    pub name: AppName,
    pub folder: PathBuf,
    pub description: String,
    pub instructions: String,
    /// A key of [`crate::Workspace::models`].
    pub model: String,
    pub allow: Allow,
    pub actions: BTreeMap<String, Arc<Action>>,
    pub migrations: Vec<Migration>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Migration {
    pub version: i64,
    /// From the workspace's root.
    pub path: String,
    pub sql: String,
}

/// The front matter of an app's AGENTS.md.
#[derive(Default, Deserialize, JsonSchema)]
#[schemars(title = "AGENTS.md front matter", deny_unknown_fields)]
pub(crate) struct FrontMatter {
    /// What the app is for, as text. Dispatch routes by it, and the agent card shows it.
    description: Option<String>,
    /// The name of a model in dispatchd.yaml.
    model: Option<String>,
    /// A list of the emails, group:NAME and service:NAME entries that may use the app. The default is every member.
    allow: Option<Vec<String>>,
}

impl App {
    fn empty(name: AppName, folder: PathBuf) -> Self {
        Self {
            description: if name.is_dispatch() {
                DISPATCH_DESCRIPTION.to_owned()
            } else {
                String::new()
            },
            name,
            folder,
            instructions: String::new(),
            model: "default".to_owned(),
            allow: Allow::Everyone,
            actions: BTreeMap::new(),
            migrations: Vec::new(),
        }
    }

    /// The secrets that its actions take from the vault.
    pub fn secrets(&self) -> BTreeSet<&SecretName> {
        self.actions.values().flat_map(|action| &action.secrets.names).collect()
    }

    pub fn has_database(&self) -> bool {
        !self.migrations.is_empty()
            || self.actions.values().any(|action| matches!(action.runner, Runner::Sql(_)))
    }
}

/// A name that is safe in a URL, a NATS subject, a file's name and a Postgres role.
pub fn is_plain_name(name: &str) -> bool {
    name.len() <= 40
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c))
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Flaw> {
    let fits = is_plain_name(name);
    let remedy = "Use up to 40 of a-z, 0-9, - and _, and start with a letter.";
    fits.then_some(()).ok_or_else(|| flaw(format!("`{name}` cannot be the {what}'s name"), remedy))
}

impl Loader<'_> {
    pub(crate) fn apps(
        &mut self,
        folders: &Listing,
        config: Option<&Config>,
    ) -> BTreeMap<AppName, Arc<App>> {
        let apps = folders
            .0
            .iter()
            .filter(|entry| entry.is_folder)
            .filter_map(|folder| self.app(folder, config));
        let mut apps: BTreeMap<_, _> = apps.map(|app| (app.name.clone(), Arc::new(app))).collect();
        apps.entry(AppName::dispatch())
            .or_insert_with(|| Arc::new(App::empty(AppName::dispatch(), self.files.root.clone())));
        apps
    }

    fn app(&mut self, folder: &Entry, config: Option<&Config>) -> Option<App> {
        if let Err(flaw) = check_name("app", &folder.name) {
            self.problems.reject(&folder.path, flaw);
        }
        let mut app = App::empty(folder.name.parse().ok()?, self.files.root.join(&folder.path));
        let listing = self.list(&folder.path);
        self.warn_of_unread(
            &listing,
            &[
                "skills",
                "agents",
                "jobs",
                "evals",
                "pages",
                "public",
                "sandbox",
                "action",
                "migration",
            ],
        );
        match listing.find("AGENTS.md") {
            Some(file) => self.describe(&mut app, &file.path, config).unwrap_or_default(),
            None if app.name.is_dispatch() => {}
            None => {
                let remedy = "Make it, with `description:` between two lines of `---`, and then the app's instructions.";
                self.problems.reject(
                    &format!("{}/AGENTS.md", folder.path),
                    flaw("the file is missing", remedy),
                );
            }
        }
        app.actions = self.actions(&listing, config);
        app.migrations = self.migrations(&listing);
        Some(app)
    }

    fn describe(&mut self, app: &mut App, path: &str, config: Option<&Config>) -> Option<()> {
        let text = self.read(path)?;
        let Some((front, body)) = split_front_matter(&text) else {
            self.problems.reject(
                path,
                flaw("the front matter is not closed", "End it with a line of `---`."),
            );
            return None;
        };
        let mut document = Document::parse(path, &front, &mut self.problems)?;
        let file: FrontMatter = document.shaped(FileKind::App)?;

        app.instructions = body.trim().to_owned();
        app.allow = Allow::resolve(&mut document, file.allow, config.map(|config| &config.people));
        if let Some(description) = file.description {
            app.description = description.trim().to_owned();
        }
        if app.description.is_empty() {
            let remedy = "Start the file with `description: …` between two lines of `---`. Dispatch routes by it.";
            document.error("/description", flaw("the app has no description", remedy));
        }
        if let Some(model) = file.model {
            if let Some(config) = config.filter(|config| !config.models.contains_key(&model)) {
                document.error(
                    "/model",
                    unknown("model", &model, config.models.keys().map(String::as_str)),
                );
            }
            app.model = model;
        }
        Some(())
    }

    fn actions(&mut self, app: &Listing, config: Option<&Config>) -> BTreeMap<String, Arc<Action>> {
        let mut actions = BTreeMap::new();
        let listing = self.list_inside(app, "actions");
        let holds_yaml = |entry: &&Entry| {
            entry.is_folder
                && self.list(&entry.path).0.iter().any(|inner| inner.stem(YAML).is_some())
        };
        let nested: Vec<_> =
            listing.0.iter().filter(holds_yaml).map(|folder| folder.name.as_str()).collect();
        self.warn_of_unread(&listing, &nested);
        for file in &listing.0 {
            let Some(name) = file.stem(YAML) else { continue };
            if let Some(action) = self.action(name, &file.path, config.map(|config| &config.people))
                && actions.insert(name.to_owned(), Arc::new(action)).is_some()
            {
                self.problems.reject(
                    &file.path,
                    flaw(format!("another file defines `{name}` too"), "Keep one of the two."),
                );
            }
        }
        actions
    }

    fn migrations(&mut self, app: &Listing) -> Vec<Migration> {
        let mut migrations = BTreeMap::new();
        for file in &self.list_inside(app, "migrations").0 {
            // Other tools keep a migration's undoing beside it, and that must never run forwards.
            let Some(stem) = file.stem(&["sql"]).filter(|stem| !stem.ends_with(".down")) else {
                continue;
            };
            let Some(version) = stem
                .split(|c: char| !c.is_ascii_digit())
                .next()
                .and_then(|digits| digits.parse().ok())
            else {
                let remedy = format!(
                    "Rename it like 0001_{}. Migrations run in the order of their numbers.",
                    file.name
                );
                self.problems.reject(
                    &file.path,
                    flaw("the file's name does not start with a number", remedy),
                );
                continue;
            };
            let Some(sql) = self.read(&file.path) else { continue };
            // What cannot be split is left for the engine to judge.
            if let Err(flaw) = sql::split(&sql)
                .iter()
                .flatten()
                .try_for_each(sql::Statement::refuse_transaction_control)
            {
                self.problems.reject(&file.path, flaw);
            }
            if let Some(twin) =
                migrations.insert(version, Migration { version, path: file.path.clone(), sql })
            {
                self.problems.reject(
                    &file.path,
                    flaw(format!("{} has the same number", twin.path), "Give each its own."),
                );
            }
        }
        migrations.into_values().collect()
    }
}

/// The front matter, on the lines where it stood, and the text after it. `None` if it never ends.
fn split_front_matter(text: &str) -> Option<(String, &str)> {
    let is_fence = |line: &str| line.trim_end() == "---";
    let start = text.trim_start();
    let Some((_, rest)) = start.split_once('\n').filter(|(first, _)| is_fence(first)) else {
        return Some((String::new(), text));
    };
    let lines_before = text[..text.len() - rest.len()].matches('\n').count();
    let front_len: usize =
        rest.split_inclusive('\n').take_while(|line| !is_fence(line)).map(str::len).sum();
    let (front, fenced) = rest.split_at(front_len);
    let body = fenced.split_once('\n').map_or("", |(_, body)| body);
    (!fenced.is_empty()).then(|| ("\n".repeat(lines_before) + front, body))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::split_front_matter;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn front_matter_keeps_its_lines(blank in 0_usize..3, front in "([aé: ]{0,6}\n){0,4}", body in "([aé-]{0,4}\n?){0,6}") {
            let text = format!("{}--- \n{front}---\n{body}", "\n".repeat(blank));
            prop_assert_eq!(split_front_matter(&text), Some(("\n".repeat(blank + 1) + &front, body.as_str())));
        }

        #[test]
        fn the_body_is_always_the_end_of_the_file(text in "(---|[é \n]){0,12}") {
            prop_assert!(split_front_matter(&text).is_none_or(|(_, body)| text.ends_with(body)));
        }
    }
}
