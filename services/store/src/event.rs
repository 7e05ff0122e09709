//! The one record by which a duplicate is known, whatever its source.

use std::{collections::HashSet, sync::Arc};

use dispatchd_domain::{
    AppName, EventSource, Page, Paging, Part, Request, Result, TaskId, Timestamp,
};
use sha2::{Digest, Sha256};
use sqlx::{
    Any, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use crate::{
    Store,
    bulk::{Bulk, Rows},
    json::{Columns, encode},
    sql::{Order, Sql},
    tx::Tx,
};

const SELECT: &str =
    "SELECT source, id, NULLIF(app, '') AS app, task_id, NULLIF(COALESCE(continued, task_id), '') AS task,
             duplicates, mismatches, created_at, updated_at
                      FROM event WHERE org = $1 AND task_id >= $2";

#[derive(Debug)]
pub struct EventRecord {
    pub source: String,
    pub id: String,
    /// Neither is there for what a chat platform has sent, which need not make a task.
    pub app: Option<AppName>,
    pub task: Option<TaskId>,
    pub duplicates: i64,
    /// The duplicates that differed from the first copy.
    pub mismatches: i64,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Debug, Default)]
pub struct EventFilter {
    pub source: Option<String>,
    pub duplicated: bool,
}

/// Which copy of its event a request was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    First,
    Duplicate,
    /// A duplicate by its id, with another body or app than the first.
    Mismatch,
}

/// What a request is known by.
pub(crate) struct Fingerprint {
    request: Arc<Request>,
    source: EventSource,
    digest: String,
    /// An event from before this time is forgotten, even if its row is still there.
    since: Timestamp,
}

impl Fingerprint {
    pub(crate) fn of(
        request: Arc<Request>,
        source: EventSource,
        since: Timestamp,
    ) -> sqlx::Result<Self> {
        let mut digest = Sha256::new_with_prefix(encode(&request.app)?);
        for part in &request.parts {
            // A sender that encodes its data again may order the keys differently.
            digest.update(match part {
                Part::Data(data) => {
                    let mut sorted = data.clone();
                    sorted.sort_all_objects();
                    encode(&Part::Data(sorted))?
                }
                Part::Text(_) | Part::Image { .. } | Part::File { .. } => encode(part)?,
            });
        }
        Ok(Self { request, source, digest: hex::encode(&digest.finalize()[..16]), since })
    }

    pub(crate) fn key(&self) -> [&str; 3] {
        [&self.request.principal.org, self.source.as_str(), self.request.message.as_str()]
    }

    /// The statement, with the key as its first three values.
    fn keyed(&self, sql: &'static str) -> Query<'static, Any, AnyArguments> {
        self.key().into_iter().fold(sqlx::query(sql), Query::bind)
    }
}

impl Store {
    /// `since` is the time of the oldest event that is still remembered.
    pub async fn event_get(
        &self,
        org: &str,
        source: &str,
        id: &str,
        since: Timestamp,
    ) -> Result<Option<EventRecord>> {
        let sql = remembered(org, since).and("source =", Some(source)).and("id =", Some(id));
        self.row(sql, event).await
    }

    pub async fn event_list(
        &self,
        org: &str,
        filter: &EventFilter,
        since: Timestamp,
        paging: &Paging,
    ) -> Result<Page<EventRecord>> {
        let sql = remembered(org, since)
            .then(if filter.duplicated { "AND duplicates > 0" } else { "AND created_at > 0" })
            .and("source =", filter.source.as_deref());
        self.page(sql, Order::Falling(&["task_id"]), paging, event).await
    }
}

impl Tx<'_> {
    /// Records each request as its event's first copy, unless there is one, and gives the tasks of
    /// those that were. An insert waits for a rival's, so of copies that arrive together exactly one is first.
    pub(crate) async fn events_see(
        &mut self,
        mut prints: Vec<&Fingerprint>,
    ) -> sqlx::Result<HashSet<TaskId>> {
        static SEE: Bulk = Bulk::new("org, source, id, app, task_id, digest, at BIGINT, since", "INSERT INTO event (org, source, id, app, task_id, digest, created_at, updated_at)
                  SELECT org, source, id, app, task_id, digest, at, at FROM given WHERE TRUE
                  ON CONFLICT (org, source, id) DO UPDATE
                  SET app = excluded.app, task_id = excluded.task_id, digest = excluded.digest, continued = NULL,
                      created_at = excluded.created_at, updated_at = excluded.updated_at, duplicates = 0, mismatches = 0
                  WHERE event.task_id < (SELECT since FROM given WHERE given.task_id = excluded.task_id)
                  RETURNING task_id");
        // Two batches with copies of the same events then wait for each other in one direction only.
        prints.sort_by_key(|print| print.key());
        let now = Timestamp::now().0;
        let rows = Rows::of(prints.into_iter().map(|print| {
            let ([org, source, id], request) = (print.key(), &print.request);
            (
                org,
                source,
                id,
                &request.app,
                &request.task,
                &print.digest,
                now,
                print.since.first_id(),
            )
        }))?;
        Ok(self.bulk(&SEE, rows, |row| row.id("task_id")).await?.into_iter().collect())
    }

    /// Counts a duplicate, and gives the first copy's task.
    pub(crate) async fn event_count(
        &mut self,
        print: &Fingerprint,
    ) -> sqlx::Result<(TaskId, Sighting)> {
        let count = print.keyed(
            "UPDATE event
             SET duplicates = duplicates + 1, mismatches = mismatches + CASE WHEN digest = $4 THEN 0 ELSE 1 END,
                 updated_at = $5
             WHERE org = $1 AND source = $2 AND id = $3 RETURNING COALESCE(continued, task_id) AS task, digest",
        );
        let count = count.bind(&print.digest).bind(Timestamp::now().0);
        let row = count.fetch_one(self.sql().await?).await?;
        let same = row.try_get::<String, _>("digest")? == print.digest;
        Ok((row.id("task")?, if same { Sighting::Duplicate } else { Sighting::Mismatch }))
    }

    /// Records or counts an event that has no task. Gives whether this is its first copy.
    pub(crate) async fn event_note(
        &mut self,
        org: &str,
        source: &EventSource,
        id: &str,
        since: Timestamp,
    ) -> sqlx::Result<bool> {
        // A new id stands where its task's would, to give the event its place in time.
        let is_forgotten = "event.task_id < $6";
        let duplicates: i64 = sqlx::query_scalar(sqlx::AssertSqlSafe(format!(
            "INSERT INTO event (org, source, id, task_id, created_at, updated_at, app, continued, digest)
             VALUES ($1, $2, $3, $4, $5, $5, '', '', '')
             ON CONFLICT (org, source, id) DO UPDATE
             SET updated_at = $5,
                 duplicates = CASE WHEN {is_forgotten} THEN 0 ELSE event.duplicates + 1 END,
                 created_at = CASE WHEN {is_forgotten} THEN $5 ELSE event.created_at END,
                 task_id = CASE WHEN {is_forgotten} THEN $4 ELSE event.task_id END
             RETURNING duplicates"
        )))
        .bind(org)
        .bind(source.as_str())
        .bind(id)
        .bind(TaskId::generate().as_str())
        .bind(Timestamp::now().0)
        .bind(since.first_id())
        .fetch_one(self.sql().await?)
        .await?;
        Ok(duplicates == 0)
    }

    /// Records that copies of the request are to be given this earlier task.
    pub(crate) async fn event_redirect(
        &mut self,
        print: &Fingerprint,
        to: &TaskId,
    ) -> sqlx::Result<()> {
        let update = "UPDATE event SET continued = $4 WHERE org = $1 AND source = $2 AND id = $3";
        print.keyed(update).bind(to.as_str()).execute(self.sql().await?).await.map(drop)
    }

    /// For a first copy that was refused, so that it can be sent again.
    pub(crate) async fn event_unsee(&mut self, print: &Fingerprint) -> sqlx::Result<()> {
        let delete = "DELETE FROM event WHERE org = $1 AND source = $2 AND id = $3";
        print.keyed(delete).execute(self.sql().await?).await.map(drop)
    }
}

fn remembered(org: &str, since: Timestamp) -> Sql {
    Sql::new(SELECT).bind(org).bind(since.first_id().as_str())
}

fn event(row: AnyRow) -> sqlx::Result<EventRecord> {
    Ok(EventRecord {
        source: row.try_get("source")?,
        id: row.try_get("id")?,
        app: row.optional_id("app")?,
        task: row.optional_id("task")?,
        duplicates: row.try_get("duplicates")?,
        mismatches: row.try_get("mismatches")?,
        created_at: Timestamp(row.try_get("created_at")?),
        updated_at: Timestamp(row.try_get("updated_at")?),
    })
}
