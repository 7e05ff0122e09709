//! A node's part in its own stop. Each step is bounded, since the database may be the reason for it.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, Result};
use tokio::time::timeout;

use crate::Agents;

/// Shorter than the chart gives a probe, so that the cause is heard.
const PROBE: Duration = Duration::from_secs(3);
const LAST_WORDS: Duration = Duration::from_secs(2);

impl Agents {
    /// Whether messages should be sent here. Losing NATS only slows a node, so that is not checked.
    pub async fn ready(&self) -> Result<()> {
        if self.is_retiring() {
            return Err(Code::Unreachable.because("This server is stopping."));
        }
        timeout(PROBE, self.store.ping()).await.unwrap_or_else(|_| {
            Err(Code::StoreUnavailable
                .because(format!("The database has not answered in {PROBE:?}.")))
        })
    }

    /// Turns readiness off, and nothing else.
    pub fn retire(&self) {
        self.is_retiring.store(true, Relaxed);
    }

    pub fn is_retiring(&self) -> bool {
        self.is_retiring.load(Relaxed)
    }

    /// Tells whoever still waits here for a task to ask again.
    pub fn let_callers_go(&self) {
        self.letting_go.cancel();
    }

    /// Takes no more work, and gives each working turn `patience` to end its step and be handed over.
    pub async fn hand_over(&self, patience: Duration) {
        self.deadline.get_or_init(|| Instant::now() + patience);
        self.stopping.cancel();
        tracing::info!("handing over the working turns");
        if timeout(patience, self.registry.emptied()).await.is_err() {
            tracing::warn!(
                "some turns are still working; they will be resumed from their last step"
            );
        }
    }

    /// Waits for the direct calls, which go on when their callers hang up.
    pub async fn calls_ended(&self) {
        self.calls.close();
        self.calls.wait().await;
    }

    /// Gives up the lease, once the other nodes have been told what was handed over.
    pub async fn close(&self) -> Result<()> {
        self.lines.close_unused(true);
        let (flushed, closed) = tokio::join!(
            timeout(LAST_WORDS, self.bus.flush()),
            timeout(LAST_WORDS, self.store.close())
        );
        if flushed.is_err() {
            tracing::warn!("NATS has not taken the last signals; sweepers will do without them");
        }
        closed.unwrap_or_else(|_| {
            Err(Code::StoreUnavailable
                .because("The database did not answer, so the lease is left to run out."))
        })
    }

    /// Whether something that is started now and takes `span` will have ended before this process does.
    pub(crate) fn has_time_for(&self, span: Duration) -> bool {
        self.deadline.get().is_none_or(|deadline| Instant::now() + span < *deadline)
    }
}
