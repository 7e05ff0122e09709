//! The conversations that are working on this node, and the room for more.

use std::{
    num::NonZero,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use actix::{Actor, Addr, Arbiter, ArbiterHandle};
use dashmap::{DashMap, Entry};
use dispatchd_domain::ConversationId;
use dispatchd_store::{Awake, Claim};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Agents,
    conversation::{Conversation, Nudge},
    queue::Probation,
};

pub(crate) struct Registry {
    live: DashMap<ConversationId, Live>,
    room: Arc<Semaphore>,
    size: u32,
    arbiters: Vec<ArbiterHandle>,
    next_arbiter: AtomicUsize,
}

struct Live {
    epoch: i64,
    /// One long-lived address, since each clone would get a mailbox slot of its own.
    actor: Addr<Conversation>,
}

/// Room for one working turn. It is taken before a claim, so that a node never owns what it cannot run.
pub(crate) type Room = OwnedSemaphorePermit;

/// An actor's place in the registry. However the actor ends, by a panic too, this gives it up.
pub(crate) struct Seat {
    pub(crate) agents: Arc<Agents>,
    pub(crate) claim: Claim,
    /// Held until its first commit.
    pub(crate) probation: Option<Probation>,
    _room: Room,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.agents
            .registry
            .live
            .remove_if(self.claim.conversation(), |_, live| live.epoch == self.claim.epoch());
    }
}

impl Registry {
    pub(crate) fn new(size: u32) -> Self {
        // Actors only decide, which is a small part of the work.
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(4);
        Self {
            live: DashMap::new(),
            room: Arc::new(Semaphore::new(size as usize)),
            size,
            arbiters: (0..threads).map(|_| Arbiter::new().handle()).collect(),
            next_arbiter: AtomicUsize::new(0),
        }
    }

    pub(crate) fn try_room(&self) -> Option<Room> {
        self.room.clone().try_acquire_owned().ok()
    }

    pub(crate) async fn room(&self) -> Option<Room> {
        self.room.clone().acquire_owned().await.ok()
    }

    /// How many turns are working, and how many may.
    pub(crate) fn load(&self) -> (usize, usize) {
        (self.live.len(), self.size as usize)
    }

    /// The semaphore is fair, so nobody gets room while this waits.
    pub(crate) async fn emptied(&self) {
        drop(self.room.acquire_many(self.size).await);
    }

    pub(crate) fn has(&self, conversation: &ConversationId) -> bool {
        self.live.contains_key(conversation)
    }

    pub(crate) fn runs(&self, owned: &Awake) -> bool {
        self.live.get(&owned.conversation).is_some_and(|live| live.epoch >= owned.epoch)
    }

    /// Nudges a conversation, if that is here. The sweeper repeats one that is missed.
    pub(crate) fn nudge(&self, conversation: &ConversationId, nudge: Nudge) {
        if let Some(live) = self.live.get(conversation)
            && let Err(error) = live.actor.try_send(nudge)
        {
            tracing::trace!(%error, "a signal was not delivered");
        }
    }
}

impl Agents {
    /// Starts the actor for a claim.
    pub(crate) fn seat(self: &Arc<Self>, claim: Claim, room: Room, probation: Option<Probation>) {
        let registry = &self.registry;
        let arbiter = &registry.arbiters
            [registry.next_arbiter.fetch_add(1, Ordering::Relaxed) % registry.arbiters.len()];
        // Holding the entry keeps a quick actor from leaving before it has been listed.
        let entry = registry.live.entry(claim.conversation().clone());
        let epoch = claim.epoch();
        if !matches!(&entry, Entry::Occupied(newer) if newer.get().epoch > epoch) {
            let agents = self.clone();
            let actor = Conversation::start_in_arbiter(arbiter, |_| {
                Conversation::new(Seat { agents, claim, probation, _room: room })
            });
            entry.insert(Live { epoch, actor });
        }
    }
}
