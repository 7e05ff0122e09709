//! An app's folder.

use crate::{PublicSite, Runtime, runtime::RuntimeFile};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use dispatchd_domain::{
    AppName, BuiltIn, Code, JobSpec, Performer, Result, SecretName, SecretNeed, abridge,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Action, Allow, FileKind, Loader, OwnPostgres, Pages, Profile, Resources, SandboxSettings,
    config::Config,
    database::{DatabaseFile, DatabaseKey},
    document::Document,
    files::{Entry, Listing, YAML},
    front_matter::Names,
    problem::{Flaw, flaw, unknown},
    sandbox::SandboxFile,
    sql,
    substitution::{PERSON, Substitution},
    toolset,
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
    /// By slug.
    pub profiles: BTreeMap<String, Profile>,
    pub resources: Resources,
    pub jobs: BTreeMap<String, JobSpec>,
    pub tools_off: BTreeSet<BuiltIn>,
    /// The names of those that it may use.
    pub connections: BTreeSet<String>,
    pub migrations: Vec<Migration>,
    pub own_postgres: Option<OwnPostgres>,
    pub sandbox: SandboxSettings,
    pub pages: Pages,
    pub public: PublicSite,
    /// If its agent runs elsewhere.
    pub runtime: Option<Runtime>,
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
#[serde(rename_all = "camelCase")]
#[schemars(title = "AGENTS.md front matter", deny_unknown_fields)]
pub(crate) struct FrontMatter {
    /// What the app is for, as text. Dispatch routes by it, and the agent card shows it.
    description: Option<String>,
    /// The name of a model in dispatchd.yaml.
    model: Option<String>,
    /// A list of the emails, group:NAME and service:NAME entries that may use the app. The default is every member.
    allow: Option<Vec<String>>,
    /// A list of the groups of built-in tools to turn on: sandbox, code, web, extensions.
    tools: Option<Names>,
    /// A list of the built-in tools that its agents do without, such as [agent-teams]; or all.
    tools_off: Option<Names>,
    /// A list of the files in connections/ that it may call, by name. For Dispatch the default is all.
    connections: Option<Names>,
    /// read for db-schema and db-query, write for db-exec and db-patch too, or off; or a map with `url`, `access`, `schemas`, `timeout` and `maxRows`.
    #[schemars(with = "Option<DatabaseFile>")]
    database: Option<DatabaseKey>,
    /// A map with `network`, `folder` and `needsApproval`.
    sandbox: Option<SandboxFile>,
    /// For an agent that runs elsewhere, a map with `url` and `format`.
    runtime: Option<RuntimeFile>,
}

impl App {
    pub fn action(&self, name: &str) -> Result<&Arc<Action>> {
        self.actions.get(name).ok_or_else(|| {
            Code::NotFound.because(format!(
                "The app {} has no action named {:?}.",
                self.name,
                abridge(name, 80)
            ))
        })
    }

    fn empty(name: AppName, folder: PathBuf, connections: &BTreeSet<String>) -> Self {
        Self {
            connections: if name.is_dispatch() { connections.clone() } else { BTreeSet::new() },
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
            profiles: BTreeMap::new(),
            resources: Resources::new(),
            jobs: BTreeMap::new(),
            tools_off: toolset::off_by_default(),
            own_postgres: None,
            sandbox: SandboxSettings::default(),
            pages: Pages::default(),
            public: PublicSite::default(),
            runtime: None,
            migrations: Vec::new(),
        }
    }

    /// By its own files, which a stored profile can overrule.
    pub fn model_for(&self, performer: &Performer) -> &str {
        self.model_under(performer.profiles().filter_map(|slug| self.profiles.get(slug)))
    }

    /// A sub-agent's model is its own profile's, or else the nearest above it.
    pub fn model_under<'a>(&'a self, profiles: impl Iterator<Item = &'a Profile>) -> &'a str {
        profiles.filter_map(|profile| profile.model.as_deref()).last().unwrap_or(&self.model)
    }

    /// The secrets that it takes from the vault.
    pub fn secrets(&self) -> BTreeSet<&SecretName> {
        self.needs().flat_map(|need| &need.names).collect()
    }

    pub fn needs(&self) -> impl Iterator<Item = &SecretNeed> {
        self.actions.values().flat_map(|action| action.needs()).chain(self.own_needs())
    }

    /// Those of its sandbox, its database and its runtime, which belong to no one action.
    pub fn own_needs(&self) -> impl Iterator<Item = &SecretNeed> {
        self.sandbox
            .network
            .needs()
            .chain(self.own_postgres.iter().map(|own| &own.need))
            .chain(self.runtime.iter().map(|runtime| &runtime.secrets))
    }

    /// Whether its agents have any of the sandbox's tools.
    pub fn has_sandbox(&self) -> bool {
        BuiltIn::IN_THE_SANDBOX.iter().any(|tool| !self.tools_off.contains(tool))
    }

    pub fn has_public_actions(&self) -> bool {
        self.actions.values().any(|action| action.public.is_some())
    }

    /// One that dispatchd keeps for it.
    pub fn has_database(&self) -> bool {
        let is_used = || self.actions.values().any(|action| action.runner.is_sql());
        self.own_postgres.is_none() && (!self.migrations.is_empty() || is_used())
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

pub(crate) fn check_model<T>(
    document: &mut Document<'_>,
    model: &str,
    known: &BTreeMap<String, T>,
) {
    if !known.contains_key(model) {
        document.error("/model", unknown("model", model, known.keys().map(String::as_str)));
    }
}

impl Loader<'_> {
    pub(crate) fn apps(
        &mut self,
        folders: &Listing,
        config: Option<&Config>,
        connections: &BTreeSet<String>,
    ) -> BTreeMap<AppName, Arc<App>> {
        let apps = folders
            .0
            .iter()
            .filter(|entry| entry.is_folder)
            .filter_map(|folder| self.app(folder, config, connections));
        let mut apps: BTreeMap<_, _> = apps.map(|app| (app.name.clone(), app)).collect();
        apps.entry(AppName::dispatch()).or_insert_with(|| {
            App::empty(AppName::dispatch(), self.files.root.clone(), connections)
        });
        self.add_functions(&mut apps, config.map(|config| &config.people));
        apps.into_iter().map(|(name, app)| (name, Arc::new(app))).collect()
    }

    fn app(
        &mut self,
        folder: &Entry,
        config: Option<&Config>,
        connections: &BTreeSet<String>,
    ) -> Option<App> {
        if let Err(flaw) = check_name("app", &folder.name) {
            self.problems.reject(&folder.path, flaw);
        }
        let mut app =
            App::empty(folder.name.parse().ok()?, self.files.root.join(&folder.path), connections);
        let listing = self.list(&folder.path);
        self.warn_of_unread(
            &listing,
            &["skill", "agent", "job", "eval", "page", "action", "migration"],
        );
        match listing.find("AGENTS.md") {
            Some(file) => {
                self.describe(&mut app, &file.path, config, connections).unwrap_or_default()
            }
            None if app.name.is_dispatch() => {}
            None => {
                let remedy = "Make it, with `description:` between two lines of `---`, and then the app's instructions.";
                self.problems.reject(
                    &format!("{}/AGENTS.md", folder.path),
                    flaw("the file is missing", remedy),
                );
            }
        }
        app.actions.extend(self.actions(&listing, &app.allow, config));
        app.sandbox.seed = self.seed(&listing);
        app.pages = self.pages(&listing);
        app.public = self.public_site(&listing);
        self.check_links(&app);
        app.profiles = self.profiles(&listing, config);
        app.resources = self.resources(&folder.path, &listing);
        app.jobs = self.jobs(&listing, &app, config);
        app.migrations = self.migrations(&listing);
        if let Some(first) = app.migrations.first().filter(|_| app.own_postgres.is_some()) {
            let remedy = "Migrate that database with its own tools, or remove `database.url`.";
            self.problems.reject(
                &first.path,
                flaw("dispatchd does not migrate an app's own Postgres", remedy),
            );
        }
        Some(app)
    }

    fn describe(
        &mut self,
        app: &mut App,
        path: &str,
        config: Option<&Config>,
        connections: &BTreeSet<String>,
    ) -> Option<()> {
        let env = self.env;
        let (mut document, body) = self.markdown(path)?;
        document.keep_spelling(&["/runtime/headers"]);
        let file: FrontMatter = document.shaped(FileKind::App)?;

        app.instructions = body;
        app.allow = Allow::resolve(&mut document, file.allow, config.map(|config| &config.people));
        if let Some(description) = file.description {
            app.description = description.trim().to_owned();
        }
        if app.description.is_empty() {
            let remedy = "Start the file with `description: …` between two lines of `---`. Dispatch routes by it.";
            document.error("/description", flaw("the app has no description", remedy));
        }
        if let Some(model) = file.model {
            config.iter().for_each(|config| check_model(&mut document, &model, &config.models));
            app.model = model;
        }
        app.tools_off = toolset::tools_off(&mut document, file.tools, file.tools_off);
        if let Some(listed) = file.connections {
            let known = |(place, name): (String, String)| {
                let missing =
                    || unknown("connection", &name, connections.iter().map(String::as_str));
                document.check(&place, connections.get(&name).cloned().ok_or_else(missing))
            };
            app.connections = listed.placed("/connections").into_iter().filter_map(known).collect();
        }

        let mut substitution = Substitution::new(document, env, &[], None);
        if let Some(database) = file.database {
            (app.own_postgres, app.actions) = database.resolve(&mut substitution);
            // Otherwise they would still be there for everyone but the model.
            app.actions.retain(|name, _| {
                BuiltIn::named(name).is_none_or(|tool| !app.tools_off.contains(&tool))
            });
        }
        substitution.variables = &PERSON;
        substitution.secrets = SecretNeed::default();
        app.runtime = file.runtime.and_then(|runtime| runtime.resolve(&mut substitution));
        app.sandbox = file
            .sandbox
            .map(|file| file.resolve(&app.folder, &mut substitution))
            .unwrap_or_default();
        Some(())
    }

    fn actions(
        &mut self,
        app: &Listing,
        allow: &Allow,
        config: Option<&Config>,
    ) -> BTreeMap<String, Arc<Action>> {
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
            if let Some(action) =
                self.action(name, &file.path, allow, config.map(|config| &config.people))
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
