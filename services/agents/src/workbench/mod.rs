//! A node's sandboxes. SQL holds each conversation's workspace, and a sandbox is only a copy that is
//! kept for a while, so any node can take over and any sandbox can be dropped.

mod session;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, ConversationId, Result};
use dispatchd_sandbox::{Backend, Sandbox, Spec};
use dispatchd_store::{Claim, SandboxRecord};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

pub(crate) use self::session::Session;
pub use self::session::sandbox_spec;

const KEPT_FOR: Duration = Duration::from_secs(120);
const WAIT_FOR_ROOM: Duration = Duration::from_secs(20);

pub(crate) struct Workbench {
    backend: Box<dyn Backend>,
    room: Arc<Semaphore>,
    size: u32,
    /// The one that has been idle longest is first.
    idle: Mutex<VecDeque<(ConversationId, Instant, Open)>>,
    has_idle: Notify,
}

/// One caller's place at the workbench. With no claim, its sandbox is its own and nothing is saved.
#[derive(Default)]
pub(crate) struct Desk {
    claim: Option<Claim>,
    /// Held while the sandbox is used. One with a claim waits among the idle ones instead of here.
    own: tokio::sync::Mutex<Option<Box<Open>>>,
}

struct Open {
    sandbox: Sandbox,
    spec: Spec,
    /// What it is a copy of.
    saved: Option<SandboxRecord>,
    _room: OwnedSemaphorePermit,
}

impl Desk {
    pub(crate) fn of(claim: Claim) -> Self {
        Self { claim: Some(claim), ..Self::default() }
    }
}

impl Workbench {
    pub(crate) fn new(backend: Box<dyn Backend>, size: u32) -> Self {
        Self {
            backend,
            room: Arc::new(Semaphore::new(size as usize)),
            size,
            idle: Mutex::default(),
            has_idle: Notify::new(),
        }
    }

    pub(crate) fn close_unused(&self) {
        self.idle().retain(|(_, since, _)| since.elapsed() < KEPT_FOR);
    }

    fn take(&self, conversation: &ConversationId) -> Option<Open> {
        let mut idle = self.idle();
        let place = idle.iter().position(|(other, ..)| other == conversation)?;
        idle.remove(place).map(|(.., open)| open)
    }

    fn put(&self, conversation: ConversationId, open: Open) {
        self.idle().push_back((conversation, Instant::now(), open));
        self.has_idle.notify_one();
    }

    /// Closes an idle sandbox if that is what it takes.
    async fn make_room(&self) -> Result<OwnedSemaphorePermit> {
        let evicting = async {
            loop {
                let oldest = self.idle().pop_front();
                match oldest {
                    Some((.., open)) => return Some(open._room),
                    None => self.has_idle.notified().await,
                }
            }
        };
        let room = tokio::select! {
            biased;
            room = self.room.clone().acquire_owned() => room.ok(),
            room = evicting => room,
            () = tokio::time::sleep(WAIT_FOR_ROOM) => None,
        };
        room.ok_or_else(|| {
            Code::QueueFull.because(format!(
                "All {} sandboxes of this server are busy (limits.sandboxes), so nothing was run. Try again in a minute.",
                self.size
            ))
        })
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<(ConversationId, Instant, Open)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
