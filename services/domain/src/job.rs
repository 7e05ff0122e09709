//! Work that starts by itself, at a time or on an event. These shapes are a file format.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Address, AppName, Code, Error, Part, Result, abridge};

/// What the subject starts with of a job that runs as nobody in particular.
pub const JOB_PREFIX: &str = "job:";

/// What the name starts with of the event that an action has run. Nothing else may send one.
pub const ACTION_EVENTS: &str = "action.";

const MAX_EVENT_NAME_BYTES: usize = 200;

/// A job's definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSpec {
    pub home: JobHome,
    pub app: AppName,
    pub name: String,
    pub trigger: Trigger,
    pub enabled: bool,
    /// A subject.
    pub run_as: String,
    pub deliver_to: Option<Recipient>,
    pub on_failure: Option<Recipient>,
    pub prompt: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobHome {
    Files,
    Shared,
    /// It belongs to the person whom it runs as.
    Personal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Schedule {
        /// A cron line, or one time.
        when: String,
        zone: String,
        /// Whether a time that passed in an outage gets one late run.
        catches_up: bool,
    },
    Event {
        /// An event's name, or how names begin and then `*`.
        pattern: String,
        /// CEL.
        condition: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recipient {
    /// A destination, which is looked up at each use.
    Saved(String),
    Chat(Address),
}

/// All that one run needs, so that it outlasts a change to its job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunOrder {
    pub spec: JobSpec,
    /// The event, as quoted data.
    pub event: Option<Part>,
    /// The ids of the jobs whose runs have led to this one.
    pub causes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Queued,
    Running,
    Completed,
    /// It completed, and had nothing to say.
    Quiet,
    Failed,
    Canceled,
    /// Its time passed in an outage.
    Missed,
    /// It would have overlapped, looped or passed a limit.
    Skipped,
    /// Whom it runs as may no longer run it.
    Stopped,
}

impl JobSpec {
    /// Its key in its organization.
    pub fn id(&self) -> String {
        match self.home {
            JobHome::Files => format!("files/{}/{}", self.app, self.name),
            JobHome::Shared => Self::stored_id("", &self.name),
            JobHome::Personal => Self::stored_id(&self.run_as, &self.name),
        }
    }

    /// The key of the job that a stored resource defines.
    pub fn stored_id(owner: &str, name: &str) -> String {
        format!("stored/{owner}/{name}")
    }

    /// The events that it waits for, if it is enabled.
    pub fn pattern(&self) -> Option<&str> {
        match &self.trigger {
            Trigger::Event { pattern, .. } if self.enabled => Some(pattern),
            Trigger::Event { .. } | Trigger::Schedule { .. } => None,
        }
    }

    pub fn awaits(&self, event: &str) -> bool {
        self.pattern().is_some_and(|pattern| {
            pattern.strip_suffix('*').map_or(pattern == event, |start| event.starts_with(start))
        })
    }
}

/// An event's name in lower case, as jobs match it.
pub fn event_name(text: &str) -> Result<String> {
    let name = text.trim().to_lowercase();
    let fits = (1..=MAX_EVENT_NAME_BYTES).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-:/".contains(c));
    fits.then_some(name).ok_or_else(|| {
        Code::InvalidInput.because(format!(
            "{:?} is not an event's name, which is up to {MAX_EVENT_NAME_BYTES} of a-z, 0-9 and . _ - : /",
            abridge(text, 80)
        ))
    })
}

impl fmt::Display for JobSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.app, self.name)
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Saved(name) => f.write_str(name),
            Self::Chat(address) => address.fmt(f),
        }
    }
}

impl RunState {
    const ALL: [Self; 9] = [
        Self::Queued,
        Self::Running,
        Self::Completed,
        Self::Quiet,
        Self::Failed,
        Self::Canceled,
        Self::Missed,
        Self::Skipped,
        Self::Stopped,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Quiet => "quiet",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::Missed => "missed",
            Self::Skipped => "skipped",
            Self::Stopped => "stopped",
        }
    }
}

impl FromStr for RunState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = Self::ALL.into_iter().find(|state| state.as_str() == text);
        known.ok_or_else(|| Code::Internal.because(format!("{text:?} is not the state of a run")))
    }
}
