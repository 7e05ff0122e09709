//! Which entries and effects follow from an input.

mod ending;
mod pause;
mod round;

use dispatchd_domain::{Audit, CallId, CallResult, Code, Entry, Error, Need, Notice, Outcome};

use crate::{Decision, Effect, Input, Thought, Turn, state::Call};

impl Turn {
    /// Takes one input. One that is no longer awaited, such as a late result, changes nothing.
    pub fn next(&mut self, input: Input) -> Decision {
        let (thinking, ready) = (self.thinking_since(), self.ready_programs());
        let is_ready = |call: &CallId| ready.iter().any(|(program, _)| program == call);
        let mut step = Step { turn: self, decision: Decision::default() };
        match input {
            Input::Notice(Notice::Asked(request)) => step.record(Entry::Asked(request)),
            Input::Notice(Notice::Answered { call, outcome, usage }) => {
                step.answered(call, outcome, usage)
            }
            Input::Notice(Notice::Canceled(task)) => step.canceled(&task),
            Input::Notice(Notice::Resumed { pause, resolution }) => {
                step.resumed(&pause, resolution)
            }
            Input::Thought { since, thought } if thinking == Some(since) => step.thought(thought),
            Input::ProgramCalled { call, calls, plans } if is_ready(&call) => {
                step.program_called(&call, calls, plans)
            }
            Input::Thought { .. }
            | Input::ProgramCalled { .. }
            | Input::Notice(Notice::Prodded) => {}
            Input::CallPaused { call, pause } => {
                if matches!(step.turn.call(&call), Some(Call::Running { .. })) {
                    step.record(Entry::Paused { index: Some(call.index), pause });
                }
            }
            Input::CallEnded { call, result } => {
                if matches!(step.turn.call(&call), Some(Call::Running { .. })) || is_ready(&call) {
                    step.give(call.index, result);
                }
            }
        }
        step.finish(thinking, &ready)
    }

    /// Picks up after [`Turn::replay`], when nothing that the last owner started is running here.
    pub fn resume(&mut self) -> Decision {
        let mut step = Step { turn: self, decision: Decision::default() };
        for (call, state) in step.turn.calls() {
            match state {
                Call::Running { marked: false, .. } => step.run(call, true),
                Call::Running { marked: true, .. } => step.give(call.index, Err(outcome_unknown())),
                Call::Program { .. }
                | Call::Delegated
                | Call::Awaiting(_)
                | Call::Paused(_)
                | Call::Ended(_) => {}
            }
        }
        step.finish(None, &[])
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

    /// Gives a call its one result.
    fn give(&mut self, index: usize, result: CallResult) {
        self.record(Entry::CallEnded { index, result });
    }

    /// Each call has exactly one result, and so exactly one `action.call`, however it ended.
    fn audit(&self, entry: &Entry) -> Option<Audit> {
        let record = |operation, index: &usize| {
            let (request, (id, call)) = (self.turn.request()?, self.turn.open_call(*index)?);
            let target = format!("{}/{}", request.app, call.target().0);
            let profile = request.performer.profile().unwrap_or_default();
            Some(
                Audit::new(request.trail(), operation, &target)
                    .with("call", id)
                    .with("profile", profile),
            )
        };
        match entry {
            Entry::CallEnded { index, result } | Entry::CallAnswered { index, result, .. } => {
                Some(record("action.call", index)?.ended(result))
            }
            Entry::CallStopped { index, error } => {
                Some(record("action.call", index)?.failed(error.code))
            }
            Entry::Paused { index: Some(index), pause }
                if matches!(pause.need, Need::Approval(_)) =>
            {
                Some(record("approval.request", index)?.with("approval", &pause.id))
            }
            _ => None,
        }
    }

    fn thought(&mut self, thought: Thought) {
        match thought {
            Thought::Replied { reply, plans } => self.replied(reply, plans),
            Thought::Summarized(summary) => self.record(self.turn.compacted(summary)),
            Thought::Unanswered { usage, overflowed } => {
                self.record(Entry::Unanswered { usage, overflowed })
            }
            Thought::Paused(pause) => self.record(Entry::Paused { index: None, pause }),
            Thought::Failed(error) => self.end_turn(&Outcome::Failed(error)),
        }
    }

    /// Ends the waits that are over, and runs each program, or calls the model, if that is newly due.
    fn finish(mut self, was_thinking: Option<u64>, were_ready: &[(CallId, usize)]) -> Decision {
        self.end_waits();
        let due =
            self.turn.ready_programs().into_iter().filter(|program| !were_ready.contains(program));
        self.decision.effects.extend(due.map(|(call, waves)| Effect::RunProgram { call, waves }));
        if let Some(since) = self.turn.thinking_since().filter(|since| Some(*since) != was_thinking)
        {
            self.decision.effects.push(Effect::CallModel { since });
        }
        self.decision
    }
}

fn outcome_unknown() -> Error {
    Code::OutcomeUnknown.because(
        "The call was interrupted, so its outcome is unknown: it may or may not have taken effect. \
         Check before repeating it.",
    )
}
