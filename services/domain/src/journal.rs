//! What a conversation stores. These shapes are a file format: add to them, never change them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CallId, Error, Outcome, Reply, Request, TaskId, Usage};

/// The newest format of entries and notices that this build reads. A node leaves alone any
/// conversation that holds a newer one.
pub const JOURNAL_FORMAT: i64 = 1;

/// What a call gives the model.
pub type CallResult = Result<String, Error>;

/// Something that reached a conversation from outside, and waits in its inbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    Asked(Arc<Request>),
    /// A delegated task has ended.
    Answered {
        call: CallId,
        outcome: Outcome,
        usage: Usage,
    },
    Canceled(TaskId),
}

/// One fact in a conversation's journal. The journal, folded in order, is the whole state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A request joined the queue. Its turn begins when those before it have ended.
    Asked(Arc<Request>),
    Replied(Arc<Reply>),
    /// A call that is unsafe to repeat is about to run. `index` is its place in the last reply.
    CallStarted {
        index: usize,
    },
    CallDelegated {
        index: usize,
        request: Arc<Request>,
    },
    CallEnded {
        index: usize,
        result: CallResult,
    },
    /// The task that a call delegated to has ended.
    CallAnswered {
        index: usize,
        result: CallResult,
        usage: Usage,
    },
    Ended {
        task: TaskId,
        reply_to: Option<CallId>,
        outcome: Outcome,
        usage: Usage,
        /// The part of `usage` that went on the task's own model calls.
        own_usage: Usage,
    },
}

/// One item of the history that a model is shown.
///
/// A reply and its results are one value, so no history can hold a call without its result.
#[derive(Clone, Debug, PartialEq)]
pub enum Exchange {
    Asked(Arc<Request>),
    Round { reply: Arc<Reply>, results: Arc<[CallResult]> },
}
