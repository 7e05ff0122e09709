//! An agent's turn as a pure state machine: model call, parallel tool calls, results, answer.
//!
//! [`Turn::next`] takes an [`Input`] and gives a [`Decision`]. Whoever drives it commits the
//! entries and then starts the effects. The state changes only by entries, so [`Turn::replay`]
//! of the journal rebuilds it on any node.

mod compact;
mod decide;
mod fold;
mod program;
mod state;
mod team;
mod timeline;

use std::sync::Arc;

pub use compact::Summary;
use dispatchd_domain::{
    Audit, CallId, CallResult, Entry, Error, Notice, Pause, Reply, Request, TaskId, ToolCall, Usage,
};
pub use program::Wave;
pub use state::{Resumption, Turn};
pub use timeline::{Deed, Moment, timelines};

#[derive(Clone, Debug)]
pub enum Input {
    Notice(Notice),
    /// The effect [`Effect::CallModel`] with this `since` has ended.
    Thought {
        since: u64,
        thought: Thought,
    },
    CallEnded {
        call: CallId,
        result: CallResult,
    },
    /// A running call has stopped for a person, with nothing done that running it again would do twice.
    CallPaused {
        call: CallId,
        pause: Arc<Pause>,
    },
    /// A program can do no more until these calls have ended. There is one plan for each. A program
    /// that has finished is a call that has ended.
    ProgramCalled {
        call: CallId,
        calls: Vec<ToolCall>,
        plans: Vec<Plan>,
    },
}

/// What came of being due to call the model.
#[derive(Clone, Debug)]
pub enum Thought {
    /// There is one plan for each call.
    Replied {
        reply: Reply,
        plans: Vec<Plan>,
    },
    /// The history was too long, so the call went on shortening it.
    Summarized(Summary),
    /// See [`Entry::Unanswered`].
    Unanswered {
        usage: Usage,
        overflowed: bool,
    },
    Paused(Arc<Pause>),
    Failed(Error),
}

/// What to do about one tool call.
#[derive(Clone, Debug)]
pub enum Plan {
    Run {
        repeatable: bool,
    },
    /// Run it as a program, which makes calls of its own.
    Program,
    /// Run nothing, and give the model this.
    Give(CallResult),
    Pause(Arc<Pause>),
    /// The call's result is the other agent's answer.
    Delegate(Arc<Request>),
    /// The call's result is `receipt`, and the sub-agent reports later.
    Detach {
        request: Arc<Request>,
        receipt: String,
    },
    /// The call's result is these sub-agents' reports.
    Await(Vec<TaskId>),
    /// Cancel this sub-agent.
    Dismiss(TaskId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// `since` tells this model call from any earlier one whose answer may still arrive.
    CallModel { since: u64 },
    /// `marked` says that the journal records the start, which a call unsafe to repeat requires.
    RunCall { call: CallId, marked: bool },
    /// Runs a program on, now that this many waves of its calls have ended.
    RunProgram { call: CallId, waves: usize },
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub entries: Vec<Entry>,
    /// To be committed with the entries.
    pub audits: Vec<Audit>,
    pub effects: Vec<Effect>,
}

impl Plan {
    /// The task that it makes, if any.
    pub fn request(&self) -> Option<&Arc<Request>> {
        match self {
            Self::Delegate(request) | Self::Detach { request, .. } => Some(request),
            Self::Run { .. }
            | Self::Program
            | Self::Give(_)
            | Self::Pause(_)
            | Self::Await(_)
            | Self::Dismiss(_) => None,
        }
    }
}

impl Decision {
    /// Whether the entries must be committed before the effects start. Those that only restate
    /// the inbox are durable already, and ride with the next commit.
    pub fn needs_commit(&self) -> bool {
        self.entries.iter().any(|entry| {
            !matches!(entry, Entry::Asked(_) | Entry::CallAnswered { .. } | Entry::Reported { .. })
        })
    }

    pub fn append(&mut self, later: Self) {
        self.entries.extend(later.entries);
        self.audits.extend(later.audits);
        self.effects.extend(later.effects);
    }
}
