//! `call-agent`: one app hands work to another, and waits for it parked.

use dispatchd_domain::{CallId, Code, ContextId, Request, Result, abridge};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use dispatchd_workspace::{App, CALL_AGENT};
use serde_json::{Value, json};

use super::Errand;

/// The tool, if there is anyone to call.
pub(super) fn tool(errand: Errand<'_>) -> Option<Tool> {
    let apps = callable(errand);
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
    errand: Errand<'_>,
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
    let app = errand.workspace.apps.get(name).ok_or_else(|| {
        let names: Vec<_> = callable(errand).iter().map(|app| app.name.as_str()).collect();
        Code::NotFound.because(format!(
            "There is no agent named {:?}. The agents are: {}.",
            abridge(name, 80),
            names.join(", ")
        ))
    })?;
    check(errand, app)?;

    let lane = earlier
        .iter()
        .filter(|plan| matches!(plan, Plan::Delegate(other) if other.app == app.name))
        .count();
    let context = ContextId::delegated(&call.conversation, lane);
    Ok(errand.request.delegate(call, app.name.clone(), context, message.to_owned()))
}

/// Dispatch may be called, but it knows nothing that the others do not, so it is not suggested.
fn callable(errand: Errand<'_>) -> Vec<&App> {
    let Errand { workspace, request, .. } = errand;
    let others = workspace
        .apps
        .values()
        .map(AsRef::as_ref)
        .filter(|app: &&App| !app.name.is_dispatch() && app.name != request.app);
    others.filter(|app| check(errand, app).is_ok()).collect()
}

fn check(Errand { workspace, request, member }: Errand<'_>, app: &App) -> Result<()> {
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
    member.authorize_app(app)
}
