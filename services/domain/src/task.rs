use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

use crate::{Error, Need, Pause, Request, TaskId, Usage};

/// A request and what has become of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub request: Arc<Request>,
    pub outcome: Option<Outcome>,
    /// What it waits for from people, the oldest first. Only a root has any: those of its tree,
    /// and those of a turn that it is queued behind.
    pub pauses: Vec<Arc<Pause>>,
    /// What the task and those it delegated to have spent. Counted when it ends.
    pub usage: Usage,
    /// Whether it has files to give with its answer. They are read apart, since they may be big.
    pub has_files: bool,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

impl Task {
    pub fn id(&self) -> &TaskId {
        &self.request.task
    }

    pub fn state(&self) -> TaskState {
        match &self.outcome {
            Some(outcome) => outcome.state(),
            None if self.pauses.is_empty() => TaskState::Working,
            None if self.pauses.iter().any(|pause| matches!(pause.need, Need::SignIn(_))) => {
                TaskState::AuthRequired
            }
            None => TaskState::InputRequired,
        }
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
    InputRequired,
    AuthRequired,
    Completed,
    Failed,
    Canceled,
}

impl TaskState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::InputRequired => "input-required",
            Self::AuthRequired => "auth-required",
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

    /// Zero if `earlier` is not, as can be when another machine's clock gave it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or_default())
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
