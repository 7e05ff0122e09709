//! The tools that a model is offered, and what becomes of its calls to them.

mod action;
mod agent_teams;
pub(crate) mod artifact;
pub(crate) mod ask_user;
pub(crate) mod call_agent;
mod catalog;
mod errand;
mod extensions;
mod halt;
mod manage_jobs;
mod mcp;
mod page;
mod read_more;
mod request_secret;
mod resources;
pub(crate) mod run_code;
mod sandbox;
mod screen;
mod search;
mod send_message;
mod web_request;

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{
    Approval, BuiltIn, CallId, Code, Error, Need, Pause, Performer, Request, Result, SubAgent,
    Timestamp, ToolCall, abridge,
};
use dispatchd_models::Tool;
use dispatchd_telemetry::spans;
use dispatchd_turn::{Plan, Resumption};
use serde_json::Value;

pub(crate) use self::{
    catalog::Catalogs,
    errand::Errand,
    read_more::{cut, shown_bytes},
};
use crate::{Agents, remote, think::Pinned};

/// Bounds the work that one reply can start.
const MAX_CALLS_IN_A_REPLY: usize = 64;

const REPEATABLE: Plan = Plan::Run { repeatable: true };

/// How long a built-in tool waits for an approval.
pub(crate) const APPROVAL_LIFE: Duration = Duration::from_hours(7 * 24);

/// A call that is being planned, and what it has to reckon with.
struct Planning<'a> {
    id: CallId,
    team: &'a [SubAgent],
    /// The plans for the calls before it in the same reply.
    earlier: &'a [Plan],
    is_for_program: bool,
}

/// A call whose time has come.
pub(crate) struct Due {
    pub(crate) id: CallId,
    pub(crate) call: ToolCall,
    /// How much of its result the model is shown.
    pub(crate) shown_bytes: usize,
    /// Whether the journal records its start.
    pub(crate) marked: bool,
    /// The definition of the action that a person has approved.
    pub(crate) approved: Option<String>,
    /// Empty unless it had stopped for a person.
    pub(crate) resumed: Arc<Resumption>,
    /// A program is given a result's structure, where a model is given words.
    pub(crate) is_for_program: bool,
}

pub(crate) enum Ran {
    Gave(String),
    /// It has no result yet, and is to be run again then.
    Later(Timestamp),
    Paused(Arc<Pause>),
}

/// It depends on nothing that a turn changes, since the prompt's prefix must stay as it is.
pub(crate) fn offered(errand: Errand<'_>) -> Vec<Tool> {
    let mut tools = search::tools(errand);
    let built_in = [
        call_agent::tool(errand),
        agent_teams::tool(errand),
        request_secret::tool(errand.app),
        send_message::tool(errand),
        Some(resources::tool(errand)),
        Some(manage_jobs::tool()),
        errand.may_use(BuiltIn::WebRequest.name()).then(web_request::tool),
        errand.may_use(BuiltIn::RunCode.name()).then(run_code::tool),
        errand.may_use(BuiltIn::Extensions.name()).then(extensions::tool),
    ];
    tools.extend(
        built_in
            .into_iter()
            .flatten()
            .chain(sandbox::tools(errand))
            .chain(screen::tools(errand))
            .chain(page::tools(errand))
            .filter(|tool| errand.may_use(&tool.name)),
    );
    let last = [(!tools.is_empty()).then(read_more::tool), Some(ask_user::tool())];
    tools.extend(last.into_iter().flatten().filter(|tool| errand.may_use(&tool.name)));
    tools
}

/// Decides each call of a reply, or of a program's wave. One that cannot run is refused here, before it is marked as started.
pub(crate) fn plan(
    errand: Errand<'_>,
    team: &[SubAgent],
    calls: &[ToolCall],
    is_for_program: bool,
    id: impl Fn(usize) -> CallId,
) -> Vec<Plan> {
    let mut plans = Vec::with_capacity(calls.len());
    for (index, call) in calls.iter().enumerate() {
        let plan = match index {
            ..MAX_CALLS_IN_A_REPLY => plan_one(
                errand,
                call,
                &Planning { id: id(index), team, earlier: &plans, is_for_program },
            ),
            _ => Err(Code::LimitReached.because(format!(
                "One reply may make {MAX_CALLS_IN_A_REPLY} calls. Make this one in the next."
            ))),
        };
        plans.push(plan.unwrap_or_else(|refusal| Plan::Give(Err(refusal))));
    }
    plans
}

fn plan_one(errand: Errand<'_>, call: &ToolCall, planning: &Planning<'_>) -> Result<Plan> {
    if matches!(errand.request.performer, Performer::Remote(_)) {
        return remote::reflex::plan(errand.request, call);
    }
    let (name, input) = call.target();
    if let Some(text) = input.as_str() {
        let text = abridge(text, 200);
        return Err(Code::InvalidInput.because(format!(
            "The arguments of {} are not a JSON object, but this text: {text}",
            abridge(name, 80)
        )));
    }
    match built_in(errand, call)? {
        None if let Some(command) = page::command(errand, name) => {
            page::plan(errand, command, input)
        }
        // Only the server's list says what the tool is, and reading that is part of the call.
        None if mcp::server_of(errand, name).is_some() => Ok(Plan::Run { repeatable: false }),
        None | Some(BuiltIn::DbSchema | BuiltIn::DbQuery | BuiltIn::DbExec | BuiltIn::DbPatch) => {
            action::plan(errand, name, input)
        }
        Some(
            tool @ (BuiltIn::Bash
            | BuiltIn::ReadFile
            | BuiltIn::WriteFile
            | BuiltIn::EditFile
            | BuiltIn::SendFile),
        ) => sandbox::plan(errand, tool, input),
        Some(BuiltIn::RunCode) => run_code::plan(input, planning),
        Some(BuiltIn::WebRequest) => web_request::plan(input),
        Some(BuiltIn::CallAgent) => call_agent::delegate(errand, input, planning)
            .map(|child| Plan::Delegate(Arc::new(child))),
        Some(BuiltIn::AgentTeams) => agent_teams::plan(errand, input, planning),
        Some(BuiltIn::AskUser) => ask_user::plan(errand.request, input),
        Some(BuiltIn::RequestSecret) => {
            request_secret::wanted(errand.app, input).map(|_| REPEATABLE)
        }
        Some(BuiltIn::SendPlatformMessage) => send_message::read(errand, input).map(|_| REPEATABLE),
        Some(BuiltIn::Resources) => resources::plan(errand, input),
        Some(BuiltIn::Extensions) => extensions::plan(errand, input),
        Some(BuiltIn::ManageJobs) => manage_jobs::plan(errand, input),
        Some(BuiltIn::ToolSearch) => Ok(search::plan(errand, input)),
        Some(BuiltIn::CallTool) => Err(invalid(
            BuiltIn::CallTool,
            "`name` must be the name of a tool that `tool-search` finds",
        )),
        Some(BuiltIn::Navigate) => screen::destination(errand, input).map(|_| REPEATABLE),
        Some(BuiltIn::ReadMore | BuiltIn::ViewScreen) => Ok(REPEATABLE),
    }
}

/// Runs a planned call. It is admitted again, since a pause, a restart or a reload may lie in between.
pub(crate) async fn run(agents: &Arc<Agents>, pinned: &Pinned, due: Due) -> Result<Ran> {
    let request = &pinned.request;
    if let Performer::Remote(connection) = &request.performer {
        // Boxed, or every call would hold room for it.
        return Box::pin(remote::run(agents, request, connection, &due.call)).await;
    }
    let (member, revision) = (agents.member(&request.principal).await?, agents.revision());
    let errand =
        Errand::new(&revision, request, &member, pinned.shelf(agents, &member, false).await?)?;
    // The call is an outside agent's, which is now told of the approval and makes it itself.
    if due.approved.as_deref() == Some(crate::think::RUNTIME) {
        return Ok(Ran::Gave("Approved.".to_owned()));
    }
    let (input, trail) = (due.call.target().1, request.trail());
    let scene = pinned.scene(agents, &revision, errand, &trail);
    let result = match built_in(errand, &due.call)? {
        Some(BuiltIn::RequestSecret) => request_secret::run(agents, errand, input).await,
        Some(BuiltIn::SendPlatformMessage) => {
            send_message::run(agents, errand, &due.id, input).await
        }
        // Boxed, or every call would hold room for them.
        Some(BuiltIn::Resources) => Box::pin(resources::run(agents, errand, &due)).await,
        Some(BuiltIn::Extensions) => Box::pin(extensions::run(agents, errand, &due)).await,
        Some(BuiltIn::ManageJobs) => Box::pin(manage_jobs::run(agents, errand, &due)).await,
        Some(BuiltIn::ReadMore) => read_more::run(agents, &due, input).await,
        Some(BuiltIn::ViewScreen) => Box::pin(screen::view(agents, errand)).await,
        Some(BuiltIn::Navigate) => Box::pin(screen::navigate(agents, errand, input)).await,
        Some(BuiltIn::WebRequest) => Box::pin(web_request::run(scene, &due)).await,
        Some(tool) if is_in_the_sandbox(&due.call) => {
            Box::pin(sandbox::run(scene, errand, tool, &due)).await
        }
        Some(BuiltIn::ToolSearch) => return Box::pin(search::run(scene, errand, &due)).await,
        Some(_) | None => {
            return match mcp::server_of(errand, due.call.target().0) {
                Some(service) => Box::pin(mcp::run(scene, errand, &service, &due)).await,
                None => action::run(scene, errand, &due).await,
            };
        }
    };
    result.map(Ran::Gave)
}

pub(crate) fn is_in_the_sandbox(call: &ToolCall) -> bool {
    BuiltIn::IN_THE_SANDBOX.iter().any(|tool| tool.name() == call.target().0)
}

/// Whether a long result of this call is to be cut. That is to spare a model, and what `read-more`
/// gives has been cut already.
pub(crate) fn is_cut(request: &Request, call: &ToolCall) -> bool {
    request.performer.has_model() && call.target().0 != BuiltIn::ReadMore.name()
}

/// The built-in tool that the call is for, if it is for one.
fn built_in(errand: Errand<'_>, call: &ToolCall) -> Result<Option<BuiltIn>> {
    let name = call.target().0;
    match [call.name.as_str(), name]
        .into_iter()
        .find(|name| BuiltIn::named(name).is_some() && !errand.may_use(name))
    {
        Some(withheld) => Err(no_such_tool(errand, withheld)),
        None => Ok(BuiltIn::named(name)),
    }
}

/// For the requester to give. `input` is what they are shown.
fn approval(tool: BuiltIn, input: Value) -> Approval {
    Approval {
        action: tool.to_string(),
        input,
        definition: tool.to_string(),
        repeatable: true,
        by: None,
        deliver_to: None,
    }
}

/// Holds a built-in tool's call until it is approved.
fn pause(errand: Errand<'_>, approval: Approval) -> Plan {
    let end = Timestamp::now().plus(APPROVAL_LIFE);
    Plan::Pause(Arc::new(Pause::new(errand.request, Need::Approval(approval), Some(end))))
}

/// Puts a delegated request under the span of the agent that makes it.
fn traced(child: Request) -> Request {
    Request { trace: spans::current(), ..child }
}

fn no_such_tool(errand: Errand<'_>, name: &str) -> Error {
    let names: Vec<_> = offered(errand).into_iter().map(|tool| tool.name).collect();
    let known = if names.iter().any(|name| name == BuiltIn::ToolSearch.name()) {
        format!("Find its name with {}", BuiltIn::ToolSearch)
    } else if names.is_empty() {
        "You have no tools".to_owned()
    } else {
        format!("The tools are: {}", names.join(", "))
    };
    Code::NotFound.because(format!("There is no tool named {:?}. {known}.", abridge(name, 80)))
}

fn invalid(tool: BuiltIn, cause: &str) -> Error {
    Code::InvalidInput.because(format!("The input of {tool} is not valid: {cause}."))
}

/// A field that must be text that is not blank.
fn text<'a>(tool: BuiltIn, input: &'a Value, field: &str) -> Result<&'a str> {
    optional_text(tool, input, field)?
        .ok_or_else(|| invalid(tool, &format!("`{field}` must be text")))
}

/// Models fill a field that they do not need with `null` or with nothing.
fn optional_text<'a>(tool: BuiltIn, input: &'a Value, field: &str) -> Result<Option<&'a str>> {
    match &input[field] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.trim().is_empty())),
        _ => Err(invalid(tool, &format!("`{field}` must be text"))),
    }
}

fn object_of(properties: Value, required: &[&str]) -> Arc<Value> {
    Arc::new(
        serde_json::json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false }),
    )
}
