//! `actions/<name>.yaml`: one operation, offered on every surface.

mod chat_ui;
mod command;
mod function;
mod gate;
mod http;
mod input;
mod link;
mod public;
mod script;
mod sql;
mod view;

pub use self::{
    function::{Function, FunctionRunner},
    link::DeepLink,
    view::View,
};
use self::{link::LinkKey, view::ViewKey};
use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use dispatchd_domain::{BuiltIn, Redactor, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) use self::gate::{ApprovalFile, Condition};
pub use self::{
    chat_ui::ChatUi,
    command::CommandRunner,
    gate::Gate,
    http::{Body, HttpRunner},
    script::ScriptRunner,
    sql::{Source, SqlRunner, Statement},
};
use self::{chat_ui::ChatUiFile, http::HttpFile, public::PublicFile};
use crate::{
    Allow, DatabaseRunner, Expression, FileKind, Loader, McpRunner, Network, People, Schema,
    document::Document,
    limits::Quantity,
    network::NetworkFile,
    problem::{Flaw, flaw},
    substitution::{PERSON, Substitution, Word},
};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// The last is only for an action with `auth`.
const VARIABLES: [&str; 6] =
    ["input", "user.email", "user.org", "call.id", "input.FIELD", "auth.token"];
const SCRIPTS: [&str; 13] =
    ["bash", "cjs", "jar", "js", "lua", "mjs", "php", "pl", "py", "r", "rb", "sh", "ts"];

#[derive(Debug)]
pub struct Action {
    pub name: String,
    pub description: String,
    pub input: Schema,
    pub output: Option<Schema>,
    pub read_only: bool,
    pub idempotent: bool,
    pub agent_tool: bool,
    /// Whether an extension may call it.
    pub tool_callable: bool,
    pub link: Option<DeepLink>,
    /// What an MCP host shows for its result.
    pub view: Option<View>,
    /// Whether its result is a file for the person.
    pub artifact: bool,
    pub chat_ui: Option<ChatUi>,
    pub allow: Allow,
    /// If it may be called with no credential, how often in a minute.
    pub public: Option<NonZeroU32>,
    pub gate: Option<Gate>,
    pub timeout: Duration,
    pub result: Option<Expression>,
    pub runner: Runner,
    /// Knows the credentials that the runner sends from the environment or the file.
    pub redactor: Redactor,
    /// Those that it takes from the vault.
    pub secrets: SecretNeed,
    /// The connection at which its caller must have signed in.
    pub auth: Option<String>,
}

#[derive(Debug)]
pub enum Runner {
    Http(HttpRunner),
    Sql(SqlRunner),
    Command(CommandRunner),
    Script(ScriptRunner),
    Database(DatabaseRunner),
    Mcp(McpRunner),
    Function(FunctionRunner),
}

impl Runner {
    /// Whether all that it does is on the app's database.
    pub fn is_sql(&self) -> bool {
        matches!(self, Self::Sql(_) | Self::Database(_))
    }
}

impl Action {
    /// One that no file defines, with the defaults of one that does.
    pub(crate) fn new(name: String, description: String, input: Schema, runner: Runner) -> Self {
        Self {
            name,
            description,
            input,
            runner,
            output: None,
            read_only: false,
            idempotent: false,
            agent_tool: true,
            tool_callable: true,
            link: None,
            view: None,
            artifact: false,
            chat_ui: None,
            allow: Allow::Everyone,
            public: None,
            gate: None,
            timeout: DEFAULT_TIMEOUT,
            result: None,
            redactor: Redactor::default(),
            secrets: SecretNeed::default(),
            auth: None,
        }
    }

    /// For an MCP server's tool, the name that it has there.
    pub fn own_name(&self) -> &str {
        if let Runner::Mcp(McpRunner { tool: Some(own), .. }) = &self.runner {
            own
        } else {
            &self.name
        }
    }

    /// Its name in metrics, where a server that anyone can add must not make new series.
    pub fn kind(&self) -> &str {
        if matches!(self.runner, Runner::Mcp(_)) { "mcp" } else { &self.name }
    }

    /// A script's secrets are released host by host, as it gets there.
    pub fn needs(&self) -> impl Iterator<Item = &SecretNeed> {
        [&self.secrets].into_iter().chain(self.network().into_iter().flat_map(Network::needs))
    }

    pub fn network(&self) -> Option<&Network> {
        if let Runner::Script(script) = &self.runner { Some(&script.network) } else { None }
    }

    /// What the person is shown of a result, if anything. `home` is the server's address.
    pub fn shown(
        &self,
        (home, app): (&str, &dispatchd_domain::AppName),
        input: &Value,
        result: &Value,
    ) -> Option<dispatchd_domain::Widget> {
        let link = self.link.as_ref().and_then(|link| link.render(home, app, input, result));
        let widget = self.chat_ui.as_ref().map(|chat_ui| chat_ui.widget(result));
        (link.is_some() || widget.is_some())
            .then(|| dispatchd_domain::Widget { link, ..widget.unwrap_or_default() })
    }

    /// Whether a call that a crash interrupted may be made again.
    pub fn is_repeatable(&self) -> bool {
        self.read_only || self.idempotent
    }
}

/// One operation: a tool for the model, an HTTP route, a command and a skill on the agent card.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "A dispatchd action", deny_unknown_fields, extend("required" = ["description"]))]
pub(crate) struct ActionFile {
    /// What the action does, as text. The model chooses by it.
    description: String,
    /// A map of each field to its type (string, integer, number, boolean, object, array, string[];
    /// ending in ? if optional) or to a JSON Schema.
    input: Option<Map<String, Value>>,
    /// The JSON Schema of the whole input, in place of `input`.
    input_schema: Option<Map<String, Value>>,
    /// A JSON Schema that the result must match.
    output_schema: Option<Map<String, Value>>,
    /// true if it changes nothing. It may then be repeated after a crash, and called with GET.
    read_only: bool,
    /// true if calling it twice does no more than calling it once. It may then be repeated after a crash.
    idempotent: bool,
    /// false hides it from the model and the agent card.
    agent_tool: Option<bool>,
    /// false keeps extensions from calling it.
    tool_callable: Option<bool>,
    /// Where its result can be opened: the name of one of the app's pages, or a map with that as `view` or with `url`, and with `params` and `label`.
    link: Option<LinkKey>,
    /// What an MCP host shows for its result: the name of an HTML file beside this one, or a map with that as `html`, and `connectDomains` and `resourceDomains`.
    mcp_app: Option<ViewKey>,
    /// true if its result is a file, as {name, text} or {name, base64}. It is uploaded to the chat or becomes an artifact of the task, and the model does not read it.
    artifact: bool,
    /// How the person is shown its result: data-table, data-chart or data-insights; or a map with that as `renderer`, and `title`, `type`, `x` and `y`.
    #[serde(rename = "chatUI")]
    chat_ui: Option<ChatUiFile>,
    /// A list of the emails, group:NAME and service:NAME entries that may call it. The default is all who may use the app.
    allow: Option<Vec<String>>,
    /// A map with `expose: true`, which lets anyone call it with no credential, and `perMinute`.
    public_agent: Option<PublicFile>,
    /// true if a person must approve each call, or a CEL condition over `input` and `user`, such as `input.cents > 5000`.
    needs_approval: Option<Condition>,
    /// Who approves, where and by when: a map with `by`, `deliverTo` and `expires`.
    approval: Option<ApprovalFile>,
    /// The name of a connection at which each caller signs in. Their access token is then ${auth.token}, and the bearer token of an `http` request that has no Authorization header.
    auth: Option<String>,
    /// How long it may run, such as `60s`.
    timeout: Option<Quantity>,
    /// A CEL expression over `result` and `input`, whose value replaces the result.
    result: Option<String>,
    /// An HTTP request: a map with at least `url`.
    http: Option<HttpFile>,
    /// SQL for the app's own database, with :field for each value.
    sql: Option<String>,
    /// A program and its arguments as a list, such as [python3, report.py].
    #[schemars(length(min = 1))]
    command: Option<Vec<Word>>,
    /// A map of the variables that `command` gets besides PATH.
    env: Option<BTreeMap<String, Word>>,
    /// The name of a JavaScript file beside this one, whose default export is `async (input, ctx) => …`.
    script: Option<String>,
    /// What a script's `ctx.fetch` may reach: deny, or a map with `allow`, which is a list of hosts. A host may be a map
    /// with `host` and `headers`. The default is every public host.
    network: Option<NetworkFile>,
}

impl Loader<'_> {
    pub(crate) fn action(
        &mut self,
        name: &str,
        path: &str,
        of_app: &Allow,
        people: Option<&People>,
    ) -> Option<Action> {
        let text = self.read(path)?;
        self.define_action((name, path), &text, None, of_app, people)
    }

    /// `function` is the runner of one that a program has registered.
    fn define_action(
        &mut self,
        (name, path): (&str, &str),
        text: &str,
        function: Option<Runner>,
        of_app: &Allow,
        people: Option<&People>,
    ) -> Option<Action> {
        if let Err(flaw) = check_name(name) {
            self.problems.reject(path, flaw);
        }
        let mut document = Document::parse(path, text, &mut self.problems)?;
        document.keep_spelling(&["/command", "/env", "/http/headers", "/http/query", "/http/form"]);
        let file: ActionFile = document.shaped(FileKind::Action)?;

        let runners = usize::from(file.http.is_some())
            + usize::from(file.sql.is_some())
            + usize::from(file.command.is_some())
            + usize::from(file.script.is_some())
            + usize::from(function.is_some());
        // With other errors, a missing runner is most likely a misspelt one.
        if runners > 1 || (runners == 0 && !document.has_errors) {
            document.error(
                "",
                flaw(
                    format!("the action has {runners} runners"),
                    "Give exactly one of `http`, `sql`, `command` and `script`.",
                ),
            );
        }
        if file.env.is_some() && file.command.is_none() && runners > 0 {
            document.error(
                "/env",
                flaw(
                    "`env` is only for `command`",
                    "Remove it, and write ${env.NAME} where the value is needed.",
                ),
            );
        }
        if file.network.is_some() && file.script.is_none() && runners > 0 {
            document.error("/network", flaw("`network` is only for `script`", "Remove it."));
        }
        let script = file
            .script
            .and_then(|script| document.check("/script", script::path_of(&script, path)));
        if file.description.trim().is_empty() {
            document.error(
                "/description",
                flaw(
                    "`description` is empty",
                    "Say what the action does. The model chooses by it.",
                ),
            );
        }
        let input = input::resolve(&mut document, file.input, file.input_schema);
        let output = file
            .output_schema
            .and_then(|schema| Schema::compile(schema.into(), &mut document, "/outputSchema"));
        let allow = Allow::resolve(&mut document, file.allow, people);
        let gate = Gate::resolve(
            &mut document,
            file.needs_approval,
            file.approval,
            (input.as_ref(), people),
        );
        let is_guarded = gate.is_some()
            || file.auth.is_some()
            || allow != Allow::Everyone
            || *of_app != Allow::Everyone;
        let public = file.public_agent.and_then(|public| public.resolve(&mut document, is_guarded));
        let chat_ui = file.chat_ui.and_then(|chat_ui| chat_ui.resolve(name, &mut document));
        if chat_ui.is_some() && file.artifact {
            document.error(
                "/chatUI",
                flaw(
                    "the result is a file, and so no table or chart",
                    "Remove `chatUI` or `artifact`.",
                ),
            );
        }
        let link = file.link.and_then(|link| link.resolve(&mut document, input.as_ref()));
        let view = file.mcp_app.and_then(|view| view.resolve(path, &mut document));
        let written = document.value.clone();
        let timeout =
            file.timeout.and_then(|timeout| document.check("/timeout", timeout.duration()));
        let result = file.result.and_then(|source| {
            document.check("/result", Expression::compile(&source, &["result", "input"]))
        });

        let variables = &VARIABLES[..VARIABLES.len() - usize::from(file.auth.is_none())];
        let mut substitution = Substitution::new(document, self.env, variables, input.as_ref());
        let http = file.http.and_then(|http| http.resolve(&mut substitution)).map(Runner::Http);
        let sql =
            file.sql.and_then(|sql| SqlRunner::resolve(&sql, &mut substitution)).map(Runner::Sql);
        let env = file.env.unwrap_or_default();
        let command = file
            .command
            .and_then(|words| CommandRunner::resolve("", words, env, &mut substitution))
            .map(Runner::Command);
        substitution.variables = &PERSON;
        let network = file
            .network
            .map_or_else(Network::open, |network| network.resolve("/network", &mut substitution));
        let Substitution { redactor, secrets, .. } = substitution;
        let script =
            script.and_then(|script| self.script_runner(script, network)).map(Runner::Script);
        let view = view.and_then(|(file, view)| Some(View { html: self.read(&file)?, ..view }));
        let runner = http.or(sql).or(command).or(script).or(function)?;
        let gate = gate.map(|gate| gate.bound(written, self.programs(path, &runner)));
        gate.iter().for_each(|gate| self.files.depend_on(&gate.definition));
        Some(Action {
            name: name.to_owned(),
            description: file.description.trim().to_owned(),
            redactor,
            secrets,
            auth: file.auth,
            input: input?,
            output,
            read_only: file.read_only,
            idempotent: file.idempotent,
            artifact: file.artifact,
            chat_ui,
            agent_tool: file.agent_tool.unwrap_or(true),
            tool_callable: file.tool_callable.unwrap_or(true),
            link,
            view,
            allow,
            public,
            gate,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            result,
            runner,
        })
    }

    /// The app's own programs that the action runs. Other files that it names may be its data.
    fn programs(&mut self, path: &str, runner: &Runner) -> Vec<PathBuf> {
        if let Runner::Script(script) = runner {
            return vec![self.files.visit(&script.source.name)];
        }
        let (Runner::Command(command), Some(app)) = (runner, Path::new(path).ancestors().nth(2))
        else {
            return Vec::new();
        };
        let is_script = |word: &&String| {
            word.rsplit_once('.')
                .is_some_and(|(_, extension)| SCRIPTS.contains(&extension.to_lowercase().as_str()))
        };
        let words = command
            .arguments
            .iter()
            .filter(is_script)
            .chain(Some(&command.program).filter(|program| program.contains('/')));
        // An interpreter elsewhere may differ from node to node.
        words
            .filter(|word| Path::new(word).is_relative())
            .map(|word| self.files.visit(&app.join(word).to_string_lossy()))
            .collect()
    }
}

/// A name that every provider takes for a tool.
fn check_name(name: &str) -> Result<(), Flaw> {
    if BuiltIn::named(name).is_some() {
        return Err(flaw(format!("`{name}` is a built-in tool"), "Rename the file."));
    }
    if name.starts_with(crate::Service::TOOL_PREFIX) {
        return Err(flaw(
            format!("`{name}` is the name of a connection's tool"),
            "Rename the file.",
        ));
    }
    let fits = name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let remedy =
        "Rename the file, with up to 64 of A-Z, a-z, 0-9, - and _, and start with a letter.";
    fits.then_some(()).ok_or_else(|| flaw(format!("`{name}` cannot be an action's name"), remedy))
}
