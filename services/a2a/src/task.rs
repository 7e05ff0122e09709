//! A task as A2A shows it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::SystemTime,
};

use a2a::{Artifact, PartContent, TaskStatus};
use dispatchd_domain::{
    Code, File, Need, Outcome, Pause, Performer, Result, Task, TaskState, Usage,
};
use serde_json::{Value, json};

use crate::{
    message::{asked, said},
    pause_to_wire,
};

/// The id of the artifact that holds the answer.
pub const ANSWER: &str = "answer";
const WIDGET: &str = "widget";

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
pub fn task_to_wire(task: &Task, History(length): History, files: &[File]) -> Result<a2a::Task> {
    let status = status(task);
    let history = (length > 0).then(|| {
        let mut messages: Vec<_> =
            [asked(&task.request)].into_iter().chain(status.message.clone()).collect();
        messages.split_off(messages.len().saturating_sub(length))
    });
    let answer = match &task.outcome {
        Some(Outcome::Completed(answer)) => Some(answer_artifact(task, answer)),
        Some(Outcome::Failed(_) | Outcome::Canceled) | None => None,
    };
    let files = files.iter().enumerate().map(|(n, file)| Ok(file_artifact(n, file, file.bytes()?)));
    let artifacts = answer.map(Ok).into_iter().chain(files).collect::<Result<Vec<_>>>()?;
    let artifacts = Some(artifacts).filter(|artifacts| !artifacts.is_empty());
    let (id, context_id) = (task.id().to_string(), task.request.context.to_string());
    Ok(a2a::Task { id, context_id, status, artifacts, history, metadata: metadata(task) })
}

/// The answer to a stranger's call of an action, which leaves no task behind.
pub fn invoked(result: Value) -> a2a::Message {
    a2a::Message::new(a2a::Role::Agent, vec![a2a::Part::data(result)])
}

pub(crate) fn status(task: &Task) -> TaskStatus {
    let ended = |text: &str| Some(said(&task.request, format!("{}.end", task.id()), text));
    let (state, message) = match &task.outcome {
        None if task.pauses.is_empty() => (a2a::TaskState::Working, None),
        None if task.state() == TaskState::AuthRequired => {
            (a2a::TaskState::AuthRequired, Some(waiting(task)))
        }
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

/// Calls that wait on the same budget or sign-in have the same thing to say.
fn said_once(pauses: &[Arc<Pause>]) -> impl Iterator<Item = &Arc<Pause>> {
    let mut said = HashSet::new();
    pauses.iter().filter(move |pause| match &pause.need {
        Need::Budget(shortfall) => said.insert(&shortfall.ledger),
        Need::SignIn(need) => said.insert(&need.url),
        Need::Approval(_) | Need::Question(_) => true,
    })
}

/// An action's result is data, and a model's is text.
pub(crate) fn answer_artifact(task: &Task, text: &str) -> Artifact {
    let is_data = matches!(task.request.performer, Performer::Action(_));
    let data = is_data.then(|| serde_json::from_str(text).ok()).flatten();
    artifact(ANSWER.to_owned(), ANSWER, data.map_or_else(|| a2a::Part::text(text), a2a::Part::data))
}

/// `bytes` are all or some of the file's.
pub(crate) fn file_artifact(place: usize, file: &File, bytes: Vec<u8>) -> Artifact {
    if let Some(widget) = &file.widget {
        let text = a2a::Part::text(String::from_utf8_lossy(&bytes));
        let metadata = Some([(WIDGET.to_owned(), json!(widget))].into());
        return Artifact {
            metadata,
            ..artifact(format!("{WIDGET}-{}", place + 1), &widget.title, text)
        };
    }
    let media_type = mime_guess::from_path(&file.name).first_or_octet_stream();
    let part = a2a::Part::raw(bytes).with_filename(&file.name).with_media_type(media_type.as_ref());
    artifact(format!("file-{}", place + 1), &file.name, part)
}

fn artifact(artifact_id: String, name: &str, part: a2a::Part) -> Artifact {
    let (name, parts) = (Some(name.to_owned()), vec![part]);
    Artifact { artifact_id, name, parts, description: None, metadata: None, extensions: None }
}

/// The text of each table and chart in artifacts, for a client.
pub fn widgets_of(artifacts: &[Artifact]) -> impl Iterator<Item = &str> {
    let is_widget = |artifact: &&Artifact| {
        artifact.metadata.as_ref().is_some_and(|metadata| metadata.contains_key(WIDGET))
    };
    artifacts
        .iter()
        .filter(is_widget)
        .flat_map(|artifact| &artifact.parts)
        .filter_map(a2a::Part::as_text)
}

/// The files in artifacts, for a client. Parts of one name in a row are the chunks of one file.
pub fn files_of(artifacts: &[Artifact]) -> Vec<File> {
    let mut files = Vec::<(&str, Vec<u8>)>::new();
    for artifact in artifacts {
        let before = files.len();
        for part in &artifact.parts {
            let PartContent::Raw(bytes) = &part.content else { continue };
            let name = part.filename.as_ref().or(artifact.name.as_ref()).map_or("", String::as_str);
            match files[before..].last_mut().filter(|(last, _)| *last == name) {
                Some((_, whole)) => whole.extend(bytes),
                None => files.push((name, bytes.clone())),
            }
        }
    }
    files
        .into_iter()
        .filter(|(_, bytes)| !bytes.is_empty())
        .map(|(name, bytes)| File::new(name, &bytes))
        .collect()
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
