//! Drains the lanes, each in order. A commit and a timer wake it to the same round.

use std::{collections::HashMap, sync::Arc, time::Duration};

use dispatchd_agents::outlasting;
use dispatchd_domain::{Address, Error, Letter, Timestamp};
use dispatchd_store::{Fate, LaneClaim, Parcel, Settled};
use tokio::task::{self, JoinSet};

use crate::{
    Channels,
    bot::Bot,
    failure::{Failure, Kind, Result},
    no_channel,
};

const INTERVAL: Duration = Duration::from_millis(500);
/// With no bot, all that can be due is what a removed channel has left.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// Under load every commit wakes it, and one round does for many.
const SHORTEST_ROUND: Duration = Duration::from_millis(20);
/// For each direction, so that slow chats never keep messages from being taken in.
const LANES_AT_ONCE: usize = 256;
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
}

pub(crate) async fn run(channels: Arc<Channels>) {
    let (mut workers, mut held) = (JoinSet::new(), HashMap::<task::Id, (bool, String)>::new());
    while !channels.stopping.is_cancelled() {
        let began = tokio::time::Instant::now();
        while let Some(ended) = workers.try_join_next_with_id() {
            held.remove(&id_of(ended));
        }
        for inbound in [true, false] {
            let ours = Vec::from_iter(
                held.values().filter(|(way, _)| *way == inbound).map(|(_, lane)| lane.clone()),
            );
            let due =
                channels.store().lanes_due(inbound, LANES_AT_ONCE).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "the outbox was not read");
                    Vec::new()
                });
            for lane in
                due.into_iter().filter(|lane| !ours.contains(lane)).take(LANES_AT_ONCE - ours.len())
            {
                held.insert(
                    workers.spawn(drain(channels.clone(), lane.clone())).id(),
                    (inbound, lane),
                );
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
        let Some((claim, parcel)) = channels.store().lane_claim(lane.clone()).await? else {
            return Ok(());
        };
        let mut job = Job { channels: &channels, claim: &claim, parcel };
        loop {
            let fate = match job.open().await {
                Ok(fate) => fate,
                Err(failure) => job.fail(failure).await,
            };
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
    async fn open(&mut self) -> Result<Fate> {
        // Tries that end well enough to be judged never get here.
        if self.parcel.tries > self.most_tries() {
            return Err(Kind::Permanent.because("the server stopped each time that it tried"));
        }
        let Some(address) = self.parcel.address.clone() else { return self.summon().await };
        let bot = self.bot(&address).await?;
        match self.parcel.letter {
            Letter::Incoming(_) => self.take_in(&bot).await,
            _ => self.deliver(&bot, &address).await,
        }
    }

    async fn bot(&self, Address { channel, .. }: &Address) -> Result<Arc<Bot>> {
        match self.channels.roster.bot(channel) {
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
        let go_on = !self.channels.stopping.is_cancelled();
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
