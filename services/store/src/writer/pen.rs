//! One connection that writes.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use sqlx::{AnyConnection, Connection, Executor};
use tokio::time::timeout;

use super::{
    Tidings,
    job::Job,
    queue::{Batch, Inlet, Outlet},
};
use crate::{
    engine::{Database, STATEMENT_TIMEOUT, within},
    error::store_error,
    tx::Tx,
};

/// An urgent write waits for the batch before its own, so this bounds its delay.
const BATCH: usize = 128;
/// For this long the next batch is left to grow. After it, this one may be waiting for a lock or
/// for a distant server, and another connection goes ahead.
const HEAD_START: Duration = Duration::from_millis(10);

pub(super) struct Pen {
    database: Database,
    connection: Option<AnyConnection>,
    tidings: Arc<Tidings>,
    singles: Inlet,
}

enum Failure {
    /// A statement failed, and nothing was committed.
    Write(sqlx::Error),
    Transaction(sqlx::Error),
}

impl Pen {
    pub(super) fn new(database: Database, tidings: Arc<Tidings>, singles: Inlet) -> Self {
        Self { database, connection: None, tidings, singles }
    }

    pub(super) async fn drain(mut self, batches: Outlet, singles: Outlet) {
        loop {
            let (batch, guard) = tokio::select! {
                Some((batch, guard)) = batches.take(BATCH) => (batch, Some(guard)),
                Some((single, _)) = singles.take(0) => (single, None),
                else => return,
            };
            let mut writing = pin!(self.write(batch));
            if timeout(HEAD_START, &mut writing).await.is_err() {
                drop(guard);
                writing.await;
            }
        }
    }

    async fn write(&mut self, Batch { mut jobs, size }: Batch) {
        let began = Instant::now();
        match self.commit(&mut jobs, size > 1).await {
            // One bad write must fail alone. And where two nodes raced to insert the same key,
            // the loser finds the winner's row on its second try.
            Err(Failure::Write(error)) => {
                tracing::debug!(%error, size, "a batch failed, so each of its writes is run alone");
                self.write_apart(jobs.into_iter().flat_map(Job::split).collect(), began).await;
            }
            outcome => self.settle(jobs, began, outcome),
        }
    }

    /// If several are left, one that fails again is left to another connection, where it may wait long for a lock.
    async fn write_apart(&mut self, jobs: Vec<Box<dyn Job>>, began: Instant) {
        let (is_shared, mut jobs) = (jobs.len() > 1, jobs.into_iter());
        while let Some(job) = jobs.next() {
            let mut alone = vec![job];
            match self.commit(&mut alone, is_shared).await {
                failed @ Err(Failure::Write(_)) if is_shared => {
                    if let Some(job) = alone.pop().and_then(|job| self.singles.offer(job).err()) {
                        self.settle(vec![job], began, failed);
                    }
                }
                // The database is gone, and each of the rest would wait to find that out.
                gone @ Err(Failure::Transaction(_)) => {
                    alone.extend(jobs);
                    return self.settle(alone, began, gone);
                }
                outcome => self.settle(alone, began, outcome),
            }
        }
    }

    fn settle(&self, jobs: Vec<Box<dyn Job>>, began: Instant, outcome: Result<(), Failure>) {
        let committed = outcome
            .map_err(|(Failure::Write(error) | Failure::Transaction(error))| store_error(&error));
        self.tidings.outage.record(began, &committed);
        jobs.into_iter().for_each(|job| job.settle(&committed));
    }

    async fn commit(&mut self, jobs: &mut [Box<dyn Job>], is_shared: bool) -> Result<(), Failure> {
        let postgres = self.database.is_postgres();
        let mut connection =
            within(STATEMENT_TIMEOUT, self.begin(is_shared)).await.map_err(Failure::Transaction)?;
        let mut tx = match postgres {
            true => Tx::new(&mut connection, true),
            false => Tx::begin_on_sqlite(&mut connection),
        };
        let mut is_committing = false;
        let run = async {
            for job in jobs {
                job.run(&mut tx).await?;
            }
            tx.post_charges().await?;
            tx.post_news().await?;
            if postgres {
                tx.sql().await?;
            }
            is_committing = true;
            tx.commit().await
        };
        let outcome = within(STATEMENT_TIMEOUT, run).await.map_err(|error| {
            // SQLite's BEGIN and COMMIT come with other statements, and a COMMIT that fails leaves nothing.
            match if postgres { !is_committing } else { !is_locked_out(&error) } {
                true => Failure::Write(error),
                false => Failure::Transaction(error),
            }
        });
        if tx.has_posted && outcome.is_ok() {
            self.tidings.posted.notify_one();
        }
        // After a full disk or a broken socket the transaction's state is unknown. Closing ends it for sure.
        if outcome.is_ok() {
            tracing::trace!("a transaction has ended");
            self.connection = Some(connection);
        } else if let Err(error) = within(STATEMENT_TIMEOUT, connection.close()).await {
            tracing::debug!(%error, "a failed connection did not close cleanly");
        }
        outcome
    }

    /// Gives a connection, on which Postgres has begun a transaction.
    async fn begin(&mut self, is_shared: bool) -> sqlx::Result<AnyConnection> {
        let begin = self.database.is_postgres().then(|| self.database.begin(is_shared));
        let begun = async |mut connection: AnyConnection| match begin {
            Some(begin) => connection.execute(begin).await.map(|_| connection),
            None => Ok(connection),
        };
        if let Some(connection) = self.connection.take() {
            match begun(connection).await {
                Ok(connection) => return Ok(connection),
                Err(error) => tracing::debug!(%error, "an idle connection was closed"),
            }
        }
        begun(self.database.connect().await?).await
    }
}

/// Whether SQLite has been kept waiting, as each write would be.
fn is_locked_out(error: &sqlx::Error) -> bool {
    const BUSY: u32 = 5;
    let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
    matches!(error, sqlx::Error::Io(_)) || code.is_some_and(|code| code & 0xff == BUSY)
}
