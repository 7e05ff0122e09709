//! What a conversation stores. These shapes are a file format: add to them, never change them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Agenda, CallId, Error, Outcome, Pause, PauseId, Reply, Request, Resolution, TaskId, ToolCall,
    Usage,
};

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
    Resumed {
        pause: PauseId,
        resolution: Resolution,
    },
    /// A remote agent has news, so a call that waits for it should look now.
    Prodded,
}

/// One fact in a conversation's journal. The journal, folded in order, is the whole state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A request joined the queue. The model is given it at the next step.
    Asked(Arc<Request>),
    Replied(Arc<Reply>),
    /// A model call gave nothing that can be used, and is to be made again.
    Unanswered {
        usage: Usage,
        /// Whether the prompt was too long.
        overflowed: bool,
    },
    /// The whole state, with a shorter history. A replay need not read anything before it.
    Compacted {
        position: u64,
        /// What the summary cost.
        usage: Usage,
        agenda: Box<Agenda>,
    },
    /// The program of the call `index` has made these calls. They join the round, after those that it has.
    ProgramCalled {
        index: usize,
        calls: Arc<[ToolCall]>,
    },
    /// The call is a program. It can be run again, and is then given what its calls have given.
    ProgramStarted {
        index: usize,
    },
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
    /// A call is left unfinished, since its task is ending.
    CallStopped {
        index: usize,
        error: Error,
    },
    /// The task that a call delegated to has ended.
    CallAnswered {
        index: usize,
        result: CallResult,
        usage: Usage,
    },
    /// A call waits until these sub-agents have ended.
    CallAwaits {
        index: usize,
        sub_agents: Vec<TaskId>,
    },
    /// A sub-agent's task has ended, and the call that made it had not waited.
    Reported {
        call: CallId,
        result: CallResult,
        usage: Usage,
    },
    /// A sub-agent's task is canceled.
    Dismissed(TaskId),
    /// The working task has said all that it can until its sub-agents report. Others may take a turn.
    SetAside {
        task: TaskId,
        text: String,
    },
    /// This call waits for a person, or with no `index` the next model call does.
    Paused {
        index: Option<usize>,
        pause: Arc<Pause>,
    },
    Resumed {
        index: Option<usize>,
        resolution: Resolution,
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
