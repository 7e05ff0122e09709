//! A task's live events as A2A's stream items.

use std::{collections::HashMap, time::SystemTime};

use a2a::{StreamResponse, TaskArtifactUpdateEvent, TaskStatus, TaskStatusUpdateEvent};
use dispatchd_domain::{Activity, Event, MessageId, Outcome, Task};
use serde_json::Value;

use crate::{message::said, task};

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

fn chunk(task: &Task, text: &str, append: bool, last: bool) -> StreamResponse {
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id: task.id().to_string(),
        context_id: task.request.context.to_string(),
        artifact: task::artifact(text),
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
