//! The actor that turns due jobs into runs, and runs into tasks. Each step is settled in SQL, so any number may run.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use dispatchd_domain::{Result, Timestamp};

use super::next_times;
use crate::Agents;

/// Right after it has done something, more is likely to follow. From there the wait doubles.
const SHORTEST_WAIT: Duration = Duration::from_millis(25);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// How often the workspace's jobs are stored again, in case a node with other files has stored its own.
const DECLARE_EVERY: Duration = Duration::from_secs(60);

/// How much one round takes, so that other nodes get a share.
const BATCH: u32 = 250;

pub(crate) struct Scheduler {
    agents: Arc<Agents>,
    memory: Memory,
}

/// What one round leaves for the next.
#[derive(Clone, Default)]
struct Memory {
    /// The revision whose jobs were last stored, and when to do so again.
    declared: Option<(String, Instant)>,
    wait: Duration,
}

impl Scheduler {
    pub(crate) fn new(agents: Arc<Agents>) -> Self {
        Self { agents, memory: Memory::default() }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        if self.agents.stopping.is_cancelled() {
            return ctx.stop();
        }
        let (agents, mut memory) = (self.agents.clone(), self.memory.clone());
        let round = self.agents.runtime.spawn(async move {
            let wait = memory.round(&agents).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "jobs are late");
                LONGEST_WAIT
            });
            tokio::select! {
                () = tokio::time::sleep(wait) => {}
                () = agents.runs_queued.notified() => {}
            }
            memory
        });
        ctx.spawn(round.into_actor(self).map(|round, scheduler, ctx| match round {
            Ok(memory) => {
                scheduler.memory = memory;
                scheduler.tick(ctx);
            }
            Err(error) if error.is_cancelled() => ctx.stop(),
            Err(error) => {
                tracing::error!(%error, "a round of the scheduler crashed");
                ctx.run_later(LONGEST_WAIT, Self::tick);
            }
        }));
    }
}

impl Actor for Scheduler {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.tick(ctx);
    }
}

impl Memory {
    /// Gives the time until the next. With nothing to do, it is one query whatever the number of jobs.
    async fn round(&mut self, agents: &Arc<Agents>) -> Result<Duration> {
        if !agents.takes_work() {
            return Ok(LONGEST_WAIT);
        }
        self.declare(agents).await?;
        let pulse = agents.store.job_pulse().await?;
        let until_due = pulse.next_due.map_or(LONGEST_WAIT, |due| due.since(Timestamp::now()));
        let mut done = 0;
        if until_due.is_zero() {
            done += agents.fire_due(BATCH).await?;
            fail::fail_point!("fired");
        }
        if pulse.has_open_runs || done > 0 {
            done += agents.close_runs().await? + agents.start_runs(BATCH).await?;
        }
        self.wait = if done > 0 {
            SHORTEST_WAIT
        } else {
            (self.wait * 2).clamp(SHORTEST_WAIT, LONGEST_WAIT)
        };
        Ok(self.wait.min(until_due.max(SHORTEST_WAIT)))
    }

    /// In a rollout the worker that has loaded its files last has the say, and no job is removed until all agree.
    async fn declare(&mut self, agents: &Agents) -> Result<()> {
        let workspace = agents.revision().workspace.clone();
        let is_new = match &self.declared {
            Some((revision, again))
                if *revision == workspace.revision && Instant::now() < *again =>
            {
                return Ok(());
            }
            Some((revision, _)) => *revision != workspace.revision,
            None => true,
        };
        let peers = agents.store.node_peers().await?;
        let is_agreed =
            peers.iter().all(|peer| !peer.roles.worker || peer.revision == workspace.revision);
        if is_new || is_agreed {
            agents
                .store
                .jobs_declare(workspace.jobs().collect(), is_agreed, |spec| {
                    next_times(spec, 1).pop()
                })
                .await?;
        }
        let wait = if is_agreed { DECLARE_EVERY } else { LONGEST_WAIT };
        self.declared = Some((workspace.revision.clone(), Instant::now() + wait));
        Ok(())
    }
}
