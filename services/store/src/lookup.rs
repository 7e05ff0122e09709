//! The reads that every turn makes: who a member is, and which stored resources they have.
//!
//! The lookups that are waiting share one query. It begins after each of them was asked for, so
//! none is given anything older than a query of its own would give.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
};

use dispatchd_domain::{Code, Result};
use serde::Serialize;
use sqlx::{AnyConnection, any::AnyRow};
use tokio::sync::{mpsc, oneshot};

use crate::{
    MemberRecord, StoredBrief,
    bulk::{Bulk, Rows},
    engine::{CONNECT_TIMEOUT, Database, within},
    error::OrStoreError,
};

const AT_ONCE: usize = 1024;

/// A row that is found by a key.
pub(crate) trait Keyed: Clone + Send + Unpin {
    type Key: Hash + Ord + Serialize + Send + Sync + Unpin;

    /// Its `given` rows are keys.
    fn query() -> &'static Bulk;

    fn read(row: AnyRow) -> sqlx::Result<(Self::Key, Self)>;
}

type Lookup<T> = (Vec<<T as Keyed>::Key>, oneshot::Sender<Result<Vec<T>>>);

pub(crate) struct Counter<T: Keyed>(mpsc::Sender<Lookup<T>>);

pub(crate) struct Lookups {
    pub(crate) members: Counter<MemberRecord>,
    pub(crate) briefs: Counter<Arc<StoredBrief>>,
}

impl Lookups {
    pub(crate) fn start(database: Database) -> Self {
        let ((members, mut of_members), (briefs, mut of_briefs)) =
            (mpsc::channel(AT_ONCE), mpsc::channel(AT_ONCE));
        tokio::spawn(async move {
            let (mut reader, mut members, mut briefs) =
                (Reader { database, connection: None }, Vec::new(), Vec::new());
            loop {
                tokio::select! {
                    1.. = of_members.recv_many(&mut members, AT_ONCE) => reader.answer(&mut members).await,
                    1.. = of_briefs.recv_many(&mut briefs, AT_ONCE) => reader.answer(&mut briefs).await,
                    else => return,
                }
            }
        });
        Self { members: Counter(members), briefs: Counter(briefs) }
    }
}

impl<T: Keyed> Counter<T> {
    /// All that is found under any of the keys.
    pub(crate) async fn get(&self, keys: Vec<T::Key>) -> Result<Vec<T>> {
        let stopped = || Code::StoreUnavailable.because("The database's reader has stopped.");
        let (reply, answer) = oneshot::channel();
        self.0.send((keys, reply)).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

/// It has a connection of its own, since the pool checks each one that is returned, which takes longer than these queries.
struct Reader {
    database: Database,
    connection: Option<AnyConnection>,
}

impl Reader {
    async fn answer<T: Keyed>(&mut self, lookups: &mut Vec<Lookup<T>>) {
        let keys = BTreeSet::from_iter(lookups.iter().flat_map(|(keys, _)| keys));
        let found = self.find::<T>(&keys).await.or_store_error();
        for (keys, reply) in lookups.drain(..) {
            let rows = found.as_ref().map(|found| {
                keys.iter().filter_map(|key| found.get(key)).flatten().cloned().collect()
            });
            if reply.send(rows.map_err(Clone::clone)).is_err() {
                tracing::trace!("nobody waits for this lookup any more");
            }
        }
    }

    async fn find<T: Keyed>(
        &mut self,
        keys: &BTreeSet<&T::Key>,
    ) -> sqlx::Result<HashMap<T::Key, Vec<T>>> {
        if let Some(idle) = self.connection.take() {
            match self.query(idle, keys).await {
                Ok(found) => return Ok(found),
                Err(error) => tracing::debug!(%error, "an idle connection was closed"),
            }
        }
        let connection = self.database.connect().await?;
        self.query(connection, keys).await
    }

    /// Keeps the connection if that has worked.
    async fn query<T: Keyed>(
        &mut self,
        mut connection: AnyConnection,
        keys: &BTreeSet<&T::Key>,
    ) -> sqlx::Result<HashMap<T::Key, Vec<T>>> {
        let query = sqlx::query(T::query().text(self.database.is_postgres()))
            .bind(Rows::of(keys)?.into_json()?);
        let rows =
            within(CONNECT_TIMEOUT, query.try_map(T::read).fetch_all(&mut connection)).await?;
        self.connection = Some(connection);
        let mut found = HashMap::<_, Vec<_>>::new();
        rows.into_iter().for_each(|(key, row)| found.entry(key).or_default().push(row));
        Ok(found)
    }
}
