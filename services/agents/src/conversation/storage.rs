//! The actor's dealings with the store.

use std::{sync::Arc, time::Instant};

use actix::{ActorContext, Context};
use dispatchd_domain::Result;
use dispatchd_store::{Claim, Loaded, Numbered, Ownership, Step, Stepped};
use dispatchd_turn::Turn;
use futures::FutureExt;

use super::Conversation;
use crate::{Agents, feed::with_news, outage::outlasting};

/// How far the store and the actor have got with each other.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) busy: bool,
    /// The inbox must be read, and with it the epoch checked, before anything else is done.
    pub(super) unread: bool,
    /// The length of the journal in the store.
    position: u64,
    /// The last notice that the turn has been fed.
    read: i64,
    /// Whether the turn has been fed any since the last commit.
    took_notices: bool,
}

impl Progress {
    pub(super) fn hear_of(&mut self, notice: i64) {
        self.unread |= notice > self.read;
    }
}

impl Conversation {
    pub(super) fn load(&mut self, ctx: &mut Context<Self>) {
        if let Some(made) = self.seat.agents.store.conversation_as_claimed(&self.seat.claim) {
            self.resume(made, ctx);
            return self.advance(ctx);
        }
        let load =
            self.persisting(
                |agents, claim| async move { agents.store.conversation_load(&claim).await },
            );
        self.ask_store(ctx, self.offloaded(load), Self::resume);
    }

    fn resume(&mut self, Loaded { journal, inbox }: Loaded, _: &mut Context<Self>) {
        self.turn = Turn::replay(self.seat.claim.conversation().clone(), &journal);
        self.progress.position = self.turn.position();
        self.progress.read = self.seat.claim.inbox_written();
        self.decided = self.turn.resume();
        self.follow_request();
        self.take_notices(inbox);
    }

    pub(super) fn read_inbox(&mut self, ctx: &mut Context<Self>) {
        self.progress.unread = false;
        let after = self.progress.read;
        let read = self.persisting(move |agents, claim| async move {
            agents.store.inbox_read(&claim, after).await
        });
        self.ask_store(ctx, self.offloaded(read), |actor, notices, _| actor.take_notices(notices));
    }

    fn take_notices(&mut self, notices: Vec<Numbered>) {
        for (number, notice) in notices {
            (self.progress.read, self.progress.took_notices) = (number, true);
            self.notice(notice);
        }
    }

    pub(super) fn commit(&mut self, then: Ownership, ctx: &mut Context<Self>) {
        let revision = self.seat.agents.revision();
        let step = Arc::new(Step {
            position: std::mem::replace(&mut self.progress.position, self.turn.position()),
            entries: std::mem::take(&mut self.decided.entries),
            audits: self
                .decided
                .audits
                .drain(..)
                .map(|audit| with_news(&revision.workspace, audit))
                .collect(),
            long_results: std::mem::take(&mut self.long_results),
            settlements: std::mem::take(&mut self.settlements),
            serving: self.turn.request().map(|request| request.task.clone()),
            entangled: self.turn.is_entangled(),
            inbox_read: self.progress.read,
            took_notices: std::mem::take(&mut self.progress.took_notices),
            alarm: self.put_off.as_ref().map(|(_, until)| *until),
            then,
        });
        self.awaiting_commit.append(&mut self.decided.effects);

        let commit = self.persisting(move |agents, claim| {
            let step = step.clone();
            async move { agents.store.step_commit(&claim, &step).await }
        });
        // The store's writer does the work, so this only waits.
        self.ask_store(ctx, commit.map(Some), move |actor, stepped, ctx| {
            let agents = &actor.seat.agents;
            if actor.seat.probation.take().is_some() {
                agents.queue.stir();
            }
            match stepped {
                Stepped::Held { inbox_written, aftermath } => {
                    agents.announce(aftermath);
                    actor.progress.hear_of(inbox_written);
                }
                Stepped::Released(aftermath) => {
                    agents.announce(aftermath);
                    if then == Ownership::HandOver {
                        agents.call_for_workers();
                    }
                    ctx.stop();
                }
            }
        });
    }

    /// The operation, tried until the database is there for it.
    fn persisting<T, F, O>(&self, operation: O) -> impl Future<Output = Result<T>> + use<T, F, O>
    where
        F: Future<Output = Result<T>>,
        O: Fn(Arc<Agents>, Claim) -> F,
    {
        let (agents, claim) = (self.seat.agents.clone(), self.seat.claim.clone());
        async move { outlasting(|| operation(agents.clone(), claim.clone())).await }
    }

    /// If the claim is stale the actor stops. So it does on any failure but an outage, and the
    /// sweeper starts over from SQL.
    fn ask_store<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        operation: impl Future<Output = Option<Result<Option<T>>>> + 'static,
        then: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) {
        let asked = Instant::now();
        self.progress.busy = true;
        self.wait_for(ctx, operation, move |actor, done, ctx| {
            let conversation = actor.seat.claim.conversation();
            match done {
                Ok(Some(value)) => {
                    actor.progress.busy = false;
                    actor.progress.unread |= !actor.seat.agents.store.claims_held_since(asked);
                    return then(actor, value, ctx);
                }
                Ok(None) => tracing::info!(%conversation, "the conversation has moved on without this actor"),
                Err(error) => tracing::error!(%conversation, %error, "a conversation has stopped"),
            }
            ctx.stop();
        });
    }
}
