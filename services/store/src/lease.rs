//! This process's proof of life.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, NodeId, Result, Timestamp};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    FolderLock, Location,
    engine::{Database, within},
    error::OrStoreError,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(5);

/// A node that goes this long without a renewal may be taken for dead before its next one.
const DOUBT: Duration = Duration::from_secs(3);

/// Leases are on the database's clock, so nodes need not agree on the time.
pub(crate) const POSTGRES_NOW: &str =
    "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";

/// The SQL condition that a conversation's owner, if it is another process, has no lease.
pub(crate) fn owner_is_dead(postgres: bool) -> String {
    if postgres {
        format!(
            "NOT EXISTS (SELECT 1 FROM node WHERE node.id = owner AND expires_at > {POSTGRES_NOW})"
        )
    } else {
        "TRUE".to_owned()
    }
}

pub(crate) enum Lease {
    /// Holding the folder proves that every earlier owner is dead.
    Folder {
        _lock: FolderLock,
    },
    Row {
        pulse: Arc<Pulse>,
        heartbeat: DropGuard,
    },
}

impl Lease {
    pub(crate) async fn take(
        location: Location,
        database: &Database,
        node: &NodeId,
        report: watch::Receiver<Option<String>>,
    ) -> Result<Self> {
        let mut connection = database.connect().await.or_store_error()?;
        if let Location::Embedded(lock) = location {
            // The last process took its envelopes with it, so there is nothing to wait for.
            let hurry = sqlx::query("UPDATE conversation SET wake_at = $1 WHERE wake_at > $1")
                .bind(Timestamp::now().0);
            hurry.execute(&mut connection).await.or_store_error()?;
            return Ok(Self::Folder { _lock: lock });
        }

        let forget_dead =
            AssertSqlSafe(format!("DELETE FROM node WHERE expires_at < {POSTGRES_NOW}"));
        sqlx::query(forget_dead).execute(&mut connection).await.or_store_error()?;
        renew(&mut connection, node, None).await.or_store_error()?;

        let (pulse, stop) = (Arc::new(Pulse::starting(Instant::now())), CancellationToken::new());
        let heart =
            Heart { database: database.clone(), node: node.clone(), pulse: pulse.clone(), report };
        heart.start(stop.clone()).map_err(|error| {
            Code::Internal.because(format!("The heartbeat cannot start: {error}"))
        })?;
        Ok(Self::Row { pulse, heartbeat: stop.drop_guard() })
    }

    /// After the database was down or slow, every lease looks dead. So a node judges others only
    /// once it has renewed its own on time for a whole lease.
    pub(crate) fn may_take_over(&self) -> bool {
        match self {
            Self::Folder { .. } => true,
            Self::Row { pulse, .. } => pulse.steady_for(Instant::now()) > LEASE,
        }
    }

    /// Whether no other node can have taken this one for dead since `then`.
    pub(crate) fn held_since(&self, then: Instant) -> bool {
        match self {
            Self::Folder { .. } => true,
            Self::Row { pulse, .. } => then.elapsed() < pulse.steady_for(Instant::now()).max(DOUBT),
        }
    }

    pub(crate) async fn release(&self, pool: &AnyPool, node: &NodeId) -> sqlx::Result<()> {
        if let Self::Row { heartbeat, .. } = self {
            heartbeat.token().cancel();
            sqlx::query("DELETE FROM node WHERE id = $1").bind(node.as_str()).execute(pool).await?;
        }
        Ok(())
    }
}

/// The first and the last of the latest run of timely renewals.
pub(crate) struct Pulse(Mutex<(Instant, Instant)>);

impl Pulse {
    fn starting(now: Instant) -> Self {
        Self(Mutex::new((now, now)))
    }

    fn renewed(&self, now: Instant) {
        let (first, last) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if now - *last > DOUBT {
            *first = now;
        }
        *last = now;
    }

    fn steady_for(&self, now: Instant) -> Duration {
        let (first, last) = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if now - last > DOUBT { Duration::ZERO } else { now - first }
    }
}

struct Heart {
    database: Database,
    node: NodeId,
    pulse: Arc<Pulse>,
    report: watch::Receiver<Option<String>>,
}

impl Heart {
    /// A thread and a connection of its own keep a busy node from looking dead.
    fn start(self, stop: CancellationToken) -> std::io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let run = move || runtime.block_on(stop.run_until_cancelled(self.beat()));
        std::thread::Builder::new().name("heartbeat".into()).spawn(run).map(drop)
    }

    async fn beat(&self) {
        let mut kept = None;
        loop {
            tokio::time::sleep(HEARTBEAT).await;
            let renewal = async {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => self.database.connect().await?,
                };
                let report = self.report.borrow().clone();
                renew(&mut connection, &self.node, report).await.map(|()| connection)
            };
            match within(LEASE, renewal).await {
                Ok(connection) => {
                    kept = Some(connection);
                    self.pulse.renewed(Instant::now());
                }
                Err(error) => tracing::warn!(%error, "this node's lease was not renewed"),
            }
        }
    }
}

async fn renew(
    connection: &mut AnyConnection,
    node: &NodeId,
    report: Option<String>,
) -> sqlx::Result<()> {
    let sql = format!(
        "INSERT INTO node (id, report, expires_at) VALUES ($1, $2, {POSTGRES_NOW} + {})
         ON CONFLICT (id) DO UPDATE SET report = $2, expires_at = excluded.expires_at",
        LEASE.as_millis()
    );
    sqlx::query(AssertSqlSafe(sql))
        .bind(node.as_str())
        .bind(report)
        .execute(connection)
        .await
        .map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_renewal_starts_the_count_again() {
        let start = Instant::now();
        let (pulse, at) = (Pulse::starting(start), |second| start + Duration::from_secs(second));
        (1..=6).for_each(|second| pulse.renewed(at(second)));
        assert_eq!(pulse.steady_for(at(7)).as_secs(), 7);
        assert_eq!(pulse.steady_for(at(10)).as_secs(), 0);
        pulse.renewed(at(11));
        assert_eq!(pulse.steady_for(at(12)).as_secs(), 1);
    }
}
