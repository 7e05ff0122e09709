//! The one mechanism of recovery: crashes, panics, lost envelopes, lost signals and timers all end here.

use std::{collections::HashSet, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use dispatchd_domain::{ConversationId, Result};
use dispatchd_store::Awake;
use tokio::sync::watch;

use crate::{Agents, conversation::Nudge, queue::usher};

const INTERVAL: Duration = Duration::from_secs(1);
/// How much one reading takes, so that other nodes get a share of a dead one's work.
pub(crate) const BATCH: u32 = 500;

/// Conversations that this node owns with no actor, by epoch.
type Unattended = HashSet<(ConversationId, i64)>;

pub(crate) struct Sweeper {
    agents: Arc<Agents>,
    unattended: Unattended,
    /// To the usher. That may wait for room across many rounds, which go on repeating lost signals meanwhile.
    rounds: watch::Sender<Vec<Awake>>,
}

#[derive(Default)]
struct Survey {
    /// Those that were unattended in the round before too.
    stranded: Vec<Awake>,
    unattended: Unattended,
}

impl Sweeper {
    pub(crate) fn new(agents: Arc<Agents>) -> Self {
        let (rounds, calls) = watch::channel(Vec::new());
        agents.runtime.spawn(usher(agents.clone(), calls));
        Self { agents, unattended: Unattended::new(), rounds }
    }

    fn sweep(&mut self, ctx: &mut Context<Self>) {
        if self.agents.stopping.is_cancelled() {
            return ctx.stop();
        }
        let survey = survey(self.agents.clone(), std::mem::take(&mut self.unattended));
        let survey = self.agents.runtime.spawn(survey);
        ctx.spawn(survey.into_actor(self).map(|surveyed, sweeper, ctx| {
            match surveyed {
                Ok(Ok(Some(survey))) => {
                    sweeper.unattended = survey.unattended;
                    sweeper.rounds.send_replace(survey.stranded);
                }
                Ok(Ok(None)) => {}
                Ok(Err(error)) => tracing::warn!(%error, "a sweep failed"),
                Err(error) => tracing::error!(%error, "a sweep crashed"),
            }
            ctx.run_later(INTERVAL, Self::sweep);
        }));
    }
}

impl Actor for Sweeper {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.sweep(ctx);
    }
}

async fn survey(agents: Arc<Agents>, unattended_before: Unattended) -> Result<Option<Survey>> {
    fail::fail_point!("sweep", |_| Ok(None));
    if agents.is_paused() {
        return Ok(None);
    }
    let mut survey = Survey::default();
    for owned in agents.store.conversations_owned().await? {
        if agents.registry.runs(&owned) {
            agents
                .registry
                .nudge(&owned.conversation, Nudge::Inbox { written: owned.inbox_written });
            continue;
        }
        // Seen once, it may just be between its claim and its actor's start.
        let key = (owned.conversation.clone(), owned.epoch);
        if unattended_before.contains(&key) {
            survey.stranded.push(owned);
        }
        survey.unattended.insert(key);
    }
    for tree in agents.trees() {
        // It must not keep the rest from being recovered.
        if let Err(error) = agents.expire_overdue(tree.as_ref(), BATCH).await {
            tracing::warn!(%error, "a pause that has expired was not ended");
        }
        if let Err(error) = agents.store.alarms_ring(tree.as_ref(), BATCH).await {
            tracing::warn!(%error, "a look at a remote agent is late");
        }
    }
    Ok(Some(survey))
}
