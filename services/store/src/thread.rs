//! What is going on in a chat's threads: who sits in them, their open tasks and those tasks' drafts.

use dispatchd_domain::{Address, DEFAULT_ORG, ParcelId, Result, TaskId, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{
    Posted, Store,
    error::OrStoreError,
    json::{Columns, encode},
    pause::HOLDS_UP_TASK,
    sql::Sql,
};

#[derive(Debug)]
pub struct Seat {
    pub subject: String,
    /// Empty until they first ask for a new conversation.
    pub generation: String,
    /// The last message that their conversation knows of.
    pub heard: String,
}

#[derive(Debug)]
pub struct OpenTask {
    pub id: TaskId,
    pub subject: String,
    pub is_paused: bool,
}

#[derive(Debug)]
pub struct DraftRecord {
    pub opened_at: Timestamp,
    /// `None` if its node died before it knew, or if the platform does not keep drafts.
    pub posted: Option<Posted>,
}

/// One thread, or all of a chat's.
#[derive(Clone, Copy, Debug)]
pub enum Extent<'a> {
    Thread(&'a Address),
    Chat(&'a Address),
}

impl Extent<'_> {
    fn limit(self, sql: Sql) -> Sql {
        let (address, thread) = match self {
            Self::Thread(address) => (address, Some(address.thread_key())),
            Self::Chat(address) => (address, None),
        };
        sql.and("chat =", Some(&address.chat_key())).and("thread =", thread)
    }
}

impl Store {
    /// The subject's own seat in the thread, or else anyone's.
    pub async fn seat_find(&self, address: &Address, subject: &str) -> Result<Option<Seat>> {
        let sql = Sql::new("SELECT subject, generation, heard FROM seat WHERE TRUE").bind(subject);
        let sql = Extent::Thread(address).limit(sql).then("ORDER BY subject = $1 DESC LIMIT 1");
        let read = |row: AnyRow| {
            Ok(Seat {
                subject: row.try_get("subject")?,
                generation: row.try_get("generation")?,
                heard: row.try_get("heard")?,
            })
        };
        self.row(sql, read).await
    }

    pub async fn seat_take(&self, address: &Address, subject: &str, heard: &str) -> Result<()> {
        let sql = Sql::new(
            "INSERT INTO seat (chat, thread, subject, org, heard) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (chat, thread, subject) DO UPDATE SET heard = $5",
        );
        let sql = sql.bind(address.chat_key().as_str()).bind(address.thread_key()).bind(subject);
        self.change_each(vec![sql.bind(DEFAULT_ORG).bind(heard)]).await.map(drop)
    }

    /// Gives the subject a new conversation in each of these threads.
    pub async fn seats_renew(
        &self,
        extent: Extent<'_>,
        subject: &str,
        command: &ParcelId,
    ) -> Result<()> {
        let renew = Sql::new("UPDATE seat SET generation = $1 WHERE subject = $2");
        self.change_each(vec![extent.limit(renew.bind(command.as_str()).bind(subject))])
            .await
            .map(drop)
    }

    /// The chat as it was when this person last wrote to the bot there, if they have.
    pub async fn chat_known_to(&self, chat: &Address, subject: &str) -> Result<Option<Address>> {
        let sql = Sql::new(
            "SELECT address FROM task WHERE org = $1 AND subject = $2 AND chat = $3 ORDER BY id DESC LIMIT 1",
        );
        self.row(sql.bind(DEFAULT_ORG).bind(subject).bind(chat.chat_key().as_str()), |row| {
            row.json("address")
        })
        .await
    }

    /// The oldest first.
    pub async fn tasks_open_in(&self, extent: Extent<'_>) -> Result<Vec<OpenTask>> {
        let sql = Sql::new(format!(
            "SELECT id, subject,
                    (SELECT count(*) FROM conversation CROSS JOIN pause WHERE {HOLDS_UP_TASK}) AS pauses
             FROM task WHERE chat IS NOT NULL AND state = 'working'"
        ));
        let read = |row: AnyRow| {
            Ok(OpenTask {
                id: row.id("id")?,
                subject: row.try_get("subject")?,
                is_paused: row.try_get::<i64, _>("pauses")? > 0,
            })
        };
        let mut tasks = self.rows(extent.limit(sql), read).await?;
        tasks.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(tasks)
    }

    /// Comes before the draft itself, so that one which a crash leaves behind is looked for. Gives `false`
    /// if the task has one, or has ended.
    pub async fn draft_begin(&self, task: &TaskId) -> Result<bool> {
        let sql = Sql::new(
            "INSERT INTO draft (task_id, org, opened_at) SELECT id, org, $2 FROM task WHERE id = $1 AND state = 'working'
             ON CONFLICT (task_id) DO NOTHING",
        );
        self.change(sql.bind(task.as_str()).bind(Timestamp::now().0), [], None).await
    }

    /// Gives `false` if something has taken the draft's place meanwhile.
    pub async fn draft_locate(&self, task: &TaskId, posted: &Posted) -> Result<bool> {
        let sql = Sql::new("UPDATE draft SET posted = $2 WHERE task_id = $1");
        self.change(
            sql.bind(task.as_str()).bind(encode(posted).or_store_error()?.as_str()),
            [],
            None,
        )
        .await
    }

    pub async fn draft_get(&self, task: &TaskId) -> Result<Option<DraftRecord>> {
        let sql =
            Sql::new("SELECT opened_at, posted FROM draft WHERE task_id = $1").bind(task.as_str());
        let read = |row: AnyRow| {
            Ok(DraftRecord {
                opened_at: Timestamp(row.try_get("opened_at")?),
                posted: row.json("posted")?,
            })
        };
        self.row(sql, read).await
    }

    pub async fn draft_forget(&self, task: &TaskId) -> Result<()> {
        self.change(Sql::new("DELETE FROM draft WHERE task_id = $1").bind(task.as_str()), [], None)
            .await
            .map(drop)
    }
}
