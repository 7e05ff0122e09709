//! Calling the model and running tools, for the turn.

use std::sync::Arc;

use actix::{Context, SpawnHandle};
use dispatchd_domain::{
    Activity, BuiltIn, CallId, Performer, Reply, Request, ToolCall, abridge, text_of,
};
use dispatchd_identity::Member;
use dispatchd_telemetry::genai;
use dispatchd_turn::{Effect, Input, Plan, Thought};
use tracing::Instrument;

use super::{Conversation, speech::Speech};
use crate::{
    resources::Shelf,
    think::{Pinned, Pondered, Sat, Sitting},
    tools::{self, Due, Errand, Ran},
};

/// How much of an argument or a cause a line of progress quotes.
const QUOTE_BYTES: usize = 300;

impl Conversation {
    pub(super) fn start_effect(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let started = match &effect {
            Effect::CallModel { since } => self.call_model(*since, ctx),
            Effect::RunCall { call, marked } => self.run_call(call.clone(), *marked, ctx),
        };
        self.running.extend(started.map(|handle| (effect, handle)));
    }

    fn call_model(&mut self, since: u64, ctx: &mut Context<Self>) -> Option<SpawnHandle> {
        let pinned = self.serving.clone()?;
        let request = pinned.request.clone();
        let (agents, claim) = (self.seat.agents.clone(), self.seat.claim.clone());
        let mut speech =
            self.speech.insert(Speech::new(agents.clone(), request.task.clone())).clone();
        let sitting = Sitting::new(agents, claim, pinned.clone(), &self.turn, since)?;
        let think = async move { Ok(sitting.think(&mut speech).await) };
        Some(self.wait_for(ctx, self.offloaded(think), move |actor, sat, _| {
            actor.running.remove(&Effect::CallModel { since });
            let Sat { outcome, settlement } = sat.unwrap_or_else(|crash| Sat {
                outcome: Pondered::Other(Thought::Failed(crash)),
                settlement: None,
            });
            actor.settlements.extend(settlement);
            if actor.turn.awaits(&Effect::CallModel { since }) {
                let thought = match outcome {
                    // Paying for the reply again is better than cutting one of its calls off.
                    Pondered::Reply(reply, _) if !actor.has_time_for(&request, &reply) => {
                        Thought::Unanswered { usage: reply.usage, overflowed: false }
                    }
                    Pondered::Reply(reply, member) => actor.planned(&pinned, reply, &member),
                    Pondered::Other(thought) => thought,
                };
                actor.feed(Input::Thought { since, thought });
            }
        }))
    }

    fn has_time_for(&self, request: &Request, reply: &Reply) -> bool {
        let agents = &self.seat.agents;
        let revision = agents.revision();
        let app = revision.workspace.apps.get(&request.app);
        let mut actions = reply.calls.iter().filter_map(|call| app?.actions.get(call.target().0));
        actions.all(|action| agents.has_time_for(action.timeout))
    }

    fn planned(&self, pinned: &Pinned, reply: Reply, member: &Member) -> Thought {
        let (request, empty) = (&pinned.request, Shelf::default());
        fail::fail_point!(&format!("reply_to_{}", request.app));
        let revision = self.seat.agents.revision();
        let plans = match Errand::new(
            &revision,
            request,
            member,
            pinned.loaded_shelf().unwrap_or(&empty),
        ) {
            Ok(errand) => tools::plan(errand, self.turn.team(), &reply.calls, |index| {
                self.turn.next_call_id(index)
            }),
            Err(gone) => vec![Plan::Give(Err(gone)); reply.calls.len()],
        };
        for (call, plan) in reply.calls.iter().zip(&plans) {
            self.report(request, activity(call, plan));
        }
        Thought::Replied { reply, plans }
    }

    fn run_call(
        &mut self,
        id: CallId,
        marked: bool,
        ctx: &mut Context<Self>,
    ) -> Option<SpawnHandle> {
        let (agents, pinned) = (self.seat.agents.clone(), self.serving.clone()?);
        let request = pinned.request.clone();
        let (call, approved) =
            (self.turn.tool_call(&id)?.clone(), self.turn.approved(&id).map(str::to_owned));
        let (tool, is_cut) =
            (abridge(call.target().0, QUOTE_BYTES), tools::is_cut(&request, &call));
        let span = self.span.in_scope(|| genai::execute_tool(&tool, &id, call.target().1));
        let due = Due { id: id.clone(), call, shown_bytes: self.shown_bytes(), marked, approved };
        let run = async move {
            let result = match tools::run(&agents, &pinned, due).instrument(span.clone()).await {
                Ok(Ran::Later(until)) => return Ok(Ran::Later(until)),
                Ok(Ran::Gave(text)) => Ok(text),
                Err(error) => Err(error),
            };
            genai::tool_ended(&span, &result);
            result.map(Ran::Gave)
        };
        self.has_news = false;
        Some(self.wait_for(ctx, self.offloaded(run), move |actor, ran, _| {
            let effect = Effect::RunCall { call: id.clone(), marked };
            actor.running.remove(&effect);
            let mut result = match ran {
                Ok(Ran::Later(until)) => return actor.put_off = Some((effect, until)),
                Ok(Ran::Gave(text)) => Ok(text),
                Err(error) => Err(error),
            };
            match &mut result {
                Ok(text) if is_cut && actor.turn.awaits(&effect) => actor.cut(&id, text),
                Ok(_) => {}
                Err(error) => actor.report(
                    &request,
                    Activity::CallFailed { tool, cause: abridge(&error.message, QUOTE_BYTES) },
                ),
            }
            actor.feed(Input::CallEnded { call: id, result });
        }))
    }

    /// Shortens a long result for the model, and keeps the whole for the next commit.
    pub(super) fn cut(&mut self, call: &CallId, text: &mut String) {
        let workspace = &self.seat.agents.revision().workspace;
        let app =
            self.serving.as_ref().and_then(|serving| workspace.apps.get(&serving.request.app));
        let can_read_more = app.is_none_or(|app| !app.tools_off.contains(&BuiltIn::ReadMore));
        if let Some(shown) = tools::cut(call, text, self.shown_bytes(), can_read_more) {
            self.long_results.push((call.clone(), std::mem::replace(text, shown)));
        }
    }

    fn shown_bytes(&self) -> usize {
        let workspace = &self.seat.agents.revision().workspace;
        let share = |serving: &Arc<Pinned>| {
            tools::shown_bytes(workspace, &serving.request, self.turn.calls_in_round())
        };
        self.serving.as_ref().map_or(workspace.limits.tool_result_bytes, share)
    }

    fn report(&self, request: &Request, activity: Activity) {
        // The steps of asking a remote agent are plumbing. Its caller reports the delegation.
        if !matches!(request.performer, Performer::Remote(_)) {
            self.seat.agents.report(request, activity);
        }
    }
}

fn activity(call: &ToolCall, plan: &Plan) -> Activity {
    let (tool, input) = call.target();
    let quote = |text: &str| abridge(text, QUOTE_BYTES);
    match (plan, plan.request()) {
        (_, Some(child)) => {
            Activity::Delegated { to: child.agent(), message: quote(&text_of(&child.parts)) }
        }
        (Plan::Give(Err(error)), _) => {
            Activity::CallFailed { tool: quote(tool), cause: quote(&error.message) }
        }
        _ => Activity::Called { tool: quote(tool), input: quote(&input.to_string()) },
    }
}
