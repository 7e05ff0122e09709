//! `agent-teams`: an agent splits its work among sub-agents of the same app.

use std::{
    collections::HashSet,
    sync::{Arc, LazyLock},
};

use dispatchd_domain::{BuiltIn, Code, ContextId, Performer, Request, Result, SubAgent, abridge};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use serde_json::{Value, json};

use super::{Errand, Planning, invalid, object_of, optional_text, text, traced};

const TOOL: BuiltIn = BuiltIn::AgentTeams;
const ACTIONS: [&str; 7] = ["spawn", "status", "read-result", "send", "wait", "cancel", "list"];

/// The tool, if this agent may spawn.
pub(super) fn tool(errand: Errand<'_>) -> Option<Tool> {
    check_depth(errand).ok()?;
    let (profiles, default) = (errand.kinds(), errand.default_kind());
    let mut description = "Runs sub-agents, which have your tools but do not see this conversation. Use it for parts of a large job \
                           that can be done apart, and spawn them in one reply to run them in parallel."
        .to_owned();
    if profiles.is_empty() {
        static PLAIN: LazyLock<Arc<Value>> = LazyLock::new(|| schema(None));
        return Some(Tool { name: TOOL.to_string(), description, schema: PLAIN.clone() });
    }
    description += " The kinds:";
    description.extend(profiles.iter().map(|(slug, profile)| {
        let default = if default == Some(slug) { " (the default)" } else { "" };
        format!("\n- {slug}{default}: {}", profile.description)
    }));
    Some(Tool {
        name: TOOL.to_string(),
        description,
        schema: schema(Some(profiles.into_keys().collect())),
    })
}

fn schema(kinds: Option<Vec<&str>>) -> Arc<Value> {
    let mut properties = json!({
        "action": { "type": "string", "enum": ACTIONS },
        "task": { "type": "string", "description": "For spawn and send: the work, with every detail that it needs." },
        "wait": { "type": "boolean", "description": "For spawn (default true) and send (default false). With false, you go on and its report comes later by itself." },
        "taskId": { "type": "string", "description": "The sub-agent. `wait` without one waits for all." },
    });
    if let Some(kinds) = kinds {
        properties["agent"] = json!({ "type": "string", "enum": kinds });
    }
    object_of(properties, &["action"])
}

pub(super) fn plan(errand: Errand<'_>, input: &Value, planning: &Planning<'_>) -> Result<Plan> {
    let named = || find(planning.team, text(TOOL, input, "taskId")?);
    let give = |value: Value| Plan::Give(Ok(value.to_string()));
    Ok(match text(TOOL, input, "action")? {
        "spawn" => spawn(errand, input, planning)?,
        "send" => send(errand, named()?, input, planning)?,
        "list" => give(planning.team.iter().map(status).collect()),
        "status" => give(status(named()?)),
        "read-result" => match named()? {
            working if working.is_working() => give(status(working)),
            ended => Plan::Await(vec![ended.id.clone()]),
        },
        "wait" => match optional_text(TOOL, input, "taskId")? {
            Some(id) => Plan::Await(vec![find(planning.team, id)?.id.clone()]),
            None => wait_for_all(planning),
        },
        "cancel" => match named()? {
            working if working.is_working() => Plan::Dismiss(working.id.clone()),
            ended => give(status(ended)),
        },
        _ => return Err(invalid(TOOL, &format!("`action` must be one of {}", ACTIONS.join(", ")))),
    })
}

fn spawn(errand: Errand<'_>, input: &Value, planning: &Planning<'_>) -> Result<Plan> {
    check_depth(errand)?;
    let task = text(TOOL, input, "task")?;
    let profile = match optional_text(TOOL, input, "agent")? {
        None => errand.default_kind().map(str::to_owned),
        Some(name) => Some(slug_of(errand, name)?),
    };
    let (performer, context) =
        (errand.request.performer.spawn(profile), ContextId::spawned(&planning.id));
    let request =
        traced(errand.request.assign(planning.id.clone(), performer, context, task.to_owned()));
    check_room(errand, &request, planning)?;
    let id = request.task.clone();
    hand_over(request, id.as_str(), input, true)
}

fn send(errand: Errand<'_>, to: &SubAgent, input: &Value, planning: &Planning<'_>) -> Result<Plan> {
    let message =
        optional_text(TOOL, input, "message")?.map_or_else(|| text(TOOL, input, "task"), Ok)?;
    let most = errand.workspace.limits.queued_messages;
    let sent =
        planning.earlier.iter().filter_map(Plan::request).filter(|sent| sent.context == to.context);
    if to.open.len() + sent.count() > most as usize {
        let cause = format!(
            "The sub-agent already has {most} messages waiting (limits.queuedMessages). Wait for it first."
        );
        return Err(Code::LimitReached.because(cause));
    }
    let request = traced(errand.request.assign(
        planning.id.clone(),
        to.performer.clone(),
        to.context.clone(),
        message.to_owned(),
    ));
    check_room(errand, &request, planning)?;
    hand_over(request, to.id.as_str(), input, false)
}

fn hand_over(
    request: Request,
    sub_agent: &str,
    input: &Value,
    waits_by_default: bool,
) -> Result<Plan> {
    let waits = serde_json::from_value::<Option<bool>>(input["wait"].clone());
    let waits = waits
        .map_err(|_| invalid(TOOL, "`wait` must be true or false"))?
        .unwrap_or(waits_by_default);
    let request = Arc::new(request);
    Ok(match waits {
        true => Plan::Delegate(request),
        false => {
            let note =
                "Its report will come by itself. Go on with other work, or say what is under way.";
            Plan::Detach {
                request,
                receipt: json!({ "taskId": sub_agent, "status": "working", "note": note })
                    .to_string(),
            }
        }
    })
}

fn wait_for_all(Planning { team, earlier, .. }: &Planning<'_>) -> Plan {
    let id_of = |request: &Arc<Request>| {
        let known = team.iter().find(|sub_agent| sub_agent.context == request.context);
        known.map_or(&request.task, |sub_agent| &sub_agent.id).clone()
    };
    let working = team
        .iter()
        .filter(|sub_agent| sub_agent.is_working())
        .map(|sub_agent| sub_agent.id.clone());
    let ids: Vec<_> = working.chain(assigned(earlier).map(id_of)).collect();
    if ids.is_empty() {
        Plan::Give(Ok("No sub-agent is working.".to_owned()))
    } else {
        Plan::Await(ids)
    }
}

fn check_depth(errand: Errand<'_>) -> Result<()> {
    let (depth, most) = (errand.request.spawns, errand.workspace.limits.subagent_depth);
    if depth < most {
        return Ok(());
    }
    Err(Code::LimitReached.because(format!(
        "Sub-agents may be {most} levels deep (limits.subagentDepth), and you are at depth {depth}. Do this work yourself."
    )))
}

fn check_room(
    errand: Errand<'_>,
    request: &Request,
    Planning { team, earlier, .. }: &Planning<'_>,
) -> Result<()> {
    let is_dismissed = |sub_agent: &SubAgent| {
        earlier.iter().any(|plan| matches!(plan, Plan::Dismiss(id) if *id == sub_agent.id))
    };
    let working =
        team.iter().filter(|sub_agent| sub_agent.is_working() && !is_dismissed(sub_agent));
    let live: HashSet<_> = working
        .map(|sub_agent| &sub_agent.context)
        .chain(assigned(earlier).map(|sent| &sent.context))
        .collect();
    let most = errand.workspace.limits.live_children;
    if live.len() < most as usize || live.contains(&request.context) {
        return Ok(());
    }
    Err(Code::LimitReached.because(format!(
        "You have {most} sub-agents working, which is the most (limits.liveChildren). Wait for one or cancel one, and then try again."
    )))
}

/// The requests that these plans make of sub-agents.
fn assigned(plans: &[Plan]) -> impl Iterator<Item = &Arc<Request>> {
    plans
        .iter()
        .filter_map(Plan::request)
        .filter(|request| matches!(request.performer, Performer::SubAgent(_)))
}

fn slug_of(errand: Errand<'_>, name: &str) -> Result<String> {
    let (profiles, slug) = (errand.kinds(), name.trim().trim_start_matches('@').to_lowercase());
    if profiles.contains_key(slug.as_str()) {
        return Ok(slug);
    }
    let known = match Vec::from_iter(profiles.into_keys()).join(", ") {
        none if none.is_empty() => "Leave `agent` out".to_owned(),
        slugs => format!("The kinds are: {slugs}"),
    };
    Err(Code::NotFound
        .because(format!("There is no kind of sub-agent named {:?}. {known}.", abridge(name, 80))))
}

fn find<'a>(team: &'a [SubAgent], id: &str) -> Result<&'a SubAgent> {
    team.iter().find(|sub_agent| sub_agent.id.as_str() == id.trim()).ok_or_else(|| {
        Code::NotFound.because(format!(
            "You have no sub-agent with the taskId {:?}. The action `list` shows them.",
            abridge(id, 80)
        ))
    })
}

fn status(sub_agent: &SubAgent) -> Value {
    json!({ "taskId": sub_agent.id, "agent": sub_agent.performer.profile(), "status": sub_agent.status(), "task": sub_agent.brief })
}
