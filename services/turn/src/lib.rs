//! An agent's turn as a pure state machine: model call, parallel tool calls, results, answer.
//!
//! [`Turn::next`] takes an [`Input`] and gives a [`Decision`]. Whoever drives it commits the
//! entries and then starts the effects. The state changes only by entries, so [`Turn::replay`]
//! of the journal rebuilds it on any node.

mod decide;
mod state;
mod timeline;

use std::sync::Arc;

use dispatchd_domain::{Audit, CallId, CallResult, Entry, Error, Notice, Reply, Request};

pub use state::Turn;
pub use timeline::{Deed, Moment, timelines};

#[derive(Clone, Debug)]
pub enum Input {
    Notice(Notice),
    /// The model answered the effect [`Effect::CallModel`] with this `since`. There is one plan for each call.
    Replied {
        since: u64,
        reply: Reply,
        plans: Vec<Plan>,
    },
    ModelFailed {
        since: u64,
        error: Error,
    },
    CallEnded {
        call: CallId,
        result: CallResult,
    },
}

/// What to do about one tool call.
#[derive(Clone, Debug)]
pub enum Plan {
    Run {
        repeatable: bool,
    },
    Delegate(Arc<Request>),
    /// Tell the model why not, and run nothing.
    Refuse(Error),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// `since` tells this model call from any earlier one whose answer may still arrive.
    CallModel { since: u64 },
    /// `marked` says that the journal records the start, which a call unsafe to repeat requires.
    RunCall { call: CallId, marked: bool },
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub entries: Vec<Entry>,
    /// To be committed with the entries.
    pub audits: Vec<Audit>,
    pub effects: Vec<Effect>,
}

impl Decision {
    /// Whether the entries must be committed before the effects start. Those that only restate
    /// the inbox are durable already, and ride with the next commit.
    pub fn needs_commit(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| !matches!(entry, Entry::Asked(_) | Entry::CallAnswered { .. }))
    }

    pub fn append(&mut self, later: Self) {
        self.entries.extend(later.entries);
        self.audits.extend(later.audits);
        self.effects.extend(later.effects);
    }
}
