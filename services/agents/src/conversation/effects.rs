//! Calling the model and running tools, for the turn.

use std::sync::Arc;

use actix::{Context, SpawnHandle};
use dispatchd_domain::{
    Activity, BuiltIn, CallId, CallResult, Performer, Reply, Request, ToolCall, abridge, text_of,
};
use dispatchd_identity::Member;
use dispatchd_telemetry::genai;
use dispatchd_turn::{Effect, Input, Plan, Thought};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Conversation, speech::Speech};
use crate::{
    resources::Shelf,
    think::{Pinned, Pondered, Sat, Sitting},
    tools::{self, Due, Errand, Ran, run_code},
};

/// How much of an argument or a cause a line of progress quotes.
const QUOTE_BYTES: usize = 300;

impl Conversation {
    pub(super) fn start_effect(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        let started = match &effect {
            Effect::CallModel { since } => self.call_model(*since, ctx),
            Effect::RunCall { call, marked } => self.run_call(call.clone(), *marked, ctx),
            Effect::RunProgram { call, waves } => self.run_program(call.clone(), *waves, ctx),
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
                    Pondered::Reply(reply, member) => Thought::Replied {
                        plans: actor.plans(&pinned, &member, &reply.calls, None),
                        reply,
                    },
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
        let time = |call: &ToolCall| match call.target().0 {
            name if name == BuiltIn::Bash.name() => Some(revision.workspace.limits.sandbox_time),
            name => {
                let mut services = revision
                    .workspace
                    .services
                    .values()
                    .filter(|service| service.own_name(name).is_some());
                services
                    .find_map(|service| Some(service.server.as_ref()?.timeout))
                    .or_else(|| Some(app?.actions.get(name)?.timeout))
            }
        };
        reply.calls.iter().filter_map(time).all(|time| agents.has_time_for(time))
    }

    /// For the calls of the model's reply, or else of this program.
    pub(super) fn plans(
        &self,
        pinned: &Pinned,
        member: &Member,
        calls: &[ToolCall],
        program: Option<&CallId>,
    ) -> Vec<Plan> {
        let (request, empty) = (&pinned.request, Shelf::default());
        fail::fail_point!(&format!("reply_to_{}", request.app));
        let revision = self.seat.agents.revision();
        let id = |index| match program {
            Some(program) => self.turn.next_inner_call_id(program, index),
            None => self.turn.next_call_id(index),
        };
        let plans = match Errand::new(
            &revision,
            request,
            member,
            pinned.loaded_shelf().unwrap_or(&empty),
        ) {
            Ok(errand) => tools::plan(errand, self.turn.team(), calls, program.is_some(), id),
            Err(gone) => vec![Plan::Give(Err(gone)); calls.len()],
        };
        for (call, plan) in calls.iter().zip(&plans) {
            self.report(request, activity(call, plan));
        }
        plans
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
        let tool = abridge(call.target().0, QUOTE_BYTES);
        let span = self.span.in_scope(|| genai::execute_tool(&tool, &id, call.target().1));
        let (before, done) = match tools::is_in_the_sandbox(&call).then(CancellationToken::new) {
            Some(own) => (self.sandbox_is_free.replace(own.clone()), Some(own.drop_guard())),
            None => (None, None),
        };
        let is_for_program = self.turn.is_made_by_program(&id);
        let due = Due {
            id: id.clone(),
            call: call.clone(),
            shown_bytes: self.shown_bytes(),
            marked,
            approved,
            resumed: self.turn.resumption(&id).cloned().unwrap_or_default(),
            is_for_program,
        };
        let run = async move {
            let _done = done;
            if let Some(before) = before {
                before.cancelled().await;
            }
            let result = match tools::run(&agents, &pinned, due).instrument(span.clone()).await {
                Ok(waiting @ (Ran::Later(_) | Ran::Paused(_))) => return Ok(waiting),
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
            match ran {
                Ok(Ran::Later(until)) => actor.put_off = Some((effect, until)),
                Ok(Ran::Paused(pause)) => actor.feed(Input::CallPaused { call: id, pause }),
                Ok(Ran::Gave(text)) => actor.end_call(&request, id, &call, Ok(text)),
                Err(error) => actor.end_call(&request, id, &call, Err(error)),
            }
        }))
    }

    pub(super) fn end_call(
        &mut self,
        request: &Request,
        id: CallId,
        call: &ToolCall,
        mut result: CallResult,
    ) {
        if self.turn.is_made_by_program(&id) {
            result = result.and_then(run_code::fit_for_program);
        } else if let Ok(text) = &mut result
            && tools::is_cut(request, call)
            && self.turn.tool_call(&id).is_some()
        {
            self.cut(&id, text);
        }
        if let Err(error) = &result {
            let (tool, cause) =
                (abridge(call.target().0, QUOTE_BYTES), abridge(&error.message, QUOTE_BYTES));
            self.report(request, Activity::CallFailed { tool, cause });
        }
        self.feed(Input::CallEnded { call: id, result });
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
