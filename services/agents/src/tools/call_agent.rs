//! `call-agent`: one app hands work to another, and waits for it parked.

use dispatchd_domain::{CallId, Code, ContextId, Request, Result, abridge};
use dispatchd_identity::authorize_app;
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use dispatchd_workspace::{App, CALL_AGENT, Workspace};
use serde_json::{Value, json};

/// The tool, if there is anyone to call.
pub(super) fn tool(workspace: &Workspace, request: &Request) -> Option<Tool> {
    let apps = callable(workspace, request);
    if apps.is_empty() {
        return None;
    }
    let directory: String =
        apps.iter().map(|app| format!("\n- {}: {}", app.name, app.description)).collect();
    let names: Vec<_> = apps.iter().map(|app| app.name.as_str()).collect();
    Some(Tool {
        name: CALL_AGENT.to_owned(),
        description: format!(
            "Hands work to another agent and waits for its answer. The agents:{directory}"
        ),
        schema: json!({
            "type": "object",
            "properties": {
                "agent": { "type": "string", "enum": names },
                "message": { "type": "string", "description": "The request, with every detail that it needs. The agent does not see this conversation." },
            },
            "required": ["agent", "message"],
            "additionalProperties": false,
        }),
    })
}

/// The request that the call makes. `earlier` holds the plans for the calls before it in the same reply.
pub(super) fn delegate(
    workspace: &Workspace,
    request: &Request,
    input: &Value,
    call: CallId,
    earlier: &[Plan],
) -> Result<Request> {
    let field = |name: &str| {
        let text = input[name].as_str().filter(|text| !text.trim().is_empty());
        text.ok_or_else(|| {
            Code::InvalidInput
                .because(format!("The input of {CALL_AGENT} is not valid: `{name}` must be text."))
        })
    };
    let (name, message) = (field("agent")?, field("message")?);
    let app = workspace.apps.get(name).ok_or_else(|| {
        let names: Vec<_> =
            callable(workspace, request).iter().map(|app| app.name.as_str()).collect();
        Code::NotFound.because(format!(
            "There is no agent named {:?}. The agents are: {}.",
            abridge(name, 80),
            names.join(", ")
        ))
    })?;
    check(workspace, request, app)?;

    let lane = earlier
        .iter()
        .filter(|plan| matches!(plan, Plan::Delegate(other) if other.app == app.name))
        .count();
    let context = ContextId::delegated(&call.conversation, lane);
    Ok(request.delegate(call, app.name.clone(), context, message.to_owned()))
}

/// Dispatch may be called, but it knows nothing that the others do not, so it is not suggested.
fn callable<'a>(workspace: &'a Workspace, request: &Request) -> Vec<&'a App> {
    let others = workspace
        .apps
        .values()
        .map(AsRef::as_ref)
        .filter(|app: &&App| !app.name.is_dispatch() && app.name != request.app);
    others.filter(|app| check(workspace, request, app).is_ok()).collect()
}

fn check(workspace: &Workspace, request: &Request, app: &App) -> Result<()> {
    let chain = || request.callers.iter().chain([&request.app]);
    if chain().any(|caller| *caller == app.name) {
        let path: Vec<_> = chain().chain([&app.name]).map(|name| name.as_str()).collect();
        return Err(Code::LimitReached.because(format!(
            "That would be a cycle ({}). Answer with what you have.",
            path.join(" > ")
        )));
    }
    let hops = workspace.limits.app_hops;
    if request.callers.len() >= hops as usize {
        let cause = format!(
            "A request may be passed on {hops} times (limits.appHops), and this one has been. Answer with what you have."
        );
        return Err(Code::LimitReached.because(cause));
    }
    authorize_app(&workspace.people, &request.principal, app)
}
