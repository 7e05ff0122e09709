//! `call-agent`: one app hands work to another, or to a remote agent, and waits for it parked.

use dispatchd_domain::{BuiltIn, Code, ContextId, Performer, Request, Result, abridge};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use dispatchd_workspace::{App, Connection};
use serde_json::{Value, json};

use super::{Errand, Planning, object_of, text, traced};

const TOOL: BuiltIn = BuiltIn::CallAgent;

/// The tool, if there is anyone to call.
pub(super) fn tool(errand: Errand<'_>) -> Option<Tool> {
    let agents = callable(errand);
    if agents.is_empty() {
        return None;
    }
    let directory: String =
        agents.iter().map(|(name, about)| format!("\n- {name}: {about}")).collect();
    let names: Vec<_> = agents.iter().map(|(name, _)| name).collect();
    let properties = json!({
        "agent": { "type": "string", "enum": names },
        "message": { "type": "string", "description": "The request, with every detail that it needs. The agent does not see this conversation." },
    });
    Some(Tool {
        name: TOOL.to_string(),
        description: format!(
            "Hands work to another agent and waits for its answer. The agents:{directory}"
        ),
        schema: object_of(properties, &["agent", "message"]),
    })
}

/// The request that the call makes.
pub(super) fn delegate(
    errand: Errand<'_>,
    input: &Value,
    planning: &Planning<'_>,
) -> Result<Request> {
    let Errand { workspace, app: own, request, member, .. } = errand;
    let (name, message) = (text(TOOL, input, "agent")?, text(TOOL, input, "message")?);
    let remote = workspace.connections.get(name).filter(|_| own.connections.contains(name));
    let (app, performer) = match (workspace.apps.get(name), remote) {
        (Some(app), _) => check(errand, app).map(|()| (app, Performer::App))?,
        (None, Some(remote)) => {
            check_hops(errand).and_then(|()| member.authorize_connection(remote))?;
            (own, Performer::Remote(remote.name.clone()))
        }
        (None, None) => {
            let names: Vec<_> = callable(errand).into_iter().map(|(name, _)| name).collect();
            return Err(Code::NotFound.because(format!(
                "There is no agent named {:?}. The agents are: {}.",
                abridge(name, 80),
                names.join(", ")
            )));
        }
    };

    let earlier = planning.earlier.iter().filter_map(Plan::request);
    let lane =
        earlier.filter(|other| other.app == app.name && other.performer == performer).count();
    let context = ContextId::delegated(&planning.id.conversation, lane);
    let context = if remote.is_some() { context.through(name) } else { context };
    let child =
        request.delegate(planning.id.clone(), app.name.clone(), context, message.to_owned());
    Ok(traced(Request { performer, ..child }))
}

/// Each by its name, with what it is for. Dispatch may be called, but it knows nothing that the
/// others do not, so it is not suggested.
fn callable(errand: Errand<'_>) -> Vec<(&str, String)> {
    let apps = errand
        .workspace
        .apps
        .values()
        .filter(|app| !app.name.is_dispatch() && check(errand, app).is_ok());
    let remotes = errand.remotes().filter(|_| check_hops(errand).is_ok());
    let remotes = remotes.map(|remote| (remote.name.as_str(), about_remote(errand, remote)));
    apps.map(|app| (app.name.as_str(), about_app(app))).chain(remotes).collect()
}

fn about_app(app: &App) -> String {
    let mentions: String = app.profiles.keys().map(|slug| format!(" @{slug}")).collect();
    match mentions.is_empty() {
        true => app.description.clone(),
        false => format!("{} Pass these on as they are written:{mentions}", app.description),
    }
}

/// The card is quoted, since the operator has not written it.
fn about_remote(errand: Errand<'_>, Connection { name, description, .. }: &Connection) -> String {
    let card =
        errand.directory.summary(name).map(|summary| format!(" Its card says: {}", json!(summary)));
    format!("{description} It runs elsewhere.{}", card.unwrap_or_default()).trim_start().to_owned()
}

/// Whether this agent may hand work to the app.
pub(crate) fn check(errand: Errand<'_>, app: &App) -> Result<()> {
    let chain = || errand.request.callers.iter().chain([&errand.request.app]);
    if chain().any(|caller| *caller == app.name) {
        let path: Vec<_> = chain().chain([&app.name]).map(|name| name.as_str()).collect();
        return Err(Code::LimitReached.because(format!(
            "That would be a cycle ({}). Answer with what you have.",
            path.join(" > ")
        )));
    }
    check_hops(errand)?;
    errand.member.authorize_app(app)
}

fn check_hops(Errand { workspace, request, .. }: Errand<'_>) -> Result<()> {
    let hops = workspace.limits.app_hops;
    if request.hops() >= hops {
        let cause = format!(
            "A request may be passed on {hops} times (limits.appHops), and this one has been. Answer with what you have."
        );
        return Err(Code::LimitReached.because(cause));
    }
    Ok(())
}
