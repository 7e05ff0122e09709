//! A task as A2A shows it.

use std::{collections::HashMap, time::SystemTime};

use a2a::{Artifact, TaskStatus};
use dispatchd_domain::{Code, Outcome, Result, Task, Usage};
use serde_json::{Value, json};

use crate::message::{asked, said};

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
    let (state, text) = match &task.outcome {
        None => (a2a::TaskState::Working, None),
        Some(Outcome::Completed(answer)) => (a2a::TaskState::Completed, Some(answer.as_str())),
        Some(Outcome::Failed(error)) => (a2a::TaskState::Failed, Some(error.message.as_str())),
        Some(Outcome::Canceled) => (a2a::TaskState::Canceled, Some("The task was canceled.")),
    };
    let message = text.map(|text| said(&task.request, format!("{}.end", task.id()), text));
    TaskStatus { state, message, timestamp: Some(SystemTime::from(task.updated_at).into()) }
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
    let Usage { input, output, cache_read, cache_write, usd } = task.usage;
    let usage = json!({ "inputTokens": input, "outputTokens": output, "cacheReadTokens": cache_read, "cacheWriteTokens": cache_write, "usd": usd });
    let mut metadata = HashMap::from([("usage".to_owned(), usage)]);
    if let Outcome::Failed(error) = task.outcome.as_ref()? {
        metadata.insert("errorCode".to_owned(), error.code.as_str().into());
    }
    Some(metadata)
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
