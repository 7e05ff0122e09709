//! Which entries and effects follow from an input.

use std::sync::Arc;

use dispatchd_domain::{
    Audit, CallId, Code, Entry, Error, Notice, Outcome, Reply, Request, TaskId, Usage,
};

use crate::{Decision, Effect, Input, Plan, Turn, state::Call};

impl Turn {
    /// Takes one input. One that is no longer awaited, such as a late result, changes nothing.
    pub fn next(&mut self, input: Input) -> Decision {
        let thinking = self.thinking_since();
        let mut step = Step { turn: self, decision: Decision::default() };
        match input {
            Input::Notice(Notice::Asked(request)) => step.record(Entry::Asked(request)),
            Input::Notice(Notice::Answered { call, outcome, usage }) => {
                step.answered(&call, outcome, usage)
            }
            Input::Notice(Notice::Canceled(task)) => step.canceled(&task),
            Input::Replied { since, reply, plans } if thinking == Some(since) => {
                step.replied(reply, plans)
            }
            Input::ModelFailed { since, error } if thinking == Some(since) => {
                step.end(Outcome::Failed(error))
            }
            Input::Replied { .. } | Input::ModelFailed { .. } => {}
            Input::CallEnded { call, result } => {
                if matches!(step.turn.call(&call), Some(Call::Unmarked | Call::Started)) {
                    step.record(Entry::CallEnded { index: call.index, result });
                }
            }
        }
        step.finish(thinking)
    }

    /// Picks up after [`Turn::replay`], when nothing that the last owner started is running here.
    pub fn resume(&mut self) -> Decision {
        let mut step = Step { turn: self, decision: Decision::default() };
        for (call, state) in step.turn.calls() {
            match state {
                Call::Unmarked => {
                    step.decision.effects.push(Effect::RunCall { call, marked: false })
                }
                Call::Started => step
                    .record(Entry::CallEnded { index: call.index, result: Err(outcome_unknown()) }),
                Call::Delegated | Call::Ended(_) => {}
            }
        }
        step.finish(None)
    }
}

/// A decision in the making. Each entry takes effect as it is recorded.
struct Step<'a> {
    turn: &'a mut Turn,
    decision: Decision,
}

impl Step<'_> {
    fn record(&mut self, entry: Entry) {
        self.decision.audits.extend(self.audit(&entry));
        self.turn.apply(&entry);
        self.decision.entries.push(entry);
    }

    /// Each call has exactly one result, and so exactly one record, however it ended.
    fn audit(&self, entry: &Entry) -> Option<Audit> {
        let (Entry::CallEnded { index, result } | Entry::CallAnswered { index, result, .. }) =
            entry
        else {
            return None;
        };
        let (request, (id, call)) = (self.turn.request()?, self.turn.open_call(*index)?);
        let target = format!("{}/{}", request.app, call.name);
        Some(Audit::new(request.trail(), "action.call", &target).with("call", id).ended(result))
    }

    /// Calls the model if the step has left the turn newly waiting for it.
    fn finish(mut self, was_thinking: Option<u64>) -> Decision {
        if let Some(since) = self.turn.thinking_since().filter(|since| Some(*since) != was_thinking)
        {
            self.decision.effects.push(Effect::CallModel { since });
        }
        self.decision
    }

    fn replied(&mut self, reply: Reply, plans: Vec<Plan>) {
        let answer = (reply.calls.is_empty() && !reply.paused).then(|| reply.text.clone());
        let calls: Vec<_> =
            (0..reply.calls.len()).map(|index| self.turn.next_call_id(index)).collect();
        self.record(Entry::Replied(Arc::new(reply)));
        for (call, plan) in calls.into_iter().zip(plans) {
            let index = call.index;
            match plan {
                Plan::Run { repeatable } => {
                    if !repeatable {
                        self.record(Entry::CallStarted { index });
                    }
                    self.decision.effects.push(Effect::RunCall { call, marked: !repeatable });
                }
                Plan::Delegate(request) => self.record(Entry::CallDelegated { index, request }),
                Plan::Refuse(error) => self.record(Entry::CallEnded { index, result: Err(error) }),
            }
        }
        if let Some(text) = answer {
            self.end(Outcome::Completed(text));
        }
    }

    fn answered(&mut self, call: &CallId, outcome: Outcome, usage: Usage) {
        if self.turn.call(call) == Some(&Call::Delegated) {
            let result = match outcome {
                Outcome::Completed(text) => Ok(text),
                Outcome::Failed(error) => Err(error),
                Outcome::Canceled => {
                    Err(Code::Canceled.because("The other agent's task was canceled."))
                }
            };
            self.record(Entry::CallAnswered { index: call.index, result, usage });
        }
    }

    fn canceled(&mut self, task: &TaskId) {
        if self.turn.request().is_some_and(|request| request.task == *task) {
            self.end(Outcome::Canceled);
        } else if let Some(queued) = self.turn.queue.iter().find(|request| request.task == *task) {
            self.record(ended(queued, Outcome::Canceled, Default::default()));
        }
    }

    /// Ends the working task, first giving each open call its one result.
    fn end(&mut self, outcome: Outcome) {
        for (call, state) in self.turn.calls() {
            let error = match state {
                Call::Ended(_) => continue,
                Call::Started | Call::Delegated => outcome_unknown(),
                Call::Unmarked => {
                    Code::Canceled.because("The call was stopped before it gave a result.")
                }
            };
            self.record(Entry::CallEnded { index: call.index, result: Err(error) });
        }
        if let Some(working) = &self.turn.working {
            self.record(ended(&working.request, outcome, (working.usage, working.own_usage)));
        }
    }
}

fn ended(request: &Request, outcome: Outcome, (usage, own_usage): (Usage, Usage)) -> Entry {
    Entry::Ended {
        task: request.task.clone(),
        reply_to: request.reply_to().cloned(),
        outcome,
        usage,
        own_usage,
    }
}

fn outcome_unknown() -> Error {
    Code::OutcomeUnknown.because(
        "The call was interrupted, so its outcome is unknown: it may or may not have taken effect. \
         Check before repeating it.",
    )
}
