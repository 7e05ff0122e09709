//! The tools that a model is offered, and what becomes of its calls to them.

mod call_agent;
mod request_secret;

use std::sync::Arc;

use dispatchd_actions::Call;
use dispatchd_domain::{CallId, CallResult, Code, Request, Result, ToolCall, abridge};
use dispatchd_identity::Member;
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use dispatchd_workspace::{App, CALL_AGENT, REQUEST_SECRET, Template, Workspace};

use crate::{Agents, Revision, outage::outlasting};

/// Bounds the work that one reply can start.
const MAX_CALLS_IN_A_REPLY: usize = 64;

/// A request, with whom it is for and the workspace that it is served from.
#[derive(Clone, Copy)]
pub(crate) struct Errand<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) request: &'a Request,
    pub(crate) member: &'a Member,
}

impl<'a> Errand<'a> {
    fn app(self) -> Result<&'a Arc<App>> {
        self.workspace.app(self.request.app.as_str())
    }
}

pub(crate) fn offered(errand: Errand<'_>, app: &App) -> Vec<Tool> {
    let usable =
        app.actions.values().filter(|action| action.agent_tool && errand.member.may(&action.allow));
    let actions = usable.map(|action| Tool {
        name: action.name.clone(),
        description: action.description.clone(),
        schema: action.input.json().clone(),
    });
    actions.chain(call_agent::tool(errand)).chain(request_secret::tool(app)).collect()
}

/// Decides each call of a reply. One that cannot run is refused here, before it is marked as started.
pub(crate) fn plan(
    errand: Errand<'_>,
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
            call_agent::delegate(errand, &call.input, id(index), &plans)
                .map(|child| Plan::Delegate(Arc::new(child)))
        } else if call.name == REQUEST_SECRET {
            let wanted = errand.app().and_then(|app| request_secret::wanted(app, &call.input));
            wanted.map(|_| Plan::Run { repeatable: true })
        } else {
            admit(errand, call).map(|call| Plan::Run { repeatable: call.action().is_repeatable() })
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
    let member = &agents.member(&request.principal).await?;
    let Revision { workspace, databases } = &*agents.revision();
    let errand = Errand { workspace, request, member };
    if call.name == REQUEST_SECRET {
        return request_secret::run(agents, errand, &call.input).await;
    }
    let call = admit(errand, call)?;
    if !marked && !call.action().is_repeatable() {
        let cause = "The action was changed while this call was under way, so its outcome is unknown. Check before repeating it.";
        return Err(Code::OutcomeUnknown.because(cause));
    }
    let trail = request.trail();
    let secrets = outlasting(|| call.release(&agents.vault, workspace, &trail)).await?;
    let output = call.run(&id.to_string(), secrets, &agents.http, databases).await?;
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

fn admit(errand: Errand<'_>, call: &ToolCall) -> Result<Call> {
    let app = errand.app()?;
    let action =
        app.actions.get(&call.name).filter(|action| action.agent_tool).ok_or_else(|| {
            let names: Vec<_> = offered(errand, app).into_iter().map(|tool| tool.name).collect();
            let known = if names.is_empty() {
                "You have no tools".to_owned()
            } else {
                format!("The tools are: {}", names.join(", "))
            };
            Code::NotFound
                .because(format!("There is no tool named {:?}. {known}.", abridge(&call.name, 80)))
        })?;
    Call::admit(errand.workspace, app, action, errand.member, call.input.clone())
}
