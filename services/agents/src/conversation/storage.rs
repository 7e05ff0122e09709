//! The actor's dealings with the store.

use std::{sync::Arc, time::Duration};

use actix::{ActorContext, Context};
use dispatchd_domain::{Code, Event, Result};
use dispatchd_store::{Claim, Loaded, Step, Stepped};
use dispatchd_turn::{Input, Turn};

use super::Conversation;
use crate::Agents;

/// A task that brings down this many owners in a row would go on to bring down the rest.
const MAX_TAKEOVERS: i64 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// A failure that lasts this long is worth telling the asker about.
const PATIENCE: Duration = Duration::from_secs(2);

/// How far the store and the actor have got with each other.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) busy: bool,
    pub(super) unread: bool,
    /// The length of the journal in the store.
    position: u64,
    /// The last notice that the stored journal covers, and the last that the turn has been fed.
    journaled: i64,
    read: i64,
}

impl Progress {
    pub(super) fn hear_of(&mut self, notice: i64) {
        self.unread |= notice > self.read;
    }
}

impl Conversation {
    pub(super) fn load(&mut self, ctx: &mut Context<Self>) {
        self.ask_store(
            ctx,
            |agents, claim| async move { agents.store.conversation_load(&claim).await },
            |actor, loaded, _| actor.resume(loaded),
        );
    }

    fn resume(&mut self, Loaded { journal, inbox, inbox_read }: Loaded) {
        self.turn = Turn::replay(self.seat.claim.conversation().clone(), &journal);
        self.progress.position = self.turn.position();
        self.progress.read = inbox_read;
        self.progress.journaled = if inbox.is_empty() { inbox_read } else { 0 };
        self.decided = self.turn.resume();
        self.follow_request();
        inbox.into_iter().for_each(|notice| self.notice(notice));
        if self.seat.claim.takeovers() >= MAX_TAKEOVERS {
            let cause = format!(
                "The task was interrupted {MAX_TAKEOVERS} times in a row at the same step, so it was given up. The server's log has the cause."
            );
            self.feed(Input::Abandoned(Code::Internal.because(cause)));
        }
    }

    pub(super) fn read_inbox(&mut self, ctx: &mut Context<Self>) {
        self.progress.unread = false;
        let after = self.progress.read;
        self.ask_store(
            ctx,
            move |agents, claim| async move { agents.store.inbox_read(&claim, after).await },
            |actor, notices, _| {
                for (number, notice) in notices {
                    actor.progress.read = number;
                    actor.notice(notice);
                }
            },
        );
    }

    pub(super) fn commit(&mut self, release: bool, ctx: &mut Context<Self>) {
        let Progress { position, journaled, read, .. } = self.progress;
        let entries = std::mem::take(&mut self.decided.entries);
        self.awaiting_commit.append(&mut self.decided.effects);
        (self.progress.position, self.progress.journaled) = (self.turn.position(), read);

        let step = Arc::new(Step { position, entries, notices: journaled + 1..=read, release });
        let commit = move |agents: Arc<Agents>, claim: Claim| {
            let step = step.clone();
            async move { agents.store.step_commit(&claim, &step).await }
        };
        self.ask_store(ctx, commit, |actor, stepped, ctx| match stepped {
            Stepped::Held { inbox_written, aftermath } => {
                actor.seat.agents.announce(aftermath);
                actor.progress.hear_of(inbox_written);
            }
            Stepped::Released(aftermath) => {
                actor.seat.agents.announce(aftermath);
                ctx.stop();
            }
            Stepped::Fenced => {
                tracing::info!(conversation = %actor.seat.claim.conversation(), "the conversation has another owner now");
                ctx.stop();
            }
        });
    }

    /// Tries `operation` until the store can do it, since giving up would lose results that only
    /// this actor has. On any other failure the actor stops, and the sweeper starts over from SQL.
    fn ask_store<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &mut self,
        ctx: &mut Context<Self>,
        operation: impl Fn(Arc<Agents>, Claim) -> F + Send + 'static,
        then: impl FnOnce(&mut Self, T, &mut Context<Self>) + 'static,
    ) {
        let (agents, claim) = (self.seat.agents.clone(), self.seat.claim.clone());
        let waiting = self.serving.as_ref().map(|(request, _)| request.root.clone());
        let persist = async move {
            let (began, mut pause) = (tokio::time::Instant::now(), FIRST_RETRY);
            loop {
                match operation(agents.clone(), claim.clone()).await {
                    Err(error) if error.code == Code::StoreUnavailable => {
                        tracing::warn!(conversation = %claim.conversation(), %error, "a step is waiting for the database");
                        if began.elapsed() > PATIENCE {
                            waiting.iter().for_each(|task| {
                                agents.bus.publish(task, &Event::Delayed(error.clone()))
                            });
                        }
                        tokio::time::sleep(pause).await;
                        pause = SLOWEST_RETRY.min(pause * 2);
                    }
                    done => return done,
                }
            }
        };
        self.progress.busy = true;
        self.offload(ctx, persist, |actor, done, ctx| match done {
            Ok(value) => {
                actor.progress.busy = false;
                then(actor, value, ctx);
            }
            Err(error) => {
                tracing::error!(conversation = %actor.seat.claim.conversation(), %error, "a conversation has stopped");
                ctx.stop();
            }
        });
    }
}
