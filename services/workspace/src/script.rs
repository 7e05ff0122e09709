//! The rules by which the `scripted` provider plays a model's part.

use std::{collections::BTreeMap, sync::Arc};

use dispatchd_domain::AppName;
use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{
    App, FileKind, JsonTemplate, Loader, Template,
    document::{Document, pointer},
    files::YAML,
    problem::{Flaw, flaw, unknown},
};

#[derive(Debug, Default)]
pub struct Script {
    pub rules: Vec<Rule>,
}

#[derive(Debug)]
pub struct Rule {
    pub app: Option<String>,
    pub agent: Option<String>,
    pub when: Regex,
    /// Tools and their input, called one after another.
    pub calls: Vec<(String, JsonTemplate)>,
    pub say: Template,
    pub otherwise: Option<Template>,
}

/// Rules that stand in for a model. The first one that matches is used.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(title = "scripted.yaml", deny_unknown_fields)]
pub(crate) struct ScriptFile {
    /// A list of rules.
    rules: Vec<RuleFile>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct RuleFile {
    /// The app that the rule is for. The default is every app.
    app: Option<String>,
    /// The profile of the sub-agent that the rule is for. The default is every agent of the app.
    agent: Option<String>,
    /// A regular expression to look for in the message, in any letter case. The default matches all.
    when: Option<String>,
    /// A list of tools to call, one after another.
    #[serde(default)]
    calls: Vec<CallFile>,
    /// The answer, as text. The default is ${result}.
    say: Option<String>,
    /// The answer when `say` names a value that is absent, as in an empty result.
    otherwise: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct CallFile {
    /// The name of an action or a built-in tool.
    tool: String,
    /// A map of the tool's arguments.
    #[serde(default)]
    input: Map<String, Value>,
}

impl Loader<'_> {
    pub(crate) fn script(
        &mut self,
        path: Option<String>,
        apps: &BTreeMap<AppName, Arc<App>>,
    ) -> Option<Script> {
        let is_usual = |stem: &str| stem.eq_ignore_ascii_case("scripted");
        let usual = || {
            self.list("")
                .0
                .into_iter()
                .find(|entry| entry.stem(YAML).is_some_and(is_usual))
                .map(|entry| entry.path)
        };
        let Some(path) = path.or_else(usual) else { return Some(Script::default()) };
        let text = self.read(&path)?;
        let mut document = Document::parse(&path, &text, &mut self.problems)?;
        let file: ScriptFile = document.shaped(FileKind::Script)?;
        let rules = file.rules.into_iter().enumerate();
        Some(Script {
            rules: rules
                .filter_map(|(n, rule)| rule.resolve(&mut document, &pointer("/rules", n), apps))
                .collect(),
        })
    }
}

impl RuleFile {
    fn resolve(
        self,
        document: &mut Document<'_>,
        place: &str,
        apps: &BTreeMap<AppName, Arc<App>>,
    ) -> Option<Rule> {
        // A rule for an app that was removed is harmless, so it does not stop a reload.
        if let Some(app) = self.app.as_deref().filter(|app| !apps.contains_key(*app)) {
            document.warn(
                &pointer(place, "app"),
                unknown("app", app, apps.keys().map(AppName::as_str)),
            );
        }
        let when = document.check(
            &pointer(place, "when"),
            pattern("when", self.when.as_deref().unwrap_or_default()),
        );
        let mut parse =
            |place: &str, text: &str| document.check(place, template(text)).unwrap_or_default();
        let calls = self.calls.into_iter().enumerate().map(|(n, call)| {
            (
                call.tool,
                JsonTemplate::build(
                    &call.input.into(),
                    &format!("{place}/calls/{n}/input"),
                    &mut parse,
                ),
            )
        });
        let calls = calls.collect();
        let say = parse(&pointer(place, "say"), self.say.as_deref().unwrap_or("${result}"));
        let otherwise = self.otherwise.map(|text| parse(&pointer(place, "otherwise"), &text));
        Some(Rule { app: self.app, agent: self.agent, when: when?, calls, say, otherwise })
    }
}

fn template(text: &str) -> Result<Template, Flaw> {
    const SCOPES: [&str; 5] = ["message", "event", "match", "result", "results"];
    let template = Template::parse(text)?;
    let stranger = template
        .variables()
        .filter_map(<[String]>::first)
        .find(|scope| !SCOPES.contains(&scope.as_str()));
    stranger.map(|scope| unknown("variable", scope, SCOPES)).map_or(Ok(template), Err)
}

/// The regular expression under `key`, which matches in any letter case.
pub(crate) fn pattern(key: &str, text: &str) -> Result<Regex, Flaw> {
    RegexBuilder::new(text).case_insensitive(true).build().map_err(|error| {
        let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        flaw(
            format!("`{key}` is not a regular expression: {cause}"),
            "Put \\ before each of ( ) [ ] ? * + that stands for itself.",
        )
    })
}
