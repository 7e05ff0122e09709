//! The actor that owns one working conversation.
//!
//! It feeds inputs to the turn, commits the entries and then starts the effects. It has one store
//! operation in flight at most, and what is decided meanwhile shares the next commit. When nothing
//! is left running, that commit releases the conversation and the actor stops.

mod effects;
mod programs;
mod speech;
mod storage;

use std::{collections::HashMap, sync::Arc};

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle,
    WrapFuture,
};
use dispatchd_domain::{CallId, Code, Entry, Notice, Outcome, Result, Timestamp, Usage};
use dispatchd_store::Ownership;
use dispatchd_telemetry::{genai, spans};
use dispatchd_turn::{Decision, Effect, Input, Turn};
use dispatchd_workspace::Workspace;
use futures::FutureExt;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{Instrument, Span};

use self::{speech::Speech, storage::Progress};
use crate::{registry::Seat, think::Pinned, tools::run_code::Program};

pub(crate) struct Conversation {
    seat: Seat,
    /// Ahead of the journal by `decided`. If a commit is refused the actor stops, so nothing is undone.
    turn: Turn,
    /// Decided and not yet sent to the store.
    decided: Decision,
    /// These two go to the store with `decided`.
    long_results: Vec<(CallId, String)>,
    settlements: Vec<(i64, Usage)>,
    /// Effects whose entries have been sent to the store.
    awaiting_commit: Vec<Effect>,
    running: HashMap<Effect, SpawnHandle>,
    /// Programs that wait for their calls. One that is not here is run again from its start.
    programs: HashMap<CallId, Box<Program>>,
    /// Canceled when the latest call in the sandbox has ended. Those calls run in the order of their making.
    sandbox_is_free: Option<CancellationToken>,
    /// A call that has no result yet, and when to run it again. Meanwhile the conversation parks.
    put_off: Option<(Effect, Timestamp)>,
    /// Whether a notice has come since the last call began, which may be the news that it waits for.
    has_news: bool,
    progress: Progress,
    /// For the request last worked on.
    serving: Option<Arc<Pinned>>,
    speech: Option<Speech>,
    /// Of the work on `serving`.
    span: Span,
}

pub(crate) enum Nudge {
    /// The inbox holds this many notices.
    Inbox { written: i64 },
    /// A listener has missed text.
    Replay,
}

impl Message for Nudge {
    type Result = ();
}

impl Actor for Conversation {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.load(ctx);
    }
}

impl Handler<Nudge> for Conversation {
    type Result = ();

    fn handle(&mut self, nudge: Nudge, ctx: &mut Context<Self>) {
        match nudge {
            Nudge::Inbox { written } => {
                self.progress.hear_of(written);
                self.advance(ctx);
            }
            Nudge::Replay => self.speech.iter().for_each(Speech::replay),
        }
    }
}

impl Conversation {
    pub(crate) fn new(seat: Seat) -> Self {
        Self {
            turn: Turn::replay(seat.claim.conversation().clone(), &[]),
            seat,
            decided: Decision::default(),
            long_results: Vec::new(),
            settlements: Vec::new(),
            awaiting_commit: Vec::new(),
            running: HashMap::new(),
            programs: HashMap::new(),
            sandbox_is_free: None,
            put_off: None,
            has_news: false,
            progress: Progress::default(),
            serving: None,
            speech: None,
            span: Span::none(),
        }
    }

    fn feed(&mut self, input: Input) {
        let decision = self.turn.next(input);
        for entry in &decision.entries {
            match entry {
                Entry::Ended { outcome: Outcome::Failed(error), .. } => {
                    spans::fail(&self.span, error.code)
                }
                // Whoever follows it from here has no use for what was said before.
                Entry::Paused { .. } => self.speech = None,
                _ => {}
            }
        }
        self.decided.append(decision);
        self.follow_request();
    }

    fn follow_request(&mut self) {
        if let Some(request) = self.turn.request()
            && self.serving.as_ref().is_none_or(|serving| serving.request.task != request.task)
        {
            let revision = self.seat.agents.revision();
            let Workspace { apps, models, .. } = &*revision.workspace;
            let app = apps.get(&request.app);
            let model = app.and_then(|app| models.get(app.model_for(&request.performer)));
            self.span = genai::invoke_agent(request, model.map(|model| model.provider().name()));
            (self.serving, self.speech) = (
                Some(Arc::new(Pinned::new(request.clone(), revision, self.seat.claim.clone()))),
                None,
            );
        }
    }

    fn notice(&mut self, mut notice: Notice) {
        if let Notice::Answered { call, outcome: Outcome::Completed(answer), .. } = &mut notice
            && self.turn.awaits_answer(call)
            && !self.turn.is_made_by_program(call)
        {
            self.cut(call, answer);
        }
        self.has_news = true;
        self.feed(Input::Notice(notice));
    }

    /// Does whatever is due. Every callback ends here.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        for (_, unwanted) in self.running.extract_if(|effect, _| !self.turn.awaits(effect)) {
            ctx.cancel_future(unwanted);
        }
        self.programs.retain(|call, _| self.turn.tool_call(call).is_some());
        if self.progress.busy {
            return;
        }
        // The inbox comes first, so that a cancel which was stored before a commit stops its calls.
        if self.progress.unread {
            return self.read_inbox(ctx);
        }

        let mut cleared = std::mem::take(&mut self.awaiting_commit);
        cleared.extend(self.put_off.take_if(|_| self.has_news).map(|(call, _)| call));
        if !self.decided.needs_commit() {
            cleared.append(&mut self.decided.effects);
        }
        // On a node that is stopping or paused, the next model call or step of a program is left to the next owner.
        let takes_work = self.seat.agents.takes_work();
        let wanted = |effect: &Effect| {
            self.turn.awaits(effect) && (takes_work || matches!(effect, Effect::RunCall { .. }))
        };
        cleared.retain(wanted);
        self.decided.effects.retain(wanted);
        cleared.into_iter().for_each(|effect| self.start_effect(effect, ctx));

        if self.running.is_empty() && self.decided.effects.is_empty() {
            let then = if self.turn.has_step_due() { Ownership::HandOver } else { Ownership::Park };
            self.commit(then, ctx);
        } else if self.decided.needs_commit() {
            self.commit(Ownership::Keep, ctx);
        }
    }

    /// Runs `work` on the shared runtime, until the future is dropped. A panic in it arrives as an
    /// error, and `None` says that the process is exiting.
    fn offloaded<T, F>(&self, work: F) -> impl Future<Output = Option<Result<T>>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work = self.seat.agents.runtime.spawn(Box::pin(work).instrument(self.span.clone()));
        AbortOnDropHandle::new(work).map(|joined| match joined {
            Ok(done) => Some(done),
            Err(error) if error.is_cancelled() => None,
            Err(error) => Some(Err(
                Code::Internal.because(format!("dispatchd crashed in this step: {error}"))
            )),
        })
    }

    /// Runs `then` when `work` is done. Dropping the actor, or canceling the handle, drops the work.
    fn wait_for<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        work: impl Future<Output = Option<T>> + 'static,
        then: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) -> SpawnHandle {
        ctx.spawn(work.into_actor(self).map(|done, actor, ctx| {
            // The step is the next owner's.
            let Some(done) = done else { return ctx.stop() };
            let _in_span = actor.span.clone().entered();
            then(actor, done, ctx);
            if ctx.state().alive() {
                actor.advance(ctx);
            }
        }))
    }
}
