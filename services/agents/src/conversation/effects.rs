//! Calling the model and running tools, for the turn.

use std::sync::Arc;

use actix::{Context, SpawnHandle};
use dispatchd_domain::{
    Activity, CallId, Code, Event, Origin, Part, Reply, Request, Result, SecretName, SecretNeed,
    SecretValue, ToolCall, abridge,
};
use dispatchd_identity::Member;
use dispatchd_models::Keys;
use dispatchd_turn::{Effect, Input, Plan};
use dispatchd_vault::Purpose;

use super::{Conversation, speech::Speech};
use crate::{
    Agents,
    outage::outlasting,
    prompt,
    tools::{self, Errand},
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
        let (request, pinned) = self.serving.clone()?;
        let (agents, history, calls_so_far) =
            (self.seat.agents.clone(), self.turn.history().to_vec(), self.turn.model_calls());
        let mut speech =
            self.speech.insert(Speech::new(agents.clone(), request.task.clone())).clone();
        let ask = async move {
            let member = agents.member(&request.principal).await?;
            member.authorize_app(agents.revision().workspace.app(request.app.as_str())?)?;
            let workspace = &pinned.workspace;
            let limit = workspace.limits.model_calls_per_turn;
            if calls_so_far >= limit {
                let cause = format!(
                    "The agent {} made {limit} model calls without finishing (limits.modelCallsPerTurn).",
                    request.app
                );
                return Err(Code::LimitReached.because(cause));
            }
            let app = workspace.app(request.app.as_str())?;
            let prompt = prompt::assemble(
                Errand { workspace, request: &request, member: &member },
                app,
                history,
            );
            let keys = VaultedKeys { agents: &agents, request: &request };
            let reply =
                agents.models.reply(&workspace.models, &app.model, &prompt, &keys, &mut speech);
            Ok((reply.await?, member))
        };
        Some(self.offload(ctx, ask, move |actor, reply, _| {
            actor.running.remove(&Effect::CallModel { since });
            match reply {
                Ok((reply, member)) => actor.replied(since, reply, &member),
                Err(error) => actor.feed(Input::ModelFailed { since, error }),
            }
        }))
    }

    fn replied(&mut self, since: u64, reply: Reply, member: &Member) {
        let Some(request) =
            self.turn.request().filter(|_| self.turn.awaits(&Effect::CallModel { since }))
        else {
            return;
        };
        fail::fail_point!(&format!("reply_to_{}", request.app));
        let workspace = &self.seat.agents.revision().workspace;
        let plans = tools::plan(Errand { workspace, request, member }, &reply.calls, |index| {
            self.turn.next_call_id(index)
        });
        for (call, plan) in reply.calls.iter().zip(&plans) {
            self.report(request, activity(call, plan));
        }
        self.feed(Input::Replied { since, reply, plans });
    }

    fn run_call(
        &mut self,
        id: CallId,
        marked: bool,
        ctx: &mut Context<Self>,
    ) -> Option<SpawnHandle> {
        let (agents, request, call) = (
            self.seat.agents.clone(),
            self.turn.request()?.clone(),
            self.turn.tool_call(&id)?.clone(),
        );
        let (tool, asker, call_id) = (call.name.clone(), Arc::clone(&request), id.clone());
        let run = async move { tools::run(&agents, &asker, &call_id, &call, marked).await };
        Some(self.offload(ctx, run, move |actor, result, _| {
            actor.running.remove(&Effect::RunCall { call: id.clone(), marked });
            if let Err(error) = &result {
                actor.report(
                    &request,
                    Activity::CallFailed { tool, cause: abridge(&error.message, QUOTE_BYTES) },
                );
            }
            actor.feed(Input::CallEnded { call: id, result });
        }))
    }

    /// Tells those who follow this task, and those who follow its root.
    fn report(&self, request: &Request, activity: Activity) {
        let bus = &self.seat.agents.bus;
        if request.root != request.task {
            bus.publish(
                &request.task,
                &Event::Activity { app: request.app.clone(), depth: 0, activity: activity.clone() },
            );
        }
        bus.publish(
            &request.root,
            &Event::Activity { app: request.app.clone(), depth: request.callers.len(), activity },
        );
    }
}

struct VaultedKeys<'a> {
    agents: &'a Agents,
    request: &'a Request,
}

impl Keys for VaultedKeys<'_> {
    async fn key(&self, name: &SecretName, to: Origin) -> Result<SecretValue> {
        let (workspace, trail) = (&self.agents.revision().workspace, self.request.trail());
        let need = SecretNeed { names: [name.clone()].into(), origin: Some(to) };
        let release = || self.agents.vault.release(workspace, &trail, Purpose::Model, &need);
        let key = outlasting(release).await?.into_only();
        key.ok_or_else(|| Code::Internal.because("The vault gave no key."))
    }
}

fn activity(call: &ToolCall, plan: &Plan) -> Activity {
    let tool = abridge(&call.name, QUOTE_BYTES);
    match plan {
        Plan::Run { .. } => {
            Activity::Called { tool, input: abridge(&call.input.to_string(), QUOTE_BYTES) }
        }
        Plan::Refuse(error) => {
            Activity::CallFailed { tool, cause: abridge(&error.message, QUOTE_BYTES) }
        }
        Plan::Delegate(child) => {
            let message = if let Some(Part::Text(text)) = child.parts.first() {
                abridge(text, QUOTE_BYTES)
            } else {
                String::new()
            };
            Activity::Delegated { to: child.app.clone(), message }
        }
    }
}
