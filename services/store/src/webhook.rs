//! The webhooks that callers set on their tasks. What they are owed goes through the outbox.

use dispatchd_domain::{Code, Letter, Result, TaskId, Webhook};
use sqlx::{Row, any::AnyRow};

use crate::{
    Posting, Store,
    json::{Columns, encode},
    pause,
    sql::Sql,
    tx::Tx,
    writer::Write,
};

const MAX_FOR_A_TASK: i64 = 10;

impl Store {
    /// Adds one, or replaces the one with its id. If the task has ended or waits for a person
    /// already, the webhook is told so.
    pub async fn webhook_set(&self, task: &TaskId, webhook: &Webhook) -> Result<()> {
        self.writer.write(Set { task: task.clone(), webhook: webhook.clone() }).await?
    }

    pub async fn webhook_list(&self, task: &TaskId) -> Result<Vec<Webhook>> {
        let sql = Sql::new("SELECT webhook FROM webhook WHERE task_id = $1").bind(task.as_str());
        let mut webhooks: Vec<Webhook> = self.rows(sql, |row| row.json("webhook")).await?;
        // Here, since each engine has a collation of its own.
        webhooks.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(webhooks)
    }

    pub async fn webhook_delete(&self, task: &TaskId, id: &str) -> Result<()> {
        let sql = Sql::new("DELETE FROM webhook WHERE task_id = $1 AND id = $2");
        self.change(sql.bind(task.as_str()).bind(id), [], None).await.map(drop)
    }
}

struct Set {
    task: TaskId,
    webhook: Webhook,
}

impl Write for Set {
    const NAME: &'static str = "webhook";
    type Output = Result<()>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let Self { task, webhook } = self;
        // With the row locked, the task's end either comes before this or sees the webhook.
        let row =
            sqlx::query("UPDATE task SET has_webhooks = 1 WHERE id = $1 RETURNING org, state")
                .bind(task.as_str())
                .fetch_one(tx.sql().await?)
                .await?;
        let (org, state): (&str, &str) = (row.try_get("org")?, row.try_get("state")?);
        let stored = encode(webhook)?;
        // A sender that repeats its message sets its webhook again, and is not told twice.
        let same = sqlx::query("SELECT 1 FROM webhook WHERE task_id = $1 AND webhook = $2");
        if same.bind(task.as_str()).bind(&stored).fetch_optional(tx.sql().await?).await?.is_some() {
            return Ok(Ok(()));
        }
        let set = Sql::new(
            "INSERT INTO webhook (task_id, id, org, webhook)
             SELECT $1, $2, $3, $4 WHERE (SELECT count(*) FROM webhook WHERE task_id = $1 AND id <> $2) < $5
             ON CONFLICT (task_id, id) DO UPDATE SET webhook = $4",
        );
        let set = set.bind(task.as_str()).bind(webhook.id.as_str()).bind(org);
        if tx.run_each(&[set.bind(stored.as_str()).bind(MAX_FOR_A_TASK)]).await? == 0 {
            return Ok(Err(Code::InvalidInput.because(format!(
                "The task {task} has {MAX_FOR_A_TASK} webhooks already. Delete one first."
            ))));
        }
        let has_ended = state != "working";
        if has_ended || !pause::holding_up(tx.sql().await?, task).await?.is_empty() {
            tx.post(&push(task, org, &webhook.id, has_ended)).await?;
        }
        Ok(Ok(()))
    }
}

impl Tx<'_> {
    pub(crate) async fn webhooks_tell(&mut self, task: &TaskId, is_last: bool) -> sqlx::Result<()> {
        let postings = sqlx::query("SELECT org, id FROM webhook WHERE task_id = $1 ORDER BY id")
            .bind(task.as_str())
            .try_map(|row: AnyRow| Ok(push(task, row.try_get("org")?, row.try_get("id")?, is_last)))
            .fetch_all(self.sql().await?)
            .await?;
        for posting in &postings {
            self.post(posting).await?;
        }
        Ok(())
    }
}

fn push(task: &TaskId, org: &str, webhook: &str, is_last: bool) -> Posting {
    let letter = Letter::Push { org: org.to_owned(), webhook: webhook.to_owned(), is_last };
    Posting { to: None, letter, task: Some(task.clone()), key: None }
}
