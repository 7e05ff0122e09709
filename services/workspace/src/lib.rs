//! Reads a workspace folder into checked values, or says all that is wrong with it.

mod access;
mod action;
mod app;
mod budgets;
mod channel;
mod config;
mod connection;
mod database;
mod document;
mod egress;
mod env;
mod eval;
mod expression;
mod files;
mod front_matter;
mod job;
mod keys;
mod limits;
mod model;
mod network;
mod pages;
mod problem;
mod profile;
mod public_site;
mod resource;
mod retention;
mod runtime;
mod sandbox;
mod schedule;
mod schema;
mod script;
mod service;
mod shape;
mod sign_in;
mod sql;
mod substitution;
mod template;
mod toolset;
mod web;

pub use crate::{
    action::{DeepLink, Function, FunctionRunner, View},
    public_site::{Article, PublicSite},
    runtime::{Runtime, StreamFormat},
    web::{Crawlers, Site, WebConfig},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use dispatchd_domain::{AppName, Budget, Code, JobSpec, Origin, Result, SecretName};

pub use access::{Allow, Issuer, People, is_loopback, is_secure};
pub use action::{
    Action, Body, ChatUi, CommandRunner, Gate, HttpRunner, Runner, ScriptRunner, Source, SqlRunner,
    Statement,
};
pub use app::{App, Migration, is_plain_name};
pub use channel::{
    Channel, ChannelKind, ChannelSettings, Credential, CredentialKey, EventReader, FileSettings,
    Inlet, Link, MailServer, Mailbox, Signing, secret_named,
};
pub use connection::{Auth, Connection, OAuthClient, Place, Web};
pub use database::{DatabaseRunner, DatabaseTool, OwnPostgres};
pub use env::Env;
pub use eval::{Decision, Eval, Expect, ExpectedCall, Mocks, Texts};
pub use expression::Expression;
pub use files::Stamps;
pub use job::meets;
pub use keys::{DeclaredKey, KeySource};
pub use limits::{Limits, parse_span};
pub use model::{Model, ModelChoice, Price, Provider, Remote};
pub use network::{Grant, HostPattern, Network};
pub use pages::{PageFile, Pages};
pub use problem::{Problem, Severity};
pub use profile::Profile;
pub use resource::{Checked, Resource, Resources, with_enabled};
pub use retention::Retention;
pub use sandbox::{Folder, SandboxSettings, SeedFile};
pub use schedule::{Clock, Schedule};
pub use schema::{Kind, Schema, fields_from_text};
pub use script::{Rule, Script};
pub use service::{Endpoints, McpRunner, McpServer, Provision, Service, Transport};
pub use shape::FileKind;
pub use sign_in::{Login, LoginKind, Proxy, SignIn};
pub use sql::positional;
pub use template::{JsonTemplate, Template};

use crate::{connection::Connections, files::Files, problem::Problems};

#[derive(Debug)]
pub struct Workspace {
    pub name: String,
    pub root: PathBuf,
    /// A digest of every file that was read.
    pub revision: String,
    /// The root `AGENTS.md`: rules for every agent.
    pub instructions: String,
    /// Those that every app inherits.
    pub resources: Resources,
    pub models: BTreeMap<String, Model>,
    pub people: People,
    pub keys: BTreeMap<SecretName, DeclaredKey>,
    pub channels: BTreeMap<String, Channel>,
    /// Those of `connections/` that are agents, and the others.
    pub connections: BTreeMap<String, Connection>,
    pub services: BTreeMap<String, Arc<Service>>,
    /// `egress.personalServers`
    pub has_personal_servers: bool,
    /// `egress.allowPrivate`
    pub private_origins: BTreeSet<Origin>,
    pub web: WebConfig,
    pub limits: Limits,
    pub retention: Retention,
    pub budgets: Vec<Budget>,
    pub apps: BTreeMap<AppName, Arc<App>>,
    pub evals: Vec<Eval>,
    /// Only while an eval runs.
    pub mocks: Option<Mocks>,
    /// `--folder`, which every sandbox gets in place of its app's.
    pub folder: Option<Folder>,
}

pub struct Loaded {
    /// `None` if any problem is an error.
    pub workspace: Option<Workspace>,
    pub problems: Vec<Problem>,
    pub stamps: Stamps,
}

/// What reading any one file needs.
struct Loader<'a> {
    files: Files,
    env: &'a Env,
    problems: Problems,
}

impl Workspace {
    /// Reads the folder. `model` replaces the model named `default`.
    pub fn load(root: &Path, env: &Env, model: Option<&ModelChoice>) -> Loaded {
        let mut loader = Loader { files: Files::at(root), env, problems: Problems::default() };
        let workspace = loader.workspace(model);
        let problems = loader.problems.sorted();
        let sound = problems.iter().all(|problem| problem.severity == Severity::Warning);
        Loaded { workspace: workspace.filter(|_| sound), problems, stamps: loader.files.stamps() }
    }

    /// The secrets that its actions, models, channels, connections and sign-in use and that `keys` does not declare.
    pub fn stored_secrets(&self) -> impl Iterator<Item = &SecretName> {
        let of_models = self.models.values().filter_map(|model| match model {
            Model::Remote(remote) => remote.vaulted_key.as_ref(),
            Model::Scripted(_) => None,
        });
        let used = self
            .apps
            .values()
            .flat_map(|app| app.secrets())
            .chain(of_models)
            .chain(self.channels.values().flat_map(Channel::secrets).map(|(_, name)| name))
            .chain(self.connections.values().flat_map(Connection::secrets))
            .chain(self.services.values().flat_map(|service| service.secrets()))
            .chain(self.people.sign_in.secrets());
        used.filter(|name| !self.keys.contains_key(name))
    }

    /// Whether a file that is sent to the app can come to a sandbox. Dispatch passes it on.
    pub fn reaches_a_sandbox(&self, app: &AppName) -> bool {
        self.apps
            .values()
            .any(|other| (other.name == *app || app.is_dispatch()) && other.has_sandbox())
    }

    pub fn app_names(&self) -> Vec<&str> {
        self.apps.keys().map(AppName::as_str).collect()
    }

    pub fn jobs(&self) -> impl Iterator<Item = &JobSpec> {
        self.apps.values().flat_map(|app| app.jobs.values())
    }

    pub fn action_count(&self) -> usize {
        self.apps.values().map(|app| app.actions.len()).sum()
    }

    pub fn app(&self, name: &str) -> Result<&Arc<App>> {
        self.apps.get(name).ok_or_else(|| {
            let apps = self.app_names();
            Code::NotFound.because(format!(
                "There is no app named {name:?}. The apps are: {}.",
                apps.join(", ")
            ))
        })
    }
}

impl Loader<'_> {
    fn workspace(&mut self, model: Option<&ModelChoice>) -> Option<Workspace> {
        let top = self.list("");
        let file = self.config_file(&top)?;
        let folders = self.list_inside(&top, "apps");
        let config = self.config(&file, model, &folders);
        self.warn_of_unread(
            &top,
            &["skill", "agents", "jobs", "evals", "connection", "app", "actions", "migrations"],
        );
        let instructions =
            top.find("AGENTS.md").and_then(|entry| self.read(&entry.path)).unwrap_or_default();
        let resources = self.resources("", &top);
        let people = config.as_ref().map(|config| &config.people);
        let Connections { names: remotes, agents: connections, services } =
            self.connections(&top, &folders, people);
        let apps = self.apps(&folders, config.as_ref(), &remotes);
        self.check_sign_ins(&apps, &remotes, &services);
        let evals = self.evals(&folders, &apps, &remotes);
        let config = config?;
        let models = self.models(config.models, &apps);
        Some(Workspace {
            name: config.name,
            root: self.files.root.clone(),
            revision: self.files.revision(),
            instructions: instructions.trim().to_owned(),
            resources,
            models,
            people: config.people,
            keys: config.keys,
            channels: config.channels,
            connections,
            services,
            has_personal_servers: config.has_personal_servers,
            private_origins: config.private_origins,
            web: config.web,
            limits: config.limits,
            retention: config.retention,
            budgets: config.budgets,
            apps,
            evals,
            mocks: None,
            folder: None,
        })
    }
}
