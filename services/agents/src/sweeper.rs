//! The one mechanism of recovery: crashes, panics, lost envelopes, lost signals and timers all end here.

use std::{collections::HashSet, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use dispatchd_bus::Signal;
use dispatchd_domain::{Code, ConversationId, Result};
use dispatchd_store::{Awake, Sweep};
use futures::{StreamExt, stream};
use tokio::task::JoinHandle;

use crate::{Agents, registry::Room};

const INTERVAL: Duration = Duration::from_secs(1);
/// The most that one round claims, so that other nodes get a share of a dead one's work.
const BATCH: u32 = 500;
/// A task that brings down this many owners in a row would go on to bring down the rest.
const MAX_FAILED_OWNERS: i64 = 5;

/// Conversations that this node owns with no actor, by epoch.
type Unattended = HashSet<(ConversationId, i64)>;

pub(crate) struct Sweeper {
    agents: Arc<Agents>,
    unattended: Unattended,
    /// It may wait for room across many rounds, which go on repeating lost signals meanwhile.
    resuming: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Survey {
    due: Vec<Awake>,
    unattended: Unattended,
}

impl Sweeper {
    pub(crate) fn new(agents: Arc<Agents>) -> Self {
        Self { agents, unattended: Unattended::new(), resuming: None }
    }

    fn sweep(&mut self, ctx: &mut Context<Self>) {
        if self.agents.stopping.is_cancelled() {
            return ctx.stop();
        }
        let survey = survey(self.agents.clone(), std::mem::take(&mut self.unattended));
        let survey = self.agents.runtime.spawn(survey);
        ctx.spawn(survey.into_actor(self).map(|surveyed, sweeper, ctx| {
            match surveyed {
                Ok(Ok(survey)) => sweeper.act_on(survey),
                Ok(Err(error)) => tracing::warn!(%error, "a sweep failed"),
                Err(error) => tracing::error!(%error, "a sweep crashed"),
            }
            ctx.run_later(INTERVAL, Self::sweep);
        }));
    }

    fn act_on(&mut self, Survey { due, unattended }: Survey) {
        self.unattended = unattended;
        if self.resuming.as_ref().is_none_or(JoinHandle::is_finished) {
            self.resuming = Some(self.agents.runtime.spawn(resume_all(self.agents.clone(), due)));
        }
    }
}

impl Actor for Sweeper {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.sweep(ctx);
    }
}

async fn survey(agents: Arc<Agents>, unattended_before: Unattended) -> Result<Survey> {
    fail::fail_point!("sweep", |_| Ok(Survey::default()));
    let mut survey = Survey::default();
    for owned in agents.store.conversations_owned().await? {
        if agents.registry.runs(&owned) {
            agents.registry.signal(Signal::Inbox {
                conversation: owned.conversation,
                written: owned.inbox_written,
            });
            continue;
        }
        // Seen once, it may just be between its claim and its actor's start.
        let key = (owned.conversation.clone(), owned.epoch);
        if unattended_before.contains(&key) {
            survey.due.push(owned);
        }
        survey.unattended.insert(key);
    }
    let apps: Vec<_> = agents.revision().workspace.apps.keys().cloned().collect();
    for tree in agents.trees() {
        let sweep = Sweep { apps: &apps, root: tree.as_ref(), limit: BATCH };
        survey.due.extend(agents.store.conversations_due(sweep).await?);
        // It must not keep the rest from being recovered.
        if let Err(error) = agents.expire_overdue(tree.as_ref(), BATCH).await {
            tracing::warn!(%error, "a pause that has expired was not ended");
        }
    }
    Ok(survey)
}

/// Queues for room with the envelopes, so that a node which is always full still recovers work.
async fn resume_all(agents: Arc<Agents>, due: Vec<Awake>) {
    let agents = &agents;
    stream::iter(due)
        .filter_map(|awake| async move { Some((awake, agents.registry.room().await?)) })
        .take_until(agents.stopping.cancelled())
        .for_each_concurrent(None, |(awake, room)| async move {
            if let Err(error) = resume(agents, awake, room).await {
                tracing::warn!(%error, "a conversation was not resumed");
            }
        })
        .await;
}

async fn resume(agents: &Arc<Agents>, awake: Awake, room: Room) -> Result<()> {
    let (conversation, failed_owners) = (awake.conversation.clone(), awake.failed_owners);
    if failed_owners >= MAX_FAILED_OWNERS {
        tracing::error!(%conversation, failed_owners, "giving up a task");
        let cause = Code::Internal.because(format!(
            "The task was interrupted {failed_owners} times in a row at the same step, so it was given up. \
             The server's log has the cause."
        ));
        agents.announce(agents.store.conversation_give_up(awake, cause).await?);
    } else if let Some(claim) = agents.store.conversation_take_over(awake).await? {
        tracing::info!(%conversation, failed_owners, "resuming a conversation");
        agents.seat(claim, room);
    }
    Ok(())
}
