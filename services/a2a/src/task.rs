//! A task as A2A shows it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::SystemTime,
};

use a2a::{Artifact, TaskStatus};
use dispatchd_domain::{Code, Need, Outcome, Pause, Performer, Result, Task, Usage};
use serde_json::{Value, json};

use crate::{
    message::{asked, said},
    pause_to_wire,
};

/// How many of a task's messages to show.
#[derive(Clone, Copy, Debug)]
pub struct History(usize);

impl History {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(usize::MAX);

    pub(crate) fn read(length: Option<i32>) -> Result<Self> {
        let negative = |_| Code::InvalidInput.because("`historyLength` cannot be negative.");
        length.map_or(Ok(Self::ALL), |length| length.try_into().map(Self).map_err(negative))
    }
}

/// The answer is both the task's artifact and its status message, since clients look in either.
pub fn task_to_wire(task: &Task, History(length): History) -> a2a::Task {
    let status = status(task);
    let history = (length > 0).then(|| {
        let mut messages: Vec<_> =
            [asked(&task.request)].into_iter().chain(status.message.clone()).collect();
        messages.split_off(messages.len().saturating_sub(length))
    });
    let artifacts = match &task.outcome {
        Some(Outcome::Completed(answer)) => Some(vec![artifact(answer)]),
        Some(Outcome::Failed(_) | Outcome::Canceled) | None => None,
    };
    let (id, context_id) = (task.id().to_string(), task.request.context.to_string());
    a2a::Task { id, context_id, status, artifacts, history, metadata: metadata(task) }
}

pub(crate) fn status(task: &Task) -> TaskStatus {
    let ended = |text: &str| Some(said(&task.request, format!("{}.end", task.id()), text));
    let (state, message) = match &task.outcome {
        None if task.pauses.is_empty() => (a2a::TaskState::Working, None),
        None => (a2a::TaskState::InputRequired, Some(waiting(task))),
        Some(Outcome::Completed(answer)) => (a2a::TaskState::Completed, ended(answer)),
        Some(Outcome::Failed(error)) => (a2a::TaskState::Failed, ended(&error.message)),
        Some(Outcome::Canceled) => (a2a::TaskState::Canceled, ended("The task was canceled.")),
    };
    TaskStatus { state, message, timestamp: Some(SystemTime::from(task.updated_at).into()) }
}

/// The text for people, and one data part for each thing that is waited for.
fn waiting(task: &Task) -> a2a::Message {
    let lines = Vec::from_iter(said_once(&task.pauses).map(|pause| pause.line()));
    let newest = task.pauses.last().map(|pause| pause.id.as_str()).unwrap_or_default();
    let mut message =
        said(&task.request, format!("{newest}.{}", task.pauses.len()), &lines.join("\n"));
    let data = task.pauses.iter().map(|pause| json!({ pause.need.kind(): pause_to_wire(pause) }));
    message.parts.extend(data.map(a2a::Part::data));
    message
}

/// Sub-agents that wait on the same budget have the same thing to say.
fn said_once(pauses: &[Arc<Pause>]) -> impl Iterator<Item = &Arc<Pause>> {
    let mut ledgers = HashSet::new();
    pauses.iter().filter(move |pause| match &pause.need {
        Need::Budget(shortfall) => ledgers.insert(&shortfall.ledger),
        Need::Approval(_) | Need::Question(_) => true,
    })
}

pub(crate) fn artifact(text: &str) -> Artifact {
    let (artifact_id, parts) = ("answer".to_owned(), vec![a2a::Part::text(text)]);
    Artifact {
        name: Some(artifact_id.clone()),
        artifact_id,
        parts,
        description: None,
        metadata: None,
        extensions: None,
    }
}

pub(crate) fn metadata(task: &Task) -> Option<HashMap<String, Value>> {
    let mut metadata = HashMap::new();
    let mut add = |key: &str, value| metadata.insert(key.to_owned(), value);
    if let Some(parent) = &task.request.parent {
        add("parentTaskId", json!(parent.task));
    }
    if let Performer::Action(action) = &task.request.performer {
        add("action", json!(action));
    }
    if task.outcome.is_some() {
        let Usage { input, output, cache_read, cache_write, usd } = task.usage;
        add(
            "usage",
            json!({ "inputTokens": input, "outputTokens": output, "cacheReadTokens": cache_read, "cacheWriteTokens": cache_write, "usd": usd }),
        );
    }
    if let Some(Outcome::Failed(error)) = &task.outcome {
        add("errorCode", error.code.as_str().into());
    }
    Some(metadata).filter(|metadata| !metadata.is_empty())
}

/// What an ended task spent, for a client.
pub fn usage_of(task: &a2a::Task) -> Option<Usage> {
    let usage = task.metadata.as_ref()?.get("usage")?;
    Some(Usage {
        input: usage["inputTokens"].as_u64()?,
        output: usage["outputTokens"].as_u64()?,
        cache_read: usage["cacheReadTokens"].as_u64()?,
        cache_write: usage["cacheWriteTokens"].as_u64()?,
        usd: usage["usd"].as_f64()?,
    })
}
