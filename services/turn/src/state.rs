//! The state of a conversation, and what can be asked of it.

use std::{ops::Range, sync::Arc};

use dispatchd_domain::{
    Agenda, CallId, CallResult, ConversationId, Entry, Exchange, Job, Pause, PauseId, Reply,
    Request, SubAgent, TaskId, ToolCall,
};

use serde_json::Value;

use crate::Effect;

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    conversation: ConversationId,
    pub(crate) position: u64,
    pub(crate) agenda: Agenda,
    pub(crate) phase: Phase,
}

/// What the working job is doing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    /// There is none.
    Idle,
    Thinking {
        since: u64,
    },
    Paused(PauseId),
    Calling {
        at: u64,
        reply: Arc<Reply>,
        /// What its programs have asked for.
        inner: Vec<ToolCall>,
        /// Those of the reply, and then those of `inner`.
        calls: Vec<Call>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Call {
    Running {
        /// Otherwise it is safe to repeat, and the journal does not say whether it began.
        marked: bool,
        /// The definition of the action that a person approved.
        approved: Option<String>,
        resumed: Option<Arc<Resumption>>,
    },
    /// With the indexes of the calls that it has made.
    Program {
        waves: Vec<Range<usize>>,
    },
    Delegated,
    Awaiting(Vec<TaskId>),
    Paused(Arc<Pause>),
    Ended(CallResult),
}

/// What a call that had stopped for a person goes on with.
#[derive(Debug, Default, PartialEq)]
pub struct Resumption {
    pub memo: Value,
    /// If it had asked a question.
    pub answer: Option<String>,
}

impl Turn {
    /// `journal` starts at its first entry, or at a compaction.
    pub fn replay(conversation: ConversationId, journal: &[Entry]) -> Self {
        let mut turn =
            Self { conversation, position: 0, agenda: Agenda::default(), phase: Phase::Idle };
        journal.iter().for_each(|entry| turn.apply(entry));
        turn
    }

    /// The number of entries so far.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn history(&self) -> &[Exchange] {
        &self.agenda.history
    }

    pub fn job(&self) -> Option<&Job> {
        self.agenda.working.as_ref()
    }

    /// The request that is being answered.
    pub fn request(&self) -> Option<&Arc<Request>> {
        self.job().map(|job| &job.request)
    }

    /// The sub-agents that are working, and the latest that have ended.
    pub fn team(&self) -> &[SubAgent] {
        &self.agenda.team
    }

    /// The id that call `index` will have if the model's reply is the next entry.
    pub fn next_call_id(&self, index: usize) -> CallId {
        self.call_id(self.position, index)
    }

    /// What was asked for in `call`, if that is in the open round.
    pub fn tool_call(&self, call: &CallId) -> Option<&ToolCall> {
        self.open_call(call.index).filter(|(id, _)| id == call).map(|(_, asked)| asked)
    }

    /// Those whose results the model gets.
    pub fn calls_in_round(&self) -> usize {
        if let Phase::Calling { reply, .. } = &self.phase { reply.calls.len() } else { 0 }
    }

    /// The definition of the action that a person has approved for this call.
    pub fn approved(&self, call: &CallId) -> Option<&str> {
        let Call::Running { approved, .. } = self.call(call)? else { return None };
        approved.as_deref()
    }

    pub fn resumption(&self, call: &CallId) -> Option<&Arc<Resumption>> {
        let Call::Running { resumed, .. } = self.call(call)? else { return None };
        resumed.as_ref()
    }

    /// Whether the effect's result is still wanted. One that is not should be stopped.
    pub fn awaits(&self, effect: &Effect) -> bool {
        match effect {
            Effect::CallModel { since } => self.thinking_since() == Some(*since),
            Effect::RunCall { call, .. } => matches!(self.call(call), Some(Call::Running { .. })),
            Effect::RunProgram { call, waves } => {
                self.ready_programs().contains(&(call.clone(), *waves))
            }
        }
    }

    /// Whether another agent's answer to this call is still wanted.
    pub fn awaits_answer(&self, call: &CallId) -> bool {
        self.call(call) == Some(&Call::Delegated)
            || self.assignments().any(|open| open.call == *call)
    }

    /// Whether the next thing to do is a model call.
    pub fn is_thinking(&self) -> bool {
        self.thinking_since().is_some()
    }

    /// Whether the model or a program is due, which any node can take up.
    pub fn has_step_due(&self) -> bool {
        self.is_thinking() || !self.ready_programs().is_empty()
    }

    /// The call with this index in the open round.
    pub(crate) fn open_call(&self, index: usize) -> Option<(CallId, &ToolCall)> {
        let Phase::Calling { at, reply, inner, .. } = &self.phase else { return None };
        Some((self.call_id(*at, index), reply.calls.iter().chain(inner).nth(index)?))
    }

    pub(crate) fn thinking_since(&self) -> Option<u64> {
        let Phase::Thinking { since } = self.phase else { return None };
        Some(since)
    }

    pub(crate) fn call(&self, call: &CallId) -> Option<&Call> {
        let Phase::Calling { at, calls, .. } = &self.phase else { return None };
        calls.get(call.index).filter(|_| *at == call.position)
    }

    /// The calls of the open round.
    pub(crate) fn calls(&self) -> Vec<(CallId, Call)> {
        let Phase::Calling { at, calls, .. } = &self.phase else { return Vec::new() };
        calls
            .iter()
            .enumerate()
            .map(|(index, call)| (self.call_id(*at, index), call.clone()))
            .collect()
    }

    pub(crate) fn is_working_on(&self, task: &TaskId) -> bool {
        self.request().is_some_and(|request| request.task == *task)
    }

    pub(crate) fn call_id(&self, position: u64, index: usize) -> CallId {
        CallId { conversation: self.conversation.clone(), position, index }
    }
}
