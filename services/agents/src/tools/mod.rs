//! The tools that a model is offered, and what becomes of its calls to them.

mod call_agent;

use std::sync::Arc;

use dispatchd_actions::Call;
use dispatchd_domain::{CallId, CallResult, Code, Request, Result, ToolCall, abridge};
use dispatchd_identity::may;
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use dispatchd_workspace::{App, CALL_AGENT, Template, Workspace};

use crate::{Agents, Revision};

/// Bounds the work that one reply can start.
const MAX_CALLS_IN_A_REPLY: usize = 64;

pub(crate) fn offered(workspace: &Workspace, app: &App, request: &Request) -> Vec<Tool> {
    let usable = app.actions.values().filter(|action| {
        action.agent_tool && may(&workspace.people, &request.principal, &action.allow)
    });
    let actions = usable.map(|action| Tool {
        name: action.name.clone(),
        description: action.description.clone(),
        schema: action.input.json().clone(),
    });
    actions.chain(call_agent::tool(workspace, request)).collect()
}

/// Decides each call of a reply. One that cannot run is refused here, before it is marked as started.
pub(crate) fn plan(
    workspace: &Workspace,
    request: &Request,
    calls: &[ToolCall],
    id: impl Fn(usize) -> CallId,
) -> Vec<Plan> {
    let mut plans = Vec::with_capacity(calls.len());
    for (index, call) in calls.iter().enumerate() {
        let plan = if index >= MAX_CALLS_IN_A_REPLY {
            Err(Code::LimitReached.because(format!(
                "One reply may make {MAX_CALLS_IN_A_REPLY} calls. Make this one in the next."
            )))
        } else if let Some(text) = call.input.as_str() {
            Err(Code::InvalidInput.because(format!(
                "The arguments of {} are not a JSON object: {}",
                call.name,
                abridge(text, 200)
            )))
        } else if call.name == CALL_AGENT {
            call_agent::delegate(workspace, request, &call.input, id(index), &plans)
                .map(|child| Plan::Delegate(Arc::new(child)))
        } else {
            admit(workspace, request, call)
                .map(|call| Plan::Run { repeatable: call.action().is_repeatable() })
        };
        plans.push(plan.unwrap_or_else(Plan::Refuse));
    }
    plans
}

/// Runs a planned call. It is admitted again, since a restart or a reload may lie in between.
pub(crate) async fn run(
    agents: &Agents,
    request: &Request,
    id: &CallId,
    call: &ToolCall,
    marked: bool,
) -> CallResult {
    let Revision { workspace, databases } = &*agents.revision();
    let call = admit(workspace, request, call)?;
    if !marked && !call.action().is_repeatable() {
        let cause = "The action was changed while this call was under way, so its outcome is unknown. Check before repeating it.";
        return Err(Code::OutcomeUnknown.because(cause));
    }
    let output = call.run(&id.to_string(), &agents.http, databases).await?;
    let text =
        if output == "" { output.to_string() } else { Template::text_of(&output).into_owned() };
    Ok(cut(text, workspace.limits.tool_result_bytes))
}

/// A result as the model is shown it.
pub(crate) fn cut(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        let (whole, kept) = (text.len(), text.floor_char_boundary(limit));
        text.truncate(kept);
        text += &format!(
            "\n[Cut: only the first {kept} of {whole} bytes are shown (limits.toolResultBytes).]"
        );
        text.shrink_to_fit();
    }
    text
}

fn admit(workspace: &Workspace, request: &Request, call: &ToolCall) -> Result<Call> {
    let app = workspace.app(request.app.as_str())?;
    let action =
        app.actions.get(&call.name).filter(|action| action.agent_tool).ok_or_else(|| {
            let names: Vec<_> =
                offered(workspace, app, request).into_iter().map(|tool| tool.name).collect();
            let known = if names.is_empty() {
                "You have no tools".to_owned()
            } else {
                format!("The tools are: {}", names.join(", "))
            };
            Code::NotFound
                .because(format!("There is no tool named {:?}. {known}.", abridge(&call.name, 80)))
        })?;
    Call::admit(workspace, app, action, &request.principal, call.input.clone())
}
