//! What a task is doing right now. Events are never stored, and any of them may be lost.

use serde::{Deserialize, Serialize};

use crate::{AppName, Error, Outcome, Timestamp, Usage};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Text from the model. A new `attempt` replaces all before it; `offset` counts bytes in one.
    Text {
        attempt: u64,
        offset: usize,
        text: String,
    },
    /// A step by this task, or by one `depth` delegations below it.
    Activity {
        app: AppName,
        /// See [`crate::Request::agent`].
        agent: String,
        depth: usize,
        activity: Activity,
    },
    /// The task is safe but cannot go on for now.
    Delayed(Error),
    /// Its pauses may have changed. They are read from SQL, so the order of these does not matter.
    PausesChanged,
    Ended {
        outcome: Outcome,
        usage: Usage,
        at: Timestamp,
        has_files: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Delegated {
        to: String,
        message: String,
    },
    Called {
        tool: String,
        input: String,
    },
    CallFailed {
        tool: String,
        cause: String,
    },
    /// A remote agent waits for a person of its own.
    Held {
        cause: String,
    },
}

impl Activity {
    /// A line for people, about what `agent` does.
    pub fn line(&self, agent: &str) -> String {
        match self {
            Self::Delegated { to, message } => format!("{agent} asks {to}: {message}"),
            Self::Called { tool, input } => format!("{agent} calls {tool} {input}"),
            Self::CallFailed { tool, cause } => format!("{agent} could not use {tool}: {cause}"),
            Self::Held { cause } => format!("{agent} waits for someone there: {cause}"),
        }
    }
}
