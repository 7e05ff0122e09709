//! What outlasts a turn that waits for a remote agent: how to cancel it there, and when to look again.

use dispatchd_domain::{ConversationId, Letter, Notice, Result, TaskId, Timestamp};
use futures::future::try_join_all;
use sqlx::{Row, any::AnyRow};

use crate::{
    Aftermath, Cause, Posting, Store,
    json::{Columns, encode},
    sql::Sql,
    task,
    tx::Tx,
    writer::Write,
};

impl Store {
    /// Has `recall` posted if the task fails or is canceled, and at once if it has been. `None` takes that back.
    pub async fn task_set_recall(&self, task: &TaskId, recall: Option<&Letter>) -> Result<()> {
        self.writer.write(SetRecall { task: task.clone(), recall: recall.cloned() }).await
    }

    pub async fn task_set_callback(&self, task: &TaskId, token_hash: &str) -> Result<()> {
        let sql = Sql::new("UPDATE task SET callback = $2 WHERE id = $1");
        self.change(sql.bind(task.as_str()).bind(token_hash), [], None).await.map(drop)
    }

    /// Has the task look at its remote agent now, if this is its token and no look is due anyway.
    pub async fn task_prod(&self, task: &TaskId, token_hash: &str) -> Result<Aftermath> {
        let wanted = Sql::new(
            "SELECT 1 FROM task JOIN conversation ON conversation.id = conversation_id
             WHERE task.id = $1 AND callback = $2 AND state = 'working' AND (wake_at IS NULL OR owner IS NOT NULL)",
        );
        match self.row(wanted.bind(task.as_str()).bind(token_hash), |_| Ok(())).await? {
            Some(()) => self.writer.write(Prod(task.clone())).await,
            None => Ok(Aftermath::default()),
        }
    }

    /// Gives work to the conversations whose alarm is due, in one tree or in all.
    pub async fn alarms_ring(&self, tree: Option<&ConversationId>, limit: u32) -> Result<()> {
        let now = Timestamp::now().0;
        let due = Sql::new("SELECT id FROM conversation WHERE alarm_at <= $1")
            .bind(now)
            .and("root_id =", tree.map(ConversationId::as_str))
            .then(&format!("ORDER BY alarm_at LIMIT {limit}"));
        let due: Vec<ConversationId> = self.rows(due, |row| row.id("id")).await?;
        // One write each, since a tree's rows are only ever locked from its top.
        let ring = |id: &ConversationId| {
            let sql = Sql::new(
                "UPDATE conversation SET alarm_at = NULL, wake_at = COALESCE(wake_at, $2) WHERE id = $1 AND COALESCE(alarm_at <= $2, FALSE)",
            );
            self.change(sql.bind(id.as_str()).bind(now), [], None)
        };
        try_join_all(due.iter().map(ring)).await.map(drop)
    }
}

struct SetRecall {
    task: TaskId,
    recall: Option<Letter>,
}

impl Write for SetRecall {
    const NAME: &'static str = "recall";
    type Output = ();

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        let state: String =
            sqlx::query("UPDATE task SET recall = $2 WHERE id = $1 RETURNING state")
                .bind(self.task.as_str())
                .bind(self.recall.as_ref().map(encode).transpose()?)
                .try_map(|row: AnyRow| row.try_get("state"))
                .fetch_one(tx.sql().await?)
                .await?;
        match self.recall.clone().filter(|_| state != "working") {
            Some(recall) => tx.recall(&self.task, recall).await,
            None => Ok(()),
        }
    }
}

struct Prod(TaskId);

impl Write for Prod {
    const NAME: &'static str = "prod";
    type Output = Aftermath;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Aftermath> {
        let found = task::by_id(tx.sql().await?, &self.0).await?.ok_or(sqlx::Error::RowNotFound)?;
        let cause = Cause::Resumed(found.task.request);
        let wake = tx.inbox_append(&found.conversation, &Notice::Prodded, cause).await?;
        Ok(Aftermath { wakes: vec![wake], ..Aftermath::default() })
    }
}

impl Tx<'_> {
    pub(crate) async fn recall(&mut self, task: &TaskId, letter: Letter) -> sqlx::Result<()> {
        self.post(&Posting { to: None, letter, task: Some(task.clone()), key: None }).await
    }
}
