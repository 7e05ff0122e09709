//! Looking members up, which every request, model call and action does.
//!
//! The lookups that are waiting share one query. It begins after each of them was asked for, so
//! none is given anything older than a query of its own would give.

use std::collections::{BTreeSet, HashMap};

use dispatchd_domain::{Code, Result};
use sqlx::{AnyConnection, Row, any::AnyRow};
use tokio::sync::{mpsc, oneshot};

use crate::{
    MemberRecord,
    bulk::Rows,
    engine::{CONNECT_TIMEOUT, Database, within},
    error::OrStoreError,
    member::{EACH, member},
};

const AT_ONCE: usize = 1024;

/// An organization and a subject.
type Key = (String, String);
type Lookup = (Key, oneshot::Sender<Result<Option<MemberRecord>>>);

pub(crate) struct Lookups(mpsc::Sender<Lookup>);

impl Lookups {
    pub(crate) fn start(database: Database) -> Self {
        let (waiting, lookups) = mpsc::channel(AT_ONCE);
        tokio::spawn(Reader { database, connection: None }.answer(lookups));
        Self(waiting)
    }

    pub(crate) async fn get(&self, key: Key) -> Result<Option<MemberRecord>> {
        let stopped = || Code::StoreUnavailable.because("The database's reader has stopped.");
        let (reply, answer) = oneshot::channel();
        self.0.send((key, reply)).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }
}

/// It has a connection of its own, since the pool checks each one that is returned, which takes longer than this query.
struct Reader {
    database: Database,
    connection: Option<AnyConnection>,
}

impl Reader {
    async fn answer(mut self, mut waiting: mpsc::Receiver<Lookup>) {
        let mut lookups = Vec::new();
        while waiting.recv_many(&mut lookups, AT_ONCE).await > 0 {
            let found =
                self.find(&lookups.iter().map(|(key, _)| key).collect()).await.or_store_error();
            for (key, reply) in lookups.drain(..) {
                let record = found.as_ref().map(|found| found.get(&key).cloned());
                if reply.send(record.map_err(Clone::clone)).is_err() {
                    tracing::trace!("nobody waits for this lookup any more");
                }
            }
        }
    }

    async fn find(&mut self, keys: &BTreeSet<&Key>) -> sqlx::Result<HashMap<Key, MemberRecord>> {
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
    async fn query(
        &mut self,
        mut connection: AnyConnection,
        keys: &BTreeSet<&Key>,
    ) -> sqlx::Result<HashMap<Key, MemberRecord>> {
        let keyed =
            |row: AnyRow| Ok(((row.try_get("org")?, row.try_get("subject")?), member(row)?));
        let query =
            sqlx::query(EACH.text(self.database.is_postgres())).bind(Rows::of(keys)?.into_json()?);
        let found =
            within(CONNECT_TIMEOUT, query.try_map(keyed).fetch_all(&mut connection)).await?;
        self.connection = Some(connection);
        Ok(found.into_iter().collect())
    }
}
