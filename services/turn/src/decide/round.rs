//! From a model's reply to the results of its calls.

use std::sync::Arc;

use dispatchd_domain::{CallId, Code, Entry, Exchange, Outcome, Reply, TaskId, ToolCall, Usage};

use super::Step;
use crate::{Effect, Plan, state::Call};

impl Step<'_> {
    pub(super) fn replied(&mut self, reply: Reply, plans: Vec<Plan>) {
        let answer = (reply.calls.is_empty() && !reply.paused).then(|| reply.text.clone());
        let calls: Vec<_> =
            (0..reply.calls.len()).map(|index| self.turn.next_call_id(index)).collect();
        self.record(Entry::Replied(Arc::new(reply)));
        calls.into_iter().zip(plans).for_each(|(call, plan)| self.follow(call, plan));

        let is_last_word = matches!(self.turn.history().last(), Some(Exchange::Round { .. }));
        if let Some(text) = answer.filter(|_| is_last_word) {
            self.conclude(text);
        }
    }

    pub(super) fn program_called(
        &mut self,
        program: &CallId,
        calls: Vec<ToolCall>,
        plans: Vec<Plan>,
    ) {
        let ids = Vec::from_iter(
            (0..calls.len()).map(|index| self.turn.next_inner_call_id(program, index)),
        );
        self.record(Entry::ProgramCalled { index: program.index, calls: calls.into() });
        ids.into_iter().zip(plans).for_each(|(call, plan)| self.follow(call, plan));
    }

    fn follow(&mut self, call: CallId, plan: Plan) {
        let index = call.index;
        match plan {
            Plan::Run { repeatable } => self.run(call, repeatable),
            Plan::Program => self.record(Entry::ProgramStarted { index }),
            Plan::Give(result) => self.give(index, result),
            Plan::Pause(pause) => self.record(Entry::Paused { index: Some(index), pause }),
            Plan::Delegate(request) => self.record(Entry::CallDelegated { index, request }),
            Plan::Detach { request, receipt } => {
                self.record(Entry::CallDelegated { index, request });
                self.give(index, Ok(receipt));
            }
            Plan::Await(sub_agents) => self.record(Entry::CallAwaits { index, sub_agents }),
            Plan::Dismiss(sub_agent) => {
                self.dismiss(&sub_agent);
                self.give(index, Ok(format!("The sub-agent {sub_agent} is canceled.")));
            }
        }
    }

    pub(super) fn run(&mut self, call: CallId, repeatable: bool) {
        if !repeatable {
            self.record(Entry::CallStarted { index: call.index });
        }
        self.decision.effects.push(Effect::RunCall { call, marked: !repeatable });
    }

    fn dismiss(&mut self, id: &TaskId) {
        let sub_agent = self.turn.team().iter().find(|sub_agent| sub_agent.id == *id);
        for open in sub_agent.map(|sub_agent| sub_agent.open.clone()).unwrap_or_default() {
            self.record(Entry::Dismissed(open.task));
            // An earlier call of the same reply may be waiting for this very task.
            self.answered(open.call, Outcome::Canceled, Usage::default());
        }
    }

    pub(super) fn answered(&mut self, call: CallId, outcome: Outcome, usage: Usage) {
        let result = match outcome {
            Outcome::Completed(text) => Ok(text),
            Outcome::Failed(error) => Err(error),
            Outcome::Canceled => {
                Err(Code::Canceled.because("The other agent's task was canceled."))
            }
        };
        if self.turn.call(&call) == Some(&Call::Delegated) {
            self.record(Entry::CallAnswered { index: call.index, result, usage });
        } else if self.turn.awaits_answer(&call) {
            self.record(Entry::Reported { call, result, usage });
        }
    }

    pub(super) fn end_waits(&mut self) {
        for (call, state) in self.turn.calls() {
            if let Call::Awaiting(sub_agents) = state
                && let Some(reports) = self.turn.reports(&sub_agents)
            {
                self.give(call.index, Ok(reports));
            }
        }
    }
}
