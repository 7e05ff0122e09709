//! The one mechanism of recovery: crashes, panics, lost envelopes and lost signals all end here.

use std::{collections::HashSet, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use dispatchd_bus::Signal;
use dispatchd_domain::{ConversationId, Result};
use dispatchd_store::{Awake, Sweep};
use futures::future::join_all;

use crate::{Agents, Reach};

const INTERVAL: Duration = Duration::from_secs(1);
/// The most that one round claims, so that other nodes get a share of a dead one's work.
const BATCH: u32 = 500;

/// Conversations that this node owns with no actor, by epoch.
type Unattended = HashSet<(ConversationId, i64)>;

pub(crate) struct Sweeper {
    agents: Arc<Agents>,
    unattended: Unattended,
}

impl Sweeper {
    pub(crate) fn new(agents: Arc<Agents>) -> Self {
        Self { agents, unattended: Unattended::new() }
    }

    fn sweep(&mut self, ctx: &mut Context<Self>) {
        if self.agents.stopping.is_cancelled() {
            return ctx.stop();
        }
        let round = self
            .agents
            .runtime
            .spawn(round(self.agents.clone(), std::mem::take(&mut self.unattended)));
        ctx.spawn(round.into_actor(self).map(|swept, sweeper, ctx| {
            match swept {
                Ok(Ok(unattended)) => sweeper.unattended = unattended,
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

async fn round(agents: Arc<Agents>, unattended_before: Unattended) -> Result<Unattended> {
    fail::fail_point!("sweep", |_| Ok(Unattended::new()));
    let (mut due, mut unattended) = (Vec::new(), Unattended::new());
    for owned in agents.store.conversations_owned().await? {
        let key = (owned.conversation.clone(), owned.epoch);
        if agents.registry.runs(&owned) {
            agents.registry.signal(Signal::Inbox {
                conversation: owned.conversation,
                written: owned.inbox_written,
            });
            continue;
        }
        // Seen once, it may just be between its claim and its actor's start.
        if unattended_before.contains(&key) {
            due.push(owned);
        }
        unattended.insert(key);
    }
    due.extend(ownerless(&agents).await?);

    let claims = due.into_iter().map_while(|awake| Some((awake, agents.registry.try_room()?))).map(async |(awake, room)| {
        if let Some(claim) = agents.store.conversation_take_over(awake).await? {
            tracing::info!(conversation = %claim.conversation(), takeovers = claim.takeovers(), "resuming a conversation");
            agents.seat(claim, room);
        }
        Ok(())
    });
    join_all(claims).await.into_iter().collect::<Result<()>>().map(|()| unattended)
}

async fn ownerless(agents: &Agents) -> Result<Vec<Awake>> {
    let root = match &agents.reach {
        Reach::Everything => None,
        Reach::OwnTree(root) if root.get().is_some() => root.get(),
        Reach::OwnTree(_) => return Ok(Vec::new()),
    };
    let apps: Vec<_> = agents.revision().workspace.apps.keys().cloned().collect();
    let limit = u32::try_from(agents.registry.free()).map_or(BATCH, |free| free.min(BATCH));
    agents.store.conversations_due(Sweep { apps: &apps, root, limit }).await
}
