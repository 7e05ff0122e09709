//! The state of a conversation, as a fold of its journal.

use std::{collections::VecDeque, sync::Arc};

use dispatchd_domain::{
    CallId, CallResult, Code, ConversationId, Entry, Exchange, Outcome, Reply, Request, TaskId,
    ToolCall, Usage,
};

use crate::Effect;

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    conversation: ConversationId,
    position: u64,
    history: Vec<Exchange>,
    pub(crate) working: Option<Working>,
    pub(crate) queue: VecDeque<Arc<Request>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Working {
    pub(crate) request: Arc<Request>,
    pub(crate) usage: Usage,
    pub(crate) own_usage: Usage,
    pub(crate) phase: Phase,
    model_calls: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Phase {
    Thinking { since: u64 },
    Calling { at: u64, reply: Arc<Reply>, calls: Vec<Call> },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Call {
    /// Safe to repeat, so the journal does not say whether it began.
    Unmarked,
    Started,
    Delegated,
    Ended(CallResult),
}

impl Turn {
    pub fn replay(conversation: ConversationId, journal: &[Entry]) -> Self {
        let mut turn = Self {
            conversation,
            position: 0,
            history: Vec::new(),
            working: None,
            queue: VecDeque::new(),
        };
        journal.iter().for_each(|entry| turn.apply(entry));
        turn
    }

    /// The number of entries so far.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn history(&self) -> &[Exchange] {
        &self.history
    }

    /// The request that is being answered.
    pub fn request(&self) -> Option<&Arc<Request>> {
        self.working.as_ref().map(|working| &working.request)
    }

    /// How often the model has answered for the current request.
    pub fn model_calls(&self) -> u32 {
        self.working.as_ref().map_or(0, |working| working.model_calls)
    }

    /// The id that call `index` will have if the model's reply is the next entry.
    pub fn next_call_id(&self, index: usize) -> CallId {
        self.call_id(self.position, index)
    }

    /// What the model asked for in `call`, if that is in the open round.
    pub fn tool_call(&self, call: &CallId) -> Option<&ToolCall> {
        match self.phase()? {
            Phase::Calling { at, reply, .. } if *at == call.position => reply.calls.get(call.index),
            Phase::Calling { .. } | Phase::Thinking { .. } => None,
        }
    }

    /// Whether the effect's result is still wanted. One that is not should be stopped.
    pub fn awaits(&self, effect: &Effect) -> bool {
        match effect {
            Effect::CallModel { since } => self.thinking_since() == Some(*since),
            Effect::RunCall { call, .. } => {
                matches!(self.call(call), Some(Call::Unmarked | Call::Started))
            }
        }
    }

    /// Whether the next thing to do is a model call.
    pub fn is_thinking(&self) -> bool {
        self.thinking_since().is_some()
    }

    /// The call with this index in the open round.
    pub(crate) fn open_call(&self, index: usize) -> Option<(CallId, &ToolCall)> {
        let Phase::Calling { at, reply, .. } = self.phase()? else { return None };
        Some((self.call_id(*at, index), reply.calls.get(index)?))
    }

    pub(crate) fn thinking_since(&self) -> Option<u64> {
        match self.phase()? {
            Phase::Thinking { since } => Some(*since),
            Phase::Calling { .. } => None,
        }
    }

    pub(crate) fn call(&self, call: &CallId) -> Option<&Call> {
        match self.phase()? {
            Phase::Calling { at, calls, .. } if *at == call.position => calls.get(call.index),
            Phase::Calling { .. } | Phase::Thinking { .. } => None,
        }
    }

    /// The calls of the open round.
    pub(crate) fn calls(&self) -> Vec<(CallId, Call)> {
        let Some(Phase::Calling { at, calls, .. }) = self.phase() else { return Vec::new() };
        calls
            .iter()
            .enumerate()
            .map(|(index, call)| (self.call_id(*at, index), call.clone()))
            .collect()
    }

    fn phase(&self) -> Option<&Phase> {
        self.working.as_ref().map(|working| &working.phase)
    }

    fn call_id(&self, position: u64, index: usize) -> CallId {
        CallId { conversation: self.conversation.clone(), position, index }
    }

    pub(crate) fn apply(&mut self, entry: &Entry) {
        self.position += 1;
        match entry {
            Entry::Asked(request) => self.queue.push_back(request.clone()),
            Entry::Replied(reply) => self.open_round(reply),
            Entry::CallStarted { index } => self.set_call(*index, Call::Started),
            Entry::CallDelegated { index, .. } => self.set_call(*index, Call::Delegated),
            Entry::CallEnded { index, result } => {
                self.set_call(*index, Call::Ended(result.clone()))
            }
            Entry::CallAnswered { index, result, usage } => {
                self.set_call(*index, Call::Ended(result.clone()));
                if let Some(working) = &mut self.working {
                    working.usage += *usage;
                }
            }
            Entry::Ended { task, outcome, .. } => self.end(task, outcome),
        }
        self.close_finished_round();
        self.begin_next();
    }

    fn open_round(&mut self, reply: &Arc<Reply>) {
        let Some(working) = &mut self.working else { return };
        working.usage += reply.usage;
        working.own_usage += reply.usage;
        working.model_calls += 1;
        let calls = vec![Call::Unmarked; reply.calls.len()];
        working.phase = Phase::Calling { at: self.position - 1, reply: reply.clone(), calls };
    }

    fn set_call(&mut self, index: usize, state: Call) {
        if let Some(Working { phase: Phase::Calling { calls, .. }, .. }) = &mut self.working
            && let Some(call) = calls.get_mut(index)
        {
            *call = state;
        }
    }

    fn close_finished_round(&mut self) {
        let Some(working) = &mut self.working else { return };
        let Phase::Calling { reply, calls, .. } = &working.phase else { return };
        let results = calls.iter().map(|call| match call {
            Call::Ended(result) => Some(result),
            Call::Unmarked | Call::Started | Call::Delegated => None,
        });
        if let Some(results) = results.collect::<Option<Vec<_>>>() {
            let results = results.into_iter().cloned().collect();
            self.history.push(Exchange::Round { reply: reply.clone(), results });
            working.phase = Phase::Thinking { since: self.position };
        }
    }

    fn begin_next(&mut self) {
        if self.working.is_none()
            && let Some(request) = self.queue.pop_front()
        {
            self.history.push(Exchange::Asked(request.clone()));
            let phase = Phase::Thinking { since: self.position };
            let (usage, own_usage) = Default::default();
            self.working = Some(Working { request, usage, own_usage, phase, model_calls: 0 });
        }
    }

    fn end(&mut self, task: &TaskId, outcome: &Outcome) {
        let Some(working) = self.working.take_if(|working| working.request.task == *task) else {
            return self.queue.retain(|request| request.task != *task);
        };
        // Without a note, the model would take an unanswered request for one still open.
        let text = match outcome {
            Outcome::Completed(_) => return,
            // Left in place, a message that the provider refuses would fail every later turn too.
            Outcome::Failed(error)
                if error.code == Code::ModelRejected && working.model_calls == 0 =>
            {
                self.history.pop();
                return;
            }
            Outcome::Failed(error) => format!("[This request failed: {error}]"),
            Outcome::Canceled => "[This request was canceled.]".to_owned(),
        };
        let reply = Arc::new(Reply { text, ..Reply::default() });
        self.history.push(Exchange::Round { reply, results: Arc::new([]) });
    }
}
