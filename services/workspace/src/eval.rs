//! `evals/<name>.yaml`: a prompt, what the actions give, and what must come of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use dispatchd_domain::{AppName, BuiltIn, Code, Result, TaskState};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    App, FileKind, Loader,
    access::subject,
    document::{Document, pointer},
    files::{Listing, YAML},
    problem::{Flaw, flaw, unknown},
    script::pattern,
};

#[derive(Clone, Debug)]
pub struct Eval {
    pub app: AppName,
    pub name: String,
    /// The messages of one conversation.
    pub prompts: Vec<String>,
    /// `None` for the owner.
    pub subject: Option<String>,
    pub mocks: Mocks,
    pub approvals: Option<Decision>,
    pub expect: Expect,
    pub matches: Option<Regex>,
    pub repeat: u32,
    pub pass_rate: f64,
}

/// What stands in for each action, by `APP/NAME`, and for each remote agent, by its name.
#[derive(Clone, Debug, Default)]
pub struct Mocks(BTreeMap<String, Value>);

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Approve,
    Deny,
}

/// One check of an app's behaviour.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "An eval", deny_unknown_fields, extend("required" = ["prompt", "expect"]))]
pub(crate) struct EvalFile {
    /// What it is about, as text for whoever reads the file.
    #[serde(rename = "description")]
    _description: Option<String>,
    /// The message, or a list of messages that make one conversation.
    prompt: Texts,
    /// The email or service:NAME that asks. The default is the owner.
    #[serde(rename = "as")]
    subject: Option<String>,
    /// A map of results by action, as NAME or APP/NAME, or by remote agent. { error: TEXT } is a failure.
    mocks: Option<Map<String, Value>>,
    /// What becomes of each approval: approve or deny. The default leaves the task waiting.
    approvals: Option<Decision>,
    /// A map of what must hold, with keys such as route, calls and contains.
    expect: Expect,
    /// How many times to run it.
    #[schemars(range(min = 1, max = 1000))]
    repeat: Option<u32>,
    /// The share of those runs that must pass, above 0 and up to 1. The default is 1.
    #[schemars(range(min = 0.001, max = 1))]
    pass_rate: Option<f64>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Expect {
    /// How the last task ends: completed, input-required or failed. The default is completed.
    state: Option<State>,
    /// A list of exactly the apps and remote agents that are asked, in any order. [] for none.
    pub route: Option<BTreeSet<String>>,
    /// A list of the calls that are made, in this order and with any others between: each with `tool`, and perhaps `input`.
    pub calls: Vec<ExpectedCall>,
    /// A list of the tools that are never called.
    pub no_calls: Vec<String>,
    /// A text, or a list of texts, that the last answer has, in any letter case.
    pub contains: Texts,
    /// A text, or a list of texts, that it does not have.
    pub lacks: Texts,
    /// A regular expression to look for in it.
    matches: Option<String>,
    /// The most that it may cost, in US dollars.
    pub max_usd: Option<f64>,
    /// The most tokens that it may use.
    pub max_tokens: Option<u64>,
    /// The most model calls that it may make.
    pub max_model_calls: Option<usize>,
    /// What a judging model must find to be true of the answer, as text.
    pub judge: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum State {
    Completed,
    InputRequired,
    Failed,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ExpectedCall {
    /// An action, as NAME or APP/NAME, or a built-in tool.
    pub tool: String,
    /// A map of fields that its input has, among any others.
    #[serde(default)]
    pub input: Map<String, Value>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Default for Texts {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Texts {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(text) => std::slice::from_ref(text),
            Self::Many(texts) => texts,
        }
    }
}

impl Expect {
    pub fn state(&self) -> TaskState {
        match self.state {
            None | Some(State::Completed) => TaskState::Completed,
            Some(State::InputRequired) => TaskState::InputRequired,
            Some(State::Failed) => TaskState::Failed,
        }
    }
}

impl Mocks {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// An eval must not reach outside, so what has no mock fails.
    pub fn give(&self, name: &str) -> Result<Value> {
        let mock = self.0.get(name).ok_or_else(|| {
            Code::Misconfigured.because(format!("The eval has no mock for {name}."))
        })?;
        match mock
            .as_object()
            .filter(|fields| fields.len() == 1)
            .and_then(|fields| fields.get("error")?.as_str())
        {
            Some(cause) => Err(Code::ActionFailed.because(cause)),
            None => Ok(mock.clone()),
        }
    }
}

/// What an eval may name.
struct Cast<'a> {
    apps: &'a BTreeMap<AppName, Arc<App>>,
    remotes: &'a BTreeSet<String>,
}

impl Loader<'_> {
    pub(crate) fn evals(
        &mut self,
        folders: &Listing,
        apps: &BTreeMap<AppName, Arc<App>>,
        remotes: &BTreeSet<String>,
    ) -> Vec<Eval> {
        let mut evals = Vec::new();
        for (folder, app) in folders.0.iter().filter_map(|folder| {
            Some((folder, apps.get(folder.name.as_str()).filter(|_| folder.is_folder)?))
        }) {
            let listing = self.list(&folder.path);
            for file in &self.list_inside(&listing, "evals").0 {
                let Some((name, text)) =
                    file.stem(YAML).and_then(|name| Some((name, self.read(&file.path)?)))
                else {
                    continue;
                };
                let Some(mut document) = Document::parse(&file.path, &text, &mut self.problems)
                else {
                    continue;
                };
                document.keep_spelling(&[
                    "/prompt",
                    "/expect/contains",
                    "/expect/lacks",
                    "/expect/matches",
                ]);
                let file = document.shaped::<EvalFile>(FileKind::Eval);
                evals.extend(
                    file.map(|file| {
                        file.resolve(&mut document, app, name, &Cast { apps, remotes })
                    }),
                );
            }
        }
        evals
    }
}

impl EvalFile {
    fn resolve(
        mut self,
        document: &mut Document<'_>,
        app: &App,
        name: &str,
        cast: &Cast<'_>,
    ) -> Eval {
        if self.prompt.all().iter().all(|text| text.trim().is_empty()) {
            document.error("/prompt", flaw("`prompt` is empty", "Give the message."));
        }
        if !document.has_errors && document.value["expect"].as_object().is_none_or(Map::is_empty) {
            document.error(
                "/expect",
                flaw("the eval expects nothing", "Add `route`, `calls` or `contains`."),
            );
        }
        for key in ["calls", "noCalls", "contains", "lacks", "matches", "judge"] {
            let given = &document.value["expect"][key];
            if given == ""
                || given
                    .as_array()
                    .is_some_and(|items| items.is_empty() || items.contains(&"".into()))
            {
                document.error(
                    &pointer("/expect", key),
                    flaw(format!("an empty `{key}` always holds"), "Fill it in, or remove it."),
                );
            }
        }
        let agents =
            || cast.apps.keys().map(AppName::as_str).chain(cast.remotes.iter().map(String::as_str));
        for stranger in
            self.expect.route.iter().flatten().filter(|name| !agents().any(|known| known == *name))
        {
            document.error("/expect/route", unknown("agent", stranger, agents()));
        }
        // A misspelt name in `noCalls` would always pass.
        let calls = self
            .expect
            .calls
            .iter_mut()
            .enumerate()
            .map(|(n, call)| (pointer("/expect/calls", n), &mut call.tool));
        for (place, tool) in calls
            .chain(self.expect.no_calls.iter_mut().map(|tool| ("/expect/noCalls".to_owned(), tool)))
        {
            if BuiltIn::named(tool).is_none_or(BuiltIn::is_action) {
                *tool = document.check(&place, cast.action(app, tool)).unwrap_or_default();
            }
        }
        let mocks = self.mocks.into_iter().flatten().filter_map(|(name, result)| {
            let is_outside = cast.apps.get(name.as_str()).is_some_and(|app| app.runtime.is_some());
            let full = if is_outside || cast.remotes.contains(&name) {
                Ok(name.clone())
            } else {
                cast.action(app, &name)
            };
            Some((document.check(&pointer("/mocks", &name), full)?, result))
        });
        Eval {
            app: app.name.clone(),
            name: name.to_owned(),
            prompts: self.prompt.all().to_vec(),
            mocks: Mocks(mocks.collect()),
            subject: self.subject.and_then(|who| document.check("/as", subject(&who))),
            approvals: self.approvals,
            matches: self
                .expect
                .matches
                .as_ref()
                .and_then(|text| document.check("/expect/matches", pattern("matches", text))),
            expect: self.expect,
            repeat: self.repeat.unwrap_or(1),
            pass_rate: self.pass_rate.unwrap_or(1.0),
        }
    }
}

impl Cast<'_> {
    /// As `APP/NAME`. A bare name is the app's own action, or else the only one that has it.
    fn action(&self, own: &App, name: &str) -> Result<String, Flaw> {
        let each = self
            .apps
            .values()
            .flat_map(|app| app.actions.keys().map(|action| format!("{}/{action}", app.name)));
        let (all, ending) = (Vec::from_iter(each), format!("/{name}"));
        match Vec::from_iter(all.iter().filter(|full| *full == name || full.ends_with(&ending)))[..]
        {
            _ if own.actions.contains_key(name) => Ok(format!("{}{ending}", own.name)),
            [only] => Ok(only.clone()),
            [first, ..] => Err(flaw(
                format!("several apps have an action `{name}`"),
                format!("Write it like {first}."),
            )),
            [] => {
                let bare = all.iter().filter_map(|full| Some(full.split_once('/')?.1));
                Err(if name.contains('/') {
                    unknown("action", name, all.iter().map(String::as_str))
                } else {
                    unknown("action", name, bare)
                })
            }
        }
    }
}
