//! Deleting what has been kept for long enough, a little at a time.

use dispatchd_domain::{Result, Timestamp};
use sqlx::Row;

use crate::{
    Store,
    bulk::Bulk,
    feed,
    sql::{FORGET_AT_ONCE, Sql},
    tx::Tx,
    writer::Write,
};

/// A table, its key and a query for the keys of its old rows. In that, `$1` is the first id and `$2` the first time that is kept.
type Old<'a> = (&'a str, &'a str, &'a str);

/// The outer condition spares a row that a new first copy has taken over meanwhile.
const EVENTS: Old = (
    "event",
    "task_id < $1 AND (org, source, id)",
    "SELECT event.org, source, id FROM org CROSS JOIN event WHERE event.org = name AND task_id < $1 AND event.created_at > 0",
);

const SENT_PARCELS: Old = (
    "parcel",
    "id",
    "SELECT id FROM parcel WHERE id < $1 AND state = 'sent' AND NOT EXISTS
         (SELECT 1 FROM pause WHERE pause.id = pause_id AND COALESCE(resolved_at >= $2, TRUE))",
);

/// What refers to a task goes before it, or is looked for once the task has gone.
const OF_TASKS: [Old; 8] = [
    ("event", "task_id < $1 AND (org, source, id)",
        "SELECT event.org, source, id FROM org CROSS JOIN event
         WHERE event.org = name AND task_id < $1 AND event.created_at > 0 AND app <> ''"),
    ("job_run", "id", "SELECT id FROM job_run WHERE id < $1 AND ended_at < $2"),
    ("task", "id",
        "SELECT id FROM task t WHERE id < $1 AND state <> 'working' AND updated_at < $2
             AND NOT EXISTS (SELECT 1 FROM task root WHERE root.id = t.root_id AND root.updated_at >= $2)
             AND NOT EXISTS (SELECT 1 FROM task root WHERE root.id = t.root_id AND root.state = 'working')
             AND NOT EXISTS (SELECT 1 FROM job_run WHERE job_run.id = t.id AND COALESCE(ended_at, 0) = 0)"),
    ("pause", "id", "SELECT id FROM pause WHERE id < $1 AND resolved_at < $2"),
    ("approval_party", "pause_id",
        "SELECT pause_id FROM approval_party WHERE pause_id < $1 AND NOT EXISTS (SELECT 1 FROM pause WHERE id = pause_id)"),
    ("artifact", "task_id", "SELECT task_id FROM artifact WHERE task_id < $1 AND NOT EXISTS (SELECT 1 FROM task WHERE id = task_id)"),
    ("webhook", "task_id", "SELECT task_id FROM webhook WHERE task_id < $1 AND NOT EXISTS (SELECT 1 FROM task WHERE task.id = task_id)"),
    ("parcel", "id", "SELECT id FROM parcel WHERE state = 'parked' AND state <> 'sent' AND id < $1"),
];

const IDLE_CONVERSATIONS: &str =
    "SELECT id FROM conversation WHERE id < $1 AND wake_at IS NULL AND open_tasks = 0
    AND NOT EXISTS (SELECT 1 FROM task WHERE conversation_id = conversation.id)";

/// Those of conversations that have gone.
const OF_CONVERSATIONS: [Old; 3] = [
    ("conversation_share", "conversation_id", "SELECT conversation_id FROM conversation_share
      WHERE conversation_id < $1 AND NOT EXISTS (SELECT 1 FROM conversation WHERE id = conversation_id)"),
    (
        "sandbox_piece",
        "(conversation_id, path, number)",
        "SELECT s.conversation_id, path, number FROM sandbox s CROSS JOIN sandbox_piece p
         WHERE s.conversation_id < $1 AND p.conversation_id = s.conversation_id
             AND NOT EXISTS (SELECT 1 FROM conversation WHERE id = s.conversation_id)",
    ),
    (
        "sandbox",
        "conversation_id",
        "SELECT conversation_id FROM sandbox WHERE conversation_id < $1
             AND NOT EXISTS (SELECT 1 FROM conversation WHERE id = conversation_id)",
    ),
];

/// A conversation that is still in use can do without what an old summary has replaced.
const OF_JOURNALS: [Old; 2] = [
    ("journal", "(conversation_id, position)",
        r#"SELECT conversation_id, j.position FROM conversation c CROSS JOIN journal j
           WHERE c.id < $1 AND c.base > 0 AND j.conversation_id = c.id AND j.position < (
               SELECT max(position) FROM journal WHERE conversation_id = c.id AND created_at < $2 AND entry LIKE '{"compacted"%')"#),
    // A call's id is its conversation's, which has 36 characters, its position and its index.
    ("long_result", "call_id",
        "SELECT call_id FROM long_result WHERE call_id < $1 AND start = 0 AND NOT EXISTS (
             SELECT 1 FROM journal WHERE conversation_id = substr(call_id, 1, 36)
                 AND position = CAST(rtrim(rtrim(substr(call_id, 38), '0123456789'), ':') AS BIGINT))"),
];

const OF_SIGN_INS: [Old; 6] = [
    ("voucher", "hash", "SELECT hash FROM voucher WHERE expires_at < $2"),
    ("device", "hash", "SELECT hash FROM device WHERE expires_at < $2"),
    ("token", "hash", "SELECT hash FROM token WHERE client_id IS NOT NULL AND expires_at < $2"),
    ("token", "hash", "SELECT hash FROM token WHERE is_session = 1 AND expires_at < $2"),
    ("ticket", "hash", "SELECT hash FROM ticket WHERE expires_at < $2"),
    ("attempt", "expires_at < $2 AND name", "SELECT name FROM attempt WHERE expires_at < $2"),
];

const AUDIT: Old = (
    "audit",
    "(org, id)",
    "SELECT audit.org, id FROM audit_horizon CROSS JOIN audit WHERE audit.org = audit_horizon.org AND id < first_id AND id < $1",
);

impl Store {
    /// The records of events from before `since`.
    pub async fn events_forget(&self, since: Timestamp) -> Result<()> {
        self.forget(EVENTS, since).await
    }

    /// What was sent before `since`, but for the cards of pauses that have not been over for that long.
    pub async fn parcels_forget(&self, since: Timestamp) -> Result<()> {
        self.forget(SENT_PARCELS, since).await
    }

    /// The sessions, links, clients and counts of tries that have expired, and the news that no reader can ask for.
    pub async fn expired_forget(&self) -> Result<()> {
        let news = format!(
            "SELECT feed.org, feed.version FROM feed_head head CROSS JOIN feed WHERE feed.org = head.org AND feed.version < head.version - {}",
            feed::KEPT * 2
        );
        for old in OF_SIGN_INS.into_iter().chain([("feed", "(org, version)", news.as_str())]) {
            self.forget(old, Timestamp::now()).await?;
        }
        Ok(())
    }

    /// Each tree of tasks that ended before `since`, and each conversation that has no other.
    pub async fn conversations_forget(&self, since: Timestamp) -> Result<()> {
        for old in OF_TASKS {
            self.forget(old, since).await?;
        }
        while self.has_any(IDLE_CONVERSATIONS, since).await? {
            self.writer.write(ForgetConversations(since)).await?;
        }
        for old in OF_CONVERSATIONS.into_iter().chain(OF_JOURNALS) {
            self.forget(old, since).await?;
        }
        Ok(())
    }

    pub async fn audit_forget(&self, since: Timestamp) -> Result<()> {
        if !self
            .has_any("SELECT 1 FROM org CROSS JOIN audit WHERE audit.org = name AND id < $1", since)
            .await?
        {
            return Ok(());
        }
        let horizon = "INSERT INTO audit_horizon (org, first_id) SELECT name, $1 FROM org WHERE TRUE
                       ON CONFLICT (org) DO UPDATE SET first_id = excluded.first_id WHERE audit_horizon.first_id < excluded.first_id";
        self.change_each(vec![bound(horizon, since)]).await?;
        self.forget(AUDIT, since).await
    }

    /// Looks first, so that an idle server writes nothing.
    async fn forget(&self, (table, key, old): Old<'_>, since: Timestamp) -> Result<()> {
        while self.has_any(old, since).await? {
            let delete =
                format!("DELETE FROM {table} WHERE {key} IN ({old} LIMIT {FORGET_AT_ONCE})");
            self.change_each(vec![bound(&delete, since)]).await?;
        }
        Ok(())
    }

    async fn has_any(&self, rows: &str, since: Timestamp) -> Result<bool> {
        Ok(self.row(bound(&format!("{rows} LIMIT 1"), since), |_| Ok(())).await?.is_some())
    }
}

fn bound(text: &str, since: Timestamp) -> Sql {
    let sql = Sql::new(text).bind(since.first_id().as_str());
    if text.contains("$2") { sql.bind(since.0) } else { sql }
}

struct ForgetConversations(Timestamp);

impl Write for ForgetConversations {
    const NAME: &'static str = "forget";
    type Output = ();

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        static JOURNALS: Bulk =
            Bulk::new("id", "DELETE FROM journal WHERE conversation_id IN (SELECT id FROM given)");
        // The outer conditions spare one that a message has opened meanwhile.
        let delete = format!(
            "DELETE FROM conversation WHERE wake_at IS NULL AND open_tasks = 0 AND id IN ({IDLE_CONVERSATIONS} LIMIT 100) RETURNING id"
        );
        let delete = bound(&delete, self.0);
        for row in delete.query().fetch_all(tx.sql().await?).await? {
            tx.defer(&JOURNALS, [row.try_get::<String, _>("id")?]).await?;
        }
        Ok(())
    }
}
