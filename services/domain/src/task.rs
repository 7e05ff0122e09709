use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

use crate::{AppName, CallId, ContextId, Error, MessageId, Part, Principal, TaskId, Trail, Usage};

/// A message to an app, with all that is needed to answer it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub task: TaskId,
    /// The task at the top of the delegation tree.
    pub root: TaskId,
    pub app: AppName,
    pub context: ContextId,
    pub message: MessageId,
    pub principal: Principal,
    pub parts: Vec<Part>,
    /// The apps that passed this on, the first one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<AppName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
}

/// The task that delegated, and its `call-agent` call that waits for the answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub task: TaskId,
    pub call: CallId,
}

impl Request {
    /// A request from outside: the root of a new tree.
    pub fn new(
        app: AppName,
        principal: Principal,
        message: MessageId,
        context: ContextId,
        parts: Vec<Part>,
    ) -> Self {
        let task = TaskId::generate();
        Self {
            root: task.clone(),
            task,
            app,
            context,
            message,
            principal,
            parts,
            callers: Vec::new(),
            parent: None,
        }
    }

    /// The request that `call` makes of `app`, on behalf of the same person. Images go along,
    /// since a model cannot put them in its own message.
    pub fn delegate(&self, call: CallId, app: AppName, context: ContextId, text: String) -> Self {
        let images = self.parts.iter().filter(|part| matches!(part, Part::Image { .. }));
        Self {
            task: TaskId::generate(),
            root: self.root.clone(),
            app,
            context,
            message: (&call).into(),
            principal: self.principal.clone(),
            parts: [Part::Text(text)].into_iter().chain(images.cloned()).collect(),
            callers: self.callers.iter().chain([&self.app]).cloned().collect(),
            parent: Some(Parent { task: self.task.clone(), call }),
        }
    }

    pub fn trail(&self) -> Trail {
        Trail {
            principal: self.principal.clone(),
            agents: self.callers.iter().chain([&self.app]).cloned().collect(),
            task: Some(self.root.clone()),
        }
    }

    pub fn reply_to(&self) -> Option<&CallId> {
        self.parent.as_ref().map(|parent| &parent.call)
    }
}

/// A request and what has become of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub request: Arc<Request>,
    pub outcome: Option<Outcome>,
    /// What the task and those it delegated to have spent. Counted when it ends.
    pub usage: Usage,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Task {
    pub fn id(&self) -> &TaskId {
        &self.request.task
    }

    pub fn state(&self) -> TaskState {
        self.outcome.as_ref().map_or(TaskState::Working, Outcome::state)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Completed(String),
    Failed(Error),
    Canceled,
}

impl Outcome {
    pub fn state(&self) -> TaskState {
        match self {
            Self::Completed(_) => TaskState::Completed,
            Self::Failed(_) => TaskState::Failed,
            Self::Canceled => TaskState::Canceled,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskState {
    Working,
    Completed,
    Failed,
    Canceled,
}

impl TaskState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
        }
    }
}

/// Milliseconds since the Unix epoch: the one form of time that both engines store alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        Self(millis.try_into().unwrap_or(i64::MAX))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0.try_into().unwrap_or_default())
    }
}
