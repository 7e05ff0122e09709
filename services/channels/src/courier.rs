//! Drains the lanes, each in order. A commit and a timer wake it to the same round.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use dispatchd_agents::outlasting;
use dispatchd_domain::{Address, Code, DEFAULT_ORG, Error, Letter, Timestamp};
use dispatchd_store::{Fate, LaneClaim, Parcel, Settled, Way};
use dispatchd_telemetry::spans;
use tokio::task::{self, JoinSet};
use tracing::{Instrument, Span};

use crate::{
    Channels,
    bot::Bot,
    failure::{Failure, Kind, Result},
    inbound::Incoming,
    no_channel,
};

const INTERVAL: Duration = Duration::from_millis(500);
/// With no bot, all that can fall due unannounced is another try at a push or a remote cancel.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// Under load every commit wakes it, and one round does for many.
const SHORTEST_ROUND: Duration = Duration::from_millis(20);
/// For each way, so that slow chats never keep messages from being taken in, nor slow webhooks answers from going out.
const LANES_AT_ONCE: usize = 256;
/// While the vault is out of reach, which uses up no tries.
const VAULT_WAIT: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_mins(10);
const LONGEST_WAIT: Duration = Duration::from_hours(24);
/// With waits that double from a second, about two and a half hours.
const MOST_TRIES: i64 = 24;
/// About eight minutes, for a parcel that may be at fault itself, and holds up its lane meanwhile.
const BRIEF_TRIES: i64 = 10;

/// The parcel in hand, under the claim on its lane.
pub(crate) struct Job<'a> {
    pub(crate) channels: &'a Arc<Channels>,
    pub(crate) claim: &'a LaneClaim,
    pub(crate) parcel: Parcel,
    /// No later than the write that handed the parcel out.
    pub(crate) handed_at: Instant,
}

pub(crate) async fn run(channels: Arc<Channels>) {
    let (mut workers, mut held) = (JoinSet::new(), HashMap::<task::Id, (Way, String)>::new());
    while !channels.stopping.is_cancelled() {
        let began = tokio::time::Instant::now();
        while let Some(ended) = workers.try_join_next_with_id() {
            held.remove(&id_of(ended));
        }
        for way in [Way::FromChats, Way::ToChats, Way::ToPeers]
            .into_iter()
            .filter(|_| channels.is_on_duty())
        {
            let ours = Vec::from_iter(
                held.values().filter(|(held, _)| *held == way).map(|(_, lane)| lane.clone()),
            );
            let due =
                channels.store().lanes_due(way, LANES_AT_ONCE).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "the outbox was not read");
                    Vec::new()
                });
            for lane in
                due.into_iter().filter(|lane| !ours.contains(lane)).take(LANES_AT_ONCE - ours.len())
            {
                held.insert(workers.spawn(drain(channels.clone(), lane.clone())).id(), (way, lane));
            }
        }
        let interval = if channels.roster.is_empty() { IDLE_INTERVAL } else { INTERVAL };
        tokio::select! {
            () = channels.store().parcel_posted() => {}
            () = tokio::time::sleep(interval) => {}
            () = channels.stopping.cancelled() => {}
            Some(ended) = workers.join_next_with_id() => drop(held.remove(&id_of(ended))),
        }
        tokio::time::sleep_until(began + SHORTEST_ROUND).await;
    }
    while let Some(ended) = workers.join_next_with_id().await {
        id_of(ended);
    }
}

/// What a node with no courier does instead.
pub(crate) async fn call_others(channels: Arc<Channels>) {
    let calls = async {
        loop {
            channels.store().parcel_posted().await;
            channels.agents().call_for_couriers();
            tokio::time::sleep(SHORTEST_ROUND).await;
        }
    };
    channels.stopping.run_until_cancelled(calls).await;
}

fn id_of(ended: Result<(task::Id, ()), task::JoinError>) -> task::Id {
    ended.map_or_else(
        |error| {
            tracing::error!(%error, "a delivery crashed");
            error.id()
        },
        |(id, ())| id,
    )
}

async fn drain(channels: Arc<Channels>, lane: String) {
    let drained = async {
        let handed_at = Instant::now();
        let Some((claim, parcel)) = channels.store().lane_claim(lane.clone()).await? else {
            return Ok(());
        };
        let mut job = Job { channels: &channels, claim: &claim, parcel, handed_at };
        loop {
            let span = job.span().await;
            let fate = job.attempt().instrument(span.clone()).await;
            if matches!(fate, Fate::Wait { error: Some(_), .. } | Fate::Parked(_)) {
                spans::fail(&span, Code::Unreachable);
            }
            drop(span);
            job.handed_at = Instant::now();
            match job.settle(fate).await? {
                Settled::Next(next) => job.parcel = *next,
                Settled::Held | Settled::Released => return Ok::<_, Error>(()),
            }
        }
    };
    if let Err(error) = drained.await {
        tracing::warn!(lane, %error, "a lane was not drained");
        tokio::time::sleep(INTERVAL).await;
    }
}

impl Job<'_> {
    /// In the trace of the event that it is, or of the task that it is about.
    async fn span(&self) -> Span {
        let Parcel { address, letter, task, .. } = &self.parcel;
        let Some(address) = address.as_ref().filter(|_| spans::are_on()) else {
            return Span::none();
        };
        if let Ok(incoming) = Incoming::of(letter) {
            return spans::channel_process(address, incoming.trace.as_ref());
        }
        let Some(task) = task else { return spans::channel_send(address, None) };
        let found =
            self.channels.store().task_get(DEFAULT_ORG, task).await.unwrap_or_else(|error| {
                tracing::debug!(%error, "a delivery begins a trace of its own");
                None
            });
        spans::channel_send(
            address,
            found.as_ref().and_then(|found| found.task.request.trace.as_ref()),
        )
    }

    async fn attempt(&mut self) -> Fate {
        match self.open().await {
            Ok(fate) => fate,
            Err(failure) => self.fail(failure).await,
        }
    }

    async fn open(&mut self) -> Result<Fate> {
        // Tries that end well enough to be judged never get here.
        if self.parcel.tries > self.most_tries() {
            return Err(Kind::Permanent.because("the server stopped each time that it tried"));
        }
        let Some(address) = self.parcel.address.clone() else {
            return self.open_unaddressed().await;
        };
        let bot = self.bot(&address).await?;
        match self.parcel.letter {
            Letter::Incoming(_) => self.take_in(&bot).await,
            _ => self.deliver(&bot, &address).await,
        }
    }

    async fn open_unaddressed(&mut self) -> Result<Fate> {
        let agents = self.channels.agents();
        let sent = match (&self.parcel.letter, &self.parcel.task) {
            (Letter::Push { org, webhook, is_last }, Some(task)) => {
                agents.push(org, task, webhook, *is_last).await
            }
            (Letter::Recall(recall), _) => agents.recall(recall).await,
            _ => return self.summon().await,
        };
        // Both are safe to repeat.
        self.parcel.unsure = false;
        Ok(sent.map(|()| Fate::Done(Vec::new()))?)
    }

    async fn bot(&self, Address { channel, .. }: &Address) -> Result<Arc<Bot>> {
        match self.channels.roster.bot(channel) {
            Some(Err(error)) if error.code.is_transient() => {
                Err(Kind::Later(VAULT_WAIT).because(error.message))
            }
            // Its secret may be about to be set.
            Some(bot) => bot.map_err(|error| Kind::Transient.because(error.message)),
            None if self.channels.is_on_any_node(channel).await? => {
                Err(Kind::Transient.because(format!("this server does not have {channel} yet")))
            }
            None => Err(no_channel(channel).into()),
        }
    }

    async fn fail(&self, failure: Failure) -> Fate {
        let Parcel { id, tries, .. } = &self.parcel;
        let after = |wait: Duration| Timestamp::now().plus(wait.min(LONGEST_WAIT));
        match failure.kind {
            Kind::Later(wait) => Fate::Wait { until: after(wait), error: None },
            Kind::Transient | Kind::Unknown if tries + 1 < self.most_tries() => {
                tracing::info!(delivery = %id, cause = failure.cause, "a delivery will be tried again");
                let wait = SLOWEST_RETRY.min(Duration::from_secs(1 << (*tries).clamp(0, 20)));
                Fate::Wait { until: after(wait), error: Some(failure.cause) }
            }
            Kind::Transient | Kind::Unknown | Kind::Content | Kind::Permanent => {
                tracing::warn!(delivery = %id, cause = failure.cause, "a delivery is parked");
                if let Err(Failure { cause, .. }) = self.apologize(&failure.cause).await {
                    tracing::warn!(delivery = %id, cause, "nobody was told that a delivery is parked");
                }
                Fate::Parked(failure.cause)
            }
        }
    }

    /// It waits out the database, since only this node knows what was sent.
    pub(crate) async fn settle(&self, fate: Fate) -> dispatchd_domain::Result<Settled> {
        let go_on = self.channels.is_on_duty();
        outlasting(|| {
            self.channels.store().parcel_settle(self.claim, &self.parcel, fate.clone(), go_on)
        })
        .await
    }

    fn most_tries(&self) -> i64 {
        match self.parcel.letter {
            Letter::Incoming(_) | Letter::File(_) => BRIEF_TRIES,
            _ => MOST_TRIES,
        }
    }
}
