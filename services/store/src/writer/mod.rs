//! The queue through which every write goes.
//!
//! What is waiting when a connection comes free shares one transaction, and so one fsync. Nothing
//! waits for company, so a lone write is never held back.

mod job;
mod pen;
mod queue;

use std::sync::Arc;

use dispatchd_domain::{Code, Error, Result};
use tokio::sync::Notify;

use self::{job::Group, pen::Pen, queue::Queue};
use crate::{engine::Database, outage::Outage, tx::Tx};

const POSTGRES_CONNECTIONS: usize = 5;

/// One atomic change. It may be run again after a rollback.
///
/// A refusal is an `Output`, and leaves nothing changed, because others share the transaction.
pub(crate) trait Write: Send + Sync + 'static {
    const NAME: &'static str;
    /// Whether someone outside waits for it against a deadline.
    const IS_URGENT: bool = false;
    type Output: Send;

    fn run(&self, tx: &mut Tx<'_>) -> impl Future<Output = sqlx::Result<Self::Output>> + Send;
}

/// A [`Write`] of which any number are made by the same few statements.
pub(crate) trait BulkWrite: Send + Sync + Sized + 'static {
    const NAME: &'static str;
    const IS_URGENT: bool = false;
    /// Whether it is run after the rest of its batch, because it locks ledgers.
    const IS_LAST: bool = false;
    type Output: Send;

    /// Whether the two must be run one after the other.
    fn clashes(&self, other: &Self) -> bool;

    /// Whether it may share a transaction on Postgres. One that locks rows which many others want
    /// would hold them for the whole batch, and in no order.
    fn shares(&self) -> bool;

    /// Gives an output for each, in order.
    fn run_all(
        writes: &[Self],
        tx: &mut Tx<'_>,
    ) -> impl Future<Output = sqlx::Result<Vec<Self::Output>>> + Send;
}

impl<W: Write> BulkWrite for W {
    const NAME: &'static str = W::NAME;
    const IS_URGENT: bool = W::IS_URGENT;
    type Output = W::Output;

    fn clashes(&self, _: &Self) -> bool {
        false
    }

    fn shares(&self) -> bool {
        false
    }

    async fn run_all(writes: &[Self], tx: &mut Tx<'_>) -> sqlx::Result<Vec<W::Output>> {
        let mut outputs = Vec::with_capacity(writes.len());
        for write in writes {
            outputs.push(write.run(tx).await?);
        }
        Ok(outputs)
    }
}

pub(crate) struct Writer {
    together: Queue,
    alone: Queue,
    postgres: bool,
    tidings: Arc<Tidings>,
}

/// What the connections tell the rest of the process.
#[derive(Default)]
struct Tidings {
    outage: Outage,
    posted: Notify,
}

impl Writer {
    pub(crate) fn start(database: &Database) -> Self {
        let ((together, batches), (alone, singles)) = (Queue::new(), Queue::new());
        let tidings = Arc::<Tidings>::default();
        let postgres = database.is_postgres();
        for _ in 0..if postgres { POSTGRES_CONNECTIONS } else { 1 } {
            let pen = Pen::new(database.clone(), tidings.clone(), alone.inlet());
            tokio::spawn(pen.drain(batches.clone(), singles.clone()));
        }
        Self { together, alone, postgres, tidings }
    }

    pub(crate) async fn posted(&self) {
        self.tidings.posted.notified().await;
    }

    pub(crate) fn note_posted(&self) {
        self.tidings.posted.notify_one();
    }

    pub(crate) fn outage(&self) -> Option<Error> {
        self.tidings.outage.cause()
    }

    /// Returns once the write is committed. After an error it may or may not be.
    pub(crate) async fn write<W: BulkWrite>(&self, write: W) -> Result<W::Output> {
        let stopped = || Code::StoreUnavailable.because("The database's writer has stopped.");
        fail::fail_point!("before_commit", |how| Err(injected(how.as_deref())));
        let queue = if !self.postgres || write.shares() { &self.together } else { &self.alone };
        let (job, answer) = Group::of(write);
        queue.send(Box::new(job), W::IS_URGENT).await.ok_or_else(stopped)?;
        let output = answer.await.map_err(|_| stopped())??;
        tracing::debug!(write = W::NAME, "committed");
        fail::fail_point!("after_commit", |how| Err(injected(how.as_deref())));
        Ok(output)
    }
}

/// What a fail point does: `return(abort)` kills the process, and `return` reports a failure.
#[allow(dead_code, reason = "fail points exist only in the build that the tests make")]
fn injected(how: Option<&str>) -> Error {
    if how == Some("abort") {
        std::process::abort();
    }
    Code::StoreUnavailable.because("The database cannot be used right now: injected fault")
}
