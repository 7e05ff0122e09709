//! This process's proof of life.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, NodeId, Result, Timestamp};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    FolderLock, Location,
    engine::{Database, within},
    error::OrStoreError,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
const LEASE: Duration = Duration::from_secs(5);

/// Leases are on the database's clock, so nodes need not agree on the time.
pub(crate) const POSTGRES_NOW: &str =
    "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)";

pub(crate) enum Lease {
    /// Holding the folder proves that every earlier owner is dead.
    Folder {
        _lock: FolderLock,
    },
    Row {
        last_failure: Arc<Mutex<Option<Instant>>>,
        heartbeat: DropGuard,
    },
}

impl Lease {
    pub(crate) async fn take(
        location: Location,
        database: &Database,
        node: &NodeId,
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
        renew(&mut connection, node).await.or_store_error()?;

        let (last_failure, stop) = (Arc::default(), CancellationToken::new());
        let heart = Heart {
            database: database.clone(),
            node: node.clone(),
            last_failure: Arc::clone(&last_failure),
        };
        heart.start(stop.clone()).map_err(|error| {
            Code::Internal.because(format!("The heartbeat cannot start: {error}"))
        })?;
        Ok(Self::Row { last_failure, heartbeat: stop.drop_guard() })
    }

    /// After a database outage every lease looks dead. The others get one lease's time to renew.
    pub(crate) fn may_take_over(&self) -> bool {
        match self {
            Self::Folder { .. } => true,
            Self::Row { last_failure, .. } => last_failure
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .is_none_or(|at| at.elapsed() > LEASE),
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

struct Heart {
    database: Database,
    node: NodeId,
    last_failure: Arc<Mutex<Option<Instant>>>,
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
                renew(&mut connection, &self.node).await.map(|()| connection)
            };
            match within(LEASE, renewal).await {
                Ok(connection) => kept = Some(connection),
                Err(error) => {
                    tracing::warn!(%error, "this node's lease was not renewed");
                    *self.last_failure.lock().unwrap_or_else(PoisonError::into_inner) =
                        Some(Instant::now());
                }
            }
        }
    }
}

async fn renew(connection: &mut AnyConnection, node: &NodeId) -> sqlx::Result<()> {
    let sql = format!(
        "INSERT INTO node (id, expires_at) VALUES ($1, {POSTGRES_NOW} + {})
         ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at",
        LEASE.as_millis()
    );
    sqlx::query(AssertSqlSafe(sql)).bind(node.as_str()).execute(connection).await.map(drop)
}
