//! An open write transaction.

use std::collections::BTreeMap;

use dispatchd_domain::{ConversationId, News};
use serde::Serialize;
use sqlx::{AnyConnection, AssertSqlSafe, Executor, any::AnyRow};

use crate::{
    bulk::{BYTES_AT_ONCE, Bulk, Rows},
    engine::SQLITE_BEGIN,
    ledger::Ledger,
};

pub(crate) struct Tx<'a> {
    connection: &'a mut AnyConnection,
    pub(crate) postgres: bool,
    /// Whether a lane has been given a parcel.
    pub(crate) has_posted: bool,
    /// What has yet to be added to each ledger.
    pub(crate) charges: BTreeMap<Ledger, f64>,
    /// What has yet to be added to each organization's feed.
    pub(crate) news: BTreeMap<String, Vec<News>>,
    unsent_begin: Option<&'static str>,
    deferred: Vec<(&'static Bulk, Rows)>,
}

impl<'a> Tx<'a> {
    /// In whatever transaction the connection has open.
    pub(crate) fn new(connection: &'a mut AnyConnection, postgres: bool) -> Self {
        Self {
            connection,
            postgres,
            has_posted: false,
            charges: BTreeMap::new(),
            news: BTreeMap::new(),
            unsent_begin: None,
            deferred: Vec::new(),
        }
    }

    /// SQLite takes several statements in one call, so the first one brings the `BEGIN`.
    pub(crate) fn begin_on_sqlite(connection: &'a mut AnyConnection) -> Self {
        Self { unsent_begin: Some(SQLITE_BEGIN), ..Self::new(connection, false) }
    }

    /// The connection, on which all that was deferred has been done.
    pub(crate) async fn sql(&mut self) -> sqlx::Result<&mut AnyConnection> {
        if !self.deferred.is_empty() || self.unsent_begin.is_some() {
            // Boxed, or every statement's future would hold room for this.
            Box::pin(self.flush("")).await?;
        }
        Ok(self.connection)
    }

    pub(crate) async fn commit(&mut self) -> sqlx::Result<()> {
        match self.postgres {
            true => self.sql().await?.execute("COMMIT").await.map(drop),
            false => self.flush("COMMIT").await,
        }
    }

    /// Gives a row to a statement whose result nobody reads. All such statements go in one round
    /// trip before the next other one, in no order and without seeing each other's rows.
    pub(crate) async fn defer(
        &mut self,
        bulk: &'static Bulk,
        row: impl Serialize,
    ) -> sqlx::Result<()> {
        match self.deferred.iter_mut().find(|(other, _)| std::ptr::eq(*other, bulk)) {
            Some((_, rows)) => rows.push(&row)?,
            None => self.deferred.push((bulk, Rows::of([row])?)),
        }
        if self.deferred.iter().any(|(_, rows)| rows.bytes() > BYTES_AT_ONCE) {
            self.sql().await?;
        }
        Ok(())
    }

    /// Runs the statement for these rows now, and reads what it returns.
    pub(crate) async fn bulk<T: Send + Unpin>(
        &mut self,
        bulk: &Bulk,
        rows: Rows,
        read: impl FnMut(AnyRow) -> sqlx::Result<T> + Send,
    ) -> sqlx::Result<Vec<T>> {
        if rows.bytes() == 0 {
            return Ok(Vec::new());
        }
        let begin = self.unsent_begin.take_if(|_| self.deferred.is_empty()).unwrap_or_default();
        let query = sqlx::query(AssertSqlSafe([begin, bulk.text(self.postgres)].concat()));
        query.bind(rows.into_json()?).try_map(read).fetch_all(self.sql().await?).await
    }

    /// Sends what is deferred, and on SQLite the statement `last` after it.
    async fn flush(&mut self, last: &str) -> sqlx::Result<()> {
        let mut deferred = std::mem::take(&mut self.deferred);
        // One text, and so one prepared statement, for each set of them.
        deferred.sort_by_key(|(bulk, _)| bulk.sql);
        let texts = (1..).zip(&deferred).map(|(n, (bulk, _))| {
            (n, bulk.text(self.postgres).replacen("$1", &format!("${n}"), 1))
        });
        let text = match self.postgres {
            true => {
                let parts = Vec::from_iter(texts.map(|(n, text)| format!("part{n} AS ({text})")));
                format!("WITH {} SELECT 1 WHERE FALSE", parts.join(", "))
            }
            false => {
                let begin = self.unsent_begin.take().unwrap_or_default();
                texts.fold(begin.to_owned(), |all, (_, text)| all + &text + ";") + last
            }
        };
        let mut query = sqlx::query(AssertSqlSafe(text));
        for (_, rows) in deferred {
            query = query.bind(rows.into_json()?);
        }
        query.execute(&mut *self.connection).await.map(drop)
    }

    /// Keeps out every other write that gives the same name, until this one ends.
    pub(crate) async fn lock_name(&mut self, name: &str) -> sqlx::Result<()> {
        if self.postgres {
            let lock = sqlx::query("SELECT 1 FROM pg_advisory_xact_lock(hashtextextended($1, 0))");
            lock.bind(name).execute(self.sql().await?).await?;
        }
        Ok(())
    }

    /// Locks conversations' rows. Every write locks a parent before its child, which as a rule is the
    /// older id, and conversations form trees. SQLite has one writer and needs no lock.
    pub(crate) async fn lock(
        &mut self,
        conversations: impl IntoIterator<Item = &ConversationId>,
    ) -> sqlx::Result<()> {
        static LOCK: Bulk = Bulk::new(
            "id",
            "SELECT 1 FROM given JOIN conversation USING (id) ORDER BY id FOR UPDATE OF conversation",
        );
        if self.postgres {
            let ids = Rows::of(conversations.into_iter().map(|id| [id]))?;
            self.bulk(&LOCK, ids, |_| Ok(())).await?;
        }
        Ok(())
    }

    /// Locks the conversation at the top of this one's tree. A write that opens or closes a pause
    /// starts here, since it changes the root's status from below.
    pub(crate) async fn lock_tree(&mut self, conversation: &ConversationId) -> sqlx::Result<()> {
        if self.postgres {
            let lock = "SELECT 1 FROM conversation WHERE id = (SELECT root_id FROM conversation WHERE id = $1) FOR UPDATE";
            sqlx::query(lock).bind(conversation.as_str()).execute(self.sql().await?).await?;
        }
        Ok(())
    }
}
