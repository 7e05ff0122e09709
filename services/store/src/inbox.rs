//! Notices that wait for a conversation, and who must be told of them.

use std::sync::Arc;

use dispatchd_domain::{
    AppName, ConversationId, NodeId, Notice, Outcome, Request, Result, Task, TaskId, Timestamp,
    Usage,
};
use sqlx::{Any, Executor, Row, any::AnyRow};

use crate::{
    Claim, Store,
    bulk::{Bulk, Json},
    engine::read,
    json::Columns,
    tx::Tx,
};

/// How long an envelope has to arrive before a sweeper does without it.
const ENVELOPE_GRACE_MS: i64 = 2000;

/// A notice with its place in the inbox.
pub type Numbered = (i64, Notice);

/// What to send once a write has committed. Losing any of it only delays.
#[derive(Debug, Default)]
pub struct Aftermath {
    pub endings: Vec<Ending>,
    /// The roots whose pauses have changed.
    pub paused: Vec<TaskId>,
    pub wakes: Vec<Wake>,
}

#[derive(Debug)]
pub struct Ending {
    pub task: TaskId,
    pub app: AppName,
    pub outcome: Outcome,
    pub usage: Usage,
    pub has_files: bool,
    pub accepted_at: Timestamp,
    pub at: Timestamp,
}

/// A conversation has a new notice.
#[derive(Debug)]
pub struct Wake {
    pub conversation: ConversationId,
    pub app: AppName,
    /// `None` if it is parked, and any node may take it.
    pub owner: Option<NodeId>,
    /// The notice's place in the inbox.
    pub number: i64,
    pub cause: Cause,
}

#[derive(Debug)]
pub enum Cause {
    Asked(Arc<Request>),
    /// This delegated task has ended.
    Answered(Task),
    Canceled(Arc<Request>),
    Resumed(Arc<Request>),
}

impl Cause {
    pub fn request(&self) -> &Arc<Request> {
        match self {
            Self::Asked(request)
            | Self::Canceled(request)
            | Self::Resumed(request)
            | Self::Answered(Task { request, .. }) => request,
        }
    }
}

pub(crate) fn wake_at() -> i64 {
    Timestamp::now().0 + ENVELOPE_GRACE_MS
}

impl Store {
    /// The notices after number `after`, or `None` if the claim is stale.
    pub async fn inbox_read(&self, claim: &Claim, after: i64) -> Result<Option<Vec<Numbered>>> {
        read(self::after(&self.readers, claim, after)).await
    }
}

pub(crate) async fn after(
    sql: impl Executor<'_, Database = Any>,
    claim: &Claim,
    number: i64,
) -> sqlx::Result<Option<Vec<Numbered>>> {
    let rows = sqlx::query(
            "SELECT number, notice FROM conversation LEFT JOIN inbox ON conversation_id = id AND number > $3
             WHERE id = $1 AND epoch = $2 ORDER BY number",
        )
        .bind(claim.conversation().as_str())
        .bind(claim.epoch())
        .bind(number)
        .try_map(|row: AnyRow| Ok(row.try_get::<Option<i64>, _>("number")?.zip(row.json("notice")?)))
        .fetch_all(sql)
        .await?;
    Ok((!rows.is_empty()).then(|| rows.into_iter().flatten().collect()))
}

impl Tx<'_> {
    /// Numbers come from the locked row, since a sequence's can commit out of order.
    pub(crate) async fn inbox_append(
        &mut self,
        conversation: &ConversationId,
        notice: &Notice,
        cause: Cause,
    ) -> sqlx::Result<Wake> {
        let row = sqlx::query(
            "UPDATE conversation
             SET inbox_written = inbox_written + 1, open_tasks = open_tasks + $2, wake_at = COALESCE(wake_at, $3)
             WHERE id = $1 RETURNING app, owner, inbox_written",
        )
        .bind(conversation.as_str())
        .bind(i64::from(matches!(notice, Notice::Asked(_))))
        .bind(wake_at())
        .fetch_one(self.sql().await?)
        .await?;
        let owner = row.optional_id("owner")?;
        let number = row.try_get("inbox_written")?;
        let wake =
            Wake { conversation: conversation.clone(), app: row.id("app")?, owner, number, cause };
        self.inbox_insert(&wake, notice).await?;
        Ok(wake)
    }

    pub(crate) async fn inbox_insert(&mut self, wake: &Wake, notice: &Notice) -> sqlx::Result<()> {
        static INSERT: Bulk = Bulk::new(
            "conversation_id, number BIGINT, org, notice",
            "INSERT INTO inbox (conversation_id, number, org, notice) SELECT * FROM given",
        );
        let org = &wake.cause.request().principal.org;
        self.defer(&INSERT, (&wake.conversation, wake.number, org, Json(notice))).await
    }

    /// Gives an ended task's outcome to the call that waits for it, if there is one.
    pub(crate) async fn answer_parent(&mut self, task: Task) -> sqlx::Result<Option<Wake>> {
        let (Some(call), Some(outcome)) = (task.request.reply_to().cloned(), task.outcome.clone())
        else {
            return Ok(None);
        };
        let conversation = call.conversation.clone();
        let notice = Notice::Answered { call, outcome, usage: task.usage };
        self.inbox_append(&conversation, &notice, Cause::Answered(task)).await.map(Some)
    }
}
