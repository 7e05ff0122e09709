//! `manage-jobs`: an agent sets up reminders and recurring work, as the person's own stored jobs.

use std::sync::{Arc, LazyLock};

use dispatchd_domain::{
    Audit, BuiltIn, CallId, CallResult, JobHome, JobSpec, Layer, Paging, Principal, Recipient,
    ResourcePath, Result, Timestamp, Trigger,
};
use dispatchd_models::Tool;
use dispatchd_store::{Planned, ResourceId};
use dispatchd_turn::Plan;
use dispatchd_workspace::{Clock, Schedule, parse_span};
use serde_json::{Map, Value, json};

use super::{Due, Errand, REPEATABLE, approval, invalid, object_of, optional_text, pause, text};
use crate::{
    Agents, jobs, outlasting,
    resources::{Change, Edit},
};

const TOOL: BuiltIn = BuiltIn::ManageJobs;
const ACTIONS: [&str; 5] = ["create", "list", "pause", "resume", "delete"];
const MAX_LISTED: u16 = 1000;

pub(super) fn tool() -> Tool {
    static SCHEMA: LazyLock<Arc<Value>> = LazyLock::new(|| {
        let properties = json!({
            "action": { "type": "string", "enum": ACTIONS },
            "name": { "type": "string", "description": "Like weekly-report." },
            "prompt": { "type": "string", "description": "What to do then. The run does not see this conversation." },
            "schedule": { "type": "string", "description": "A cron line, a time like 2027-03-05 09:00, or a wait like 2h." },
            "once": { "type": "boolean", "description": "Only the cron line's next time." },
            "replace": { "type": "boolean", "description": "Change the job of this name." },
            "timezone": { "type": "string", "description": "The person's, like Europe/Berlin." },
            "event": { "type": "string" },
            "condition": { "type": "string", "description": "CEL on `event`." },
            "deliverTo": { "type": "string", "description": "The default is this chat." },
        });
        object_of(properties, &["action"])
    });
    let description = "Sets up reminders and recurring work. `create` asks for the person's approval. `list` also gives the time.";
    Tool { name: TOOL.to_string(), description: description.to_owned(), schema: SCHEMA.clone() }
}

pub(super) fn plan(errand: Errand<'_>, input: &Value) -> Result<Plan> {
    if action(input)? != "create" {
        return Ok(REPEATABLE);
    }
    let (path, file) = (path(input)?, file(errand, input)?);
    let checked = errand.workspace.check_resource(
        Layer::Personal,
        &path,
        &file,
        &errand.request.principal.subject,
    )?;
    let Some(spec) = checked.job else {
        return Err(invalid(TOOL, "`name` must be like weekly-report"));
    };
    jobs::check_has_a_time(&spec)?;
    let mut shown = describe(&spec);
    if input["replace"] == true {
        shown["replace"] = true.into();
    }
    Ok(pause(errand, approval(TOOL, shown)))
}

pub(super) async fn run(agents: &Agents, errand: Errand<'_>, due: &Due) -> CallResult {
    let (input, file) = (due.call.target().1, &mut String::new());
    let (operation, change, done) = match action(input)? {
        "create" => {
            *file = self::file(errand, input)?;
            ("resource.write", Change::Write(file), "saved")
        }
        "pause" => ("resource.write", Change::Enable(false), "paused"),
        "resume" => ("resource.write", Change::Enable(true), "resumed"),
        "delete" => ("resource.delete", Change::Delete, "deleted"),
        _ => return outlasting(|| list(agents, errand)).await,
    };
    let path = match (change, path(input)?) {
        (Change::Write(_), wanted) if input["replace"] != true => {
            outlasting(|| free_path(agents, errand, &wanted, &due.id)).await?
        }
        (_, path) => path,
    };
    let audit = Audit::new(errand.request.trail(), operation, path.as_str());
    let edit = Edit {
        base: None,
        member: errand.member,
        layer: Layer::Personal,
        path: &path,
        change,
        call: Some(&due.id),
        audit,
    };
    outlasting(|| agents.resource_edit(&edit)).await?;
    let (principal, name) = (&errand.request.principal, path.name());
    let id = JobSpec::stored_id(&principal.subject, name);
    let saved = outlasting(|| agents.store.job_get(&principal.org, &id)).await?;
    let detail = saved
        .filter(|job| may_show(errand, &job.spec))
        .map(|job| format!(" {}", describe(&job.spec)))
        .unwrap_or_default();
    Ok(format!("The job {name} is {done}.{detail}"))
}

/// Models give two reminders one name, and the second must not take the place of the first.
async fn free_path(
    agents: &Agents,
    errand: Errand<'_>,
    wanted: &ResourcePath,
    call: &CallId,
) -> Result<ResourcePath> {
    let Principal { org, subject, .. } = &errand.request.principal;
    let (mut path, mut number) = (wanted.clone(), 1);
    loop {
        let id = ResourceId { org: org.clone(), owner: subject.clone(), path };
        let job = agents.store.job_get(org, &JobSpec::stored_id(subject, id.path.name())).await?;
        let is_done =
            |job: Planned| job.spec.enabled && job.spec.pattern().is_none() && job.due_at.is_none();
        if job.is_none_or(is_done) || agents.store.resource_made_by(&id, call).await?.is_some() {
            return Ok(id.path);
        }
        number += 1;
        path = ResourcePath::job(&format!("{:.34}-{number}", wanted.name()))?;
    }
}

/// Where others can read, only a job that delivers there is theirs to know of.
fn may_show(Errand { request, .. }: Errand<'_>, spec: &JobSpec) -> bool {
    match (request.chat.as_ref().filter(|chat| chat.shared), &spec.deliver_to) {
        (None, _) => true,
        (Some(here), Some(Recipient::Chat(there))) => here.chat_key() == there.chat_key(),
        (Some(_), _) => false,
    }
}

fn action(input: &Value) -> Result<&str> {
    let action = text(TOOL, input, "action")?;
    ACTIONS
        .contains(&action)
        .then_some(action)
        .ok_or_else(|| invalid(TOOL, &format!("`action` must be one of {}", ACTIONS.join(", "))))
}

fn path(input: &Value) -> Result<ResourcePath> {
    ResourcePath::job(text(TOOL, input, "name")?.trim())
}

/// The job as a file. Each value is JSON, which is YAML too, so none can add a key.
fn file(Errand { request, .. }: Errand<'_>, input: &Value) -> Result<String> {
    let mut keys = Map::from_iter([("app".to_owned(), json!(request.app))]);
    keys.extend(
        request.chat.as_ref().map(|chat| ("deliverTo".to_owned(), chat.to_string().into())),
    );
    for key in ["schedule", "timezone", "event", "condition", "deliverTo"] {
        keys.extend(
            optional_text(TOOL, input, key)?.map(|value| (key.to_owned(), value.trim().into())),
        );
    }
    // From when it was asked for, so that what was approved is what is stored.
    let asked_at = request.task.generated_at();
    let zone = optional_text(TOOL, input, "timezone")?.unwrap_or("UTC").trim();
    if let Some(when) = optional_text(TOOL, input, "schedule")?.map(str::trim) {
        let once = match parse_span(when.trim_start_matches("in ")) {
            Some(wait) => Some(asked_at.plus(wait)),
            None if input["once"] == true => Schedule::parse(when, zone)?.after(asked_at),
            None => None,
        };
        if let Some(time) = once {
            keys.insert("schedule".to_owned(), Clock::of(zone)?.exactly(time).into());
        }
    }
    let front: String = keys.iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
    Ok(format!("---\n{front}---\n{}\n", text(TOOL, input, "prompt")?.trim()))
}

async fn list(agents: &Agents, errand: Errand<'_>) -> CallResult {
    let principal = &errand.request.principal;
    let (paging, last) =
        (Paging { size: MAX_LISTED, after: None }, Paging { size: 1, after: None });
    let mut listed = Vec::new();
    for Planned { spec, .. } in
        agents.store.job_list(&principal.org, Some(&principal.subject), &paging).await?.items
    {
        if spec.home != JobHome::Personal || !may_show(errand, &spec) {
            continue;
        }
        let mut job = describe(&spec);
        if let Some(run) =
            agents.store.run_list(&principal.org, &spec.id(), &last).await?.items.pop()
        {
            job["lastRun"] = format!("{} {}", run.state.as_str(), run.note).trim_end().into();
        }
        listed.push(job);
    }
    Ok(json!({ "now": Clock::UTC.spell(Timestamp::now()), "jobs": listed }).to_string())
}

fn describe(spec: &JobSpec) -> Value {
    let mut job = match &spec.trigger {
        Trigger::Schedule { when, zone, .. } => {
            let next =
                jobs::next_times(spec, 3).into_iter().map(|time| jobs::clock(spec).spell(time));
            json!({ "name": spec.name, "schedule": when, "timezone": zone, "next": Vec::from_iter(next) })
        }
        Trigger::Event { pattern, condition } => {
            json!({ "name": spec.name, "event": pattern, "condition": condition })
        }
    };
    job["enabled"] = spec.enabled.into();
    job["deliverTo"] = spec
        .deliver_to
        .as_ref()
        .map_or_else(
            || "nowhere: its answers are only in `dispatchd tasks`".to_owned(),
            ToString::to_string,
        )
        .into();
    job["prompt"] = spec.prompt.as_str().into();
    job
}
