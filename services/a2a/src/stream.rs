//! A task's live events as A2A's stream items.

use std::{collections::HashMap, time::SystemTime};

use a2a::{Artifact, StreamResponse, TaskArtifactUpdateEvent, TaskStatus, TaskStatusUpdateEvent};
use dispatchd_domain::{Activity, Event, File, MessageId, Outcome, Result, Task};
use serde_json::Value;

use crate::{message::said, task};

/// Well below the 4 MiB that gRPC's clients take in one message.
const FILE_CHUNK_BYTES: usize = 192 << 10;

/// Tells one listener. Put together by `append`, the chunks that it sends are exactly the answer.
#[derive(Default)]
pub struct Narrator {
    /// The artifact as the listener has it.
    told: String,
}

impl Narrator {
    /// `task` is as it stands after `event`. Text must come with no gap or overlap.
    pub fn tell(&mut self, task: &Task, event: &Event) -> Vec<StreamResponse> {
        match event {
            Event::Text { offset, text, .. } => {
                if *offset == 0 {
                    self.told.clear();
                }
                self.told.push_str(text);
                vec![chunk(task, text, *offset > 0, false)]
            }
            Event::Activity { app, agent, depth, activity } => {
                let kind = match activity {
                    Activity::Delegated { .. } => "delegated",
                    Activity::Called { .. } => "called",
                    Activity::CallFailed { .. } => "callFailed",
                    Activity::Held { .. } => "held",
                };
                vec![progress(
                    task,
                    &activity.line(agent),
                    [
                        ("activity", kind.into()),
                        ("app", app.as_str().into()),
                        ("depth", (*depth).into()),
                    ],
                )]
            }
            Event::Delayed(error) => {
                vec![progress(task, &error.message, [("activity", "delayed".into())])]
            }
            Event::PausesChanged => vec![update(task, task::status(task), None)],
            Event::Ended { outcome, .. } => {
                let last = match outcome {
                    Outcome::Completed(answer) => Some(match answer.strip_prefix(&self.told) {
                        Some(rest) if !self.told.is_empty() => chunk(task, rest, true, true),
                        _ => chunk(task, answer, false, true),
                    }),
                    Outcome::Failed(_) | Outcome::Canceled => None,
                };
                last.into_iter()
                    .chain([update(task, task::status(task), task::metadata(task))])
                    .collect()
            }
        }
    }
}

/// A file as the chunks of its artifact. `place` is its own among the task's.
pub fn file_chunks(task: &Task, place: usize, file: &File) -> Result<Vec<StreamResponse>> {
    let bytes = file.bytes()?;
    let count = bytes.len().div_ceil(FILE_CHUNK_BYTES).max(1);
    let chunk = |n: usize| {
        let piece = bytes.chunks(FILE_CHUNK_BYTES).nth(n).unwrap_or_default().to_vec();
        artifact_update(task, task::file_artifact(place, file, piece), n > 0, n + 1 == count)
    };
    Ok((0..count).map(chunk).collect())
}

fn chunk(task: &Task, text: &str, append: bool, last: bool) -> StreamResponse {
    artifact_update(task, task::answer_artifact(task, text), append, last)
}

fn artifact_update(task: &Task, artifact: Artifact, append: bool, last: bool) -> StreamResponse {
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id: task.id().to_string(),
        context_id: task.request.context.to_string(),
        artifact,
        append: Some(append),
        last_chunk: Some(last),
        metadata: None,
    })
}

fn progress(
    task: &Task,
    text: &str,
    metadata: impl IntoIterator<Item = (&'static str, Value)>,
) -> StreamResponse {
    let message = Some(said(&task.request, MessageId::generate().to_string(), text));
    let status = TaskStatus {
        state: a2a::TaskState::Working,
        message,
        timestamp: Some(SystemTime::now().into()),
    };
    update(
        task,
        status,
        Some(metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
    )
}

fn update(
    task: &Task,
    status: TaskStatus,
    metadata: Option<HashMap<String, Value>>,
) -> StreamResponse {
    let (task_id, context_id) = (task.id().to_string(), task.request.context.to_string());
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent { task_id, context_id, status, metadata })
}
