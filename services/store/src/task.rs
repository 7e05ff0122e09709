//! Reading tasks.

use std::sync::Arc;

use dispatchd_domain::{
    AppName, ContextId, ConversationId, Pause, Principal, Result, Task, TaskId, TaskState,
    Timestamp, Usage,
};
use sqlx::{
    Any, AssertSqlSafe, Executor, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use crate::{
    Ending, Store,
    engine::read,
    json::Columns,
    pause::{self, HOLDS_UP_TASK},
};

/// A page ends early once its tasks hold this much, since each can be as big as a request.
const PAGE_BYTES: i64 = 4 << 20;

/// Counting further would make a page cost more the more tasks there are.
const MAX_COUNT: u32 = 10_000;

pub(crate) const SELECT: &str = "SELECT id, conversation_id, request, outcome, usage, file_bytes, created_at, updated_at FROM task";
pub(crate) const SIZE: &str = "SELECT id, CAST(octet_length(request) + COALESCE(octet_length(outcome), 0) + file_bytes AS BIGINT) AS size FROM task";

#[derive(Clone, Debug)]
pub struct Found {
    pub task: Task,
    pub conversation: ConversationId,
}

#[derive(Debug, Default)]
pub struct TaskFilter {
    pub context: Option<ContextId>,
    pub state: Option<TaskState>,
    pub updated_since: Option<Timestamp>,
    pub after: Option<Cursor>,
    pub page_size: u16,
}

/// The last task of a page.
#[derive(Clone, Debug)]
pub struct Cursor {
    pub updated_at: Timestamp,
    pub task: TaskId,
}

#[derive(Debug)]
pub struct TaskPage {
    pub tasks: Vec<Task>,
    pub next: Option<Cursor>,
    /// The number of tasks that match on all pages, up to 10,000.
    pub total: i64,
}

impl Store {
    /// Another organization's task is not found.
    pub async fn task_get(&self, org: &str, id: &TaskId) -> Result<Option<Found>> {
        let found = read(by_id(&self.readers, id)).await?;
        let mut found = found.filter(|found| found.task.request.principal.org == org);
        self.add_pauses(found.iter_mut().map(|found| &mut found.task)).await?;
        Ok(found)
    }

    /// What a task that has not ended waits for.
    pub async fn task_pauses(&self, id: &TaskId) -> Result<Vec<Arc<Pause>>> {
        read(pause::holding_up(&self.readers, id)).await
    }

    pub(crate) async fn add_pauses(&self, tasks: impl Iterator<Item = &mut Task>) -> Result<()> {
        for task in tasks {
            if task.outcome.is_none() && task.request.parent.is_none() {
                task.pauses = self.task_pauses(task.id()).await?;
            }
        }
        Ok(())
    }

    /// How a task ended, if it has. Its request, which may be big, is not read.
    pub async fn task_ending(&self, id: &TaskId) -> Result<Option<Ending>> {
        read(ending(&self.readers, id)).await
    }

    /// One person's tasks in one app, the most recently changed first.
    pub async fn task_list(
        &self,
        principal: &Principal,
        app: &AppName,
        filter: &TaskFilter,
    ) -> Result<TaskPage> {
        // Each form leads to an index that has few other tasks in it.
        let scope = match (&filter.context, filter.state) {
            (Some(_), _) => {
                "conversation_id =
                   (SELECT id FROM conversation WHERE org = $1 AND subject = $2 AND app = $3 AND context_id = $4)"
            }
            (None, None | Some(TaskState::Completed)) => "org = $1 AND subject = $2 AND app = $3 AND $4 IS NULL",
            (None, Some(TaskState::Failed | TaskState::Canceled)) => {
                "org = $1 AND subject = $2 AND app = $3 AND $4 IS NULL AND state IN ('failed', 'canceled')"
            }
            // The concatenations keep SQLite from searching all of the caller's tasks for the open ones.
            (None, Some(TaskState::Working | TaskState::InputRequired | TaskState::AuthRequired)) => {
                "org = $1 AND subject || '' = $2 AND app || '' = $3 AND $4 IS NULL"
            }
        };
        let matching = format!("WHERE {scope} {} AND updated_at >= $5", in_state(filter.state));
        let query = |sql: String| {
            sqlx::query(AssertSqlSafe(sql))
                .bind(&principal.org)
                .bind(&principal.subject)
                .bind(app.as_str())
                .bind(filter.context.as_ref().map(ContextId::as_str))
                .bind(filter.updated_since.map_or(0, |since| since.0))
        };
        let count = format!(
            "SELECT count(*) FROM (SELECT 1 FROM task {matching} ORDER BY updated_at DESC LIMIT {MAX_COUNT}) AS counted"
        );
        let count = query(count).try_map(|row: AnyRow| row.try_get(0));
        let page = |select: &str, limit: usize| {
            query(format!("{select} {matching} AND (updated_at, id) < ($6, $7) ORDER BY updated_at DESC, id DESC LIMIT $8"))
            .bind(filter.after.as_ref().map_or(i64::MAX, |after| after.updated_at.0))
            .bind(filter.after.as_ref().map_or("", |after| after.task.as_str())).bind(i64::try_from(limit).unwrap_or(i64::MAX))
        };
        let sizes = page(SIZE, filter.page_size.into()).try_map(|row: AnyRow| row.try_get("size"));
        let (total, sizes) = futures::try_join!(
            read(count.fetch_one(&self.readers)),
            read(sizes.fetch_all(&self.readers))
        )?;

        let length = fitting(&sizes).unwrap_or(filter.page_size.into());
        let tasks = page(SELECT, length + 1).try_map(|row| found(row).map(|found| found.task));
        let mut tasks = read(tasks.fetch_all(&self.readers)).await?;
        let more = tasks.len() > length;
        tasks.truncate(length);
        self.add_pauses(tasks.iter_mut()).await?;
        let next = tasks
            .last()
            .filter(|_| more)
            .map(|last| Cursor { updated_at: last.updated_at, task: last.id().clone() });
        Ok(TaskPage { tasks, next, total })
    }
}

/// A condition to add. The state is spelt out, or the index that leaves out completed tasks could not be chosen.
pub(crate) fn in_state(state: Option<TaskState>) -> String {
    let stored = |state: TaskState| {
        format!("AND state = '{}' AND state <> 'completed' AND created_at > 0", state.as_str())
    };
    let waits = |kind: &str| {
        format!("EXISTS (SELECT 1 FROM conversation CROSS JOIN pause WHERE {HOLDS_UP_TASK} {kind})")
    };
    let (is_paused, wants_sign_in) = (|| waits(""), || waits("AND pause.kind || '' = 'signIn'"));
    match state {
        None => String::new(),
        Some(TaskState::Completed) => "AND state = 'completed'".to_owned(),
        Some(TaskState::Working) => {
            format!("{} AND NOT {}", stored(TaskState::Working), is_paused())
        }
        Some(TaskState::InputRequired) => {
            format!(
                "{} AND {} AND NOT {}",
                stored(TaskState::Working),
                is_paused(),
                wants_sign_in()
            )
        }
        Some(TaskState::AuthRequired) => {
            format!("{} AND {}", stored(TaskState::Working), wants_sign_in())
        }
        Some(state @ (TaskState::Failed | TaskState::Canceled)) => stored(state),
    }
}

/// How many rows of these sizes fill a page, if they do.
pub(crate) fn fitting(sizes: &[i64]) -> Option<usize> {
    let mut bytes = 0;
    sizes
        .iter()
        .position(|size| {
            bytes += size;
            bytes >= PAGE_BYTES
        })
        .map(|last| last + 1)
}

pub(crate) async fn ending(
    sql: impl Executor<'_, Database = Any>,
    id: &TaskId,
) -> sqlx::Result<Option<Ending>> {
    sqlx::query("SELECT app, outcome, usage, file_bytes, created_at, updated_at FROM task WHERE id = $1 AND state <> 'working'")
        .bind(id.as_str())
        .try_map(|row: AnyRow| {
            Ok(Ending {
                task: id.clone(),
                app: row.id("app")?,
                outcome: row.json("outcome")?,
                usage: row.json("usage")?,
                has_files: row.flag("file_bytes")?,
                accepted_at: Timestamp(row.try_get("created_at")?),
                at: Timestamp(row.try_get("updated_at")?),
            })
        })
        .fetch_optional(sql)
        .await
}

pub(crate) async fn by_id(
    sql: impl Executor<'_, Database = Any>,
    id: &TaskId,
) -> sqlx::Result<Option<Found>> {
    select("WHERE id = $1").bind(id.as_str()).try_map(found).fetch_optional(sql).await
}

/// The task whose turn was under way at the last step, or else the oldest that is open.
pub(crate) async fn in_turn(
    sql: impl Executor<'_, Database = Any>,
    conversation: &ConversationId,
) -> sqlx::Result<Option<Found>> {
    select(
        "WHERE conversation_id = $1 AND state = 'working'
         ORDER BY CASE WHEN id = (SELECT serving FROM conversation WHERE id = $1) THEN 0 ELSE 1 END, created_at, id LIMIT 1",
    )
        .bind(conversation.as_str())
        .try_map(found)
        .fetch_optional(sql)
        .await
}

pub(crate) async fn working_children(
    sql: impl Executor<'_, Database = Any>,
    parent: &TaskId,
) -> sqlx::Result<Vec<Found>> {
    select("WHERE parent_id = $1 AND state = 'working'")
        .bind(parent.as_str())
        .try_map(found)
        .fetch_all(sql)
        .await
}

fn select(rest: &str) -> Query<'static, Any, AnyArguments> {
    sqlx::query(AssertSqlSafe(format!("{SELECT} {rest}")))
}

pub(crate) fn found(row: AnyRow) -> sqlx::Result<Found> {
    let task = Task {
        request: row.json("request")?,
        outcome: row.json("outcome")?,
        pauses: Vec::new(),
        usage: row.json::<Option<Usage>>("usage")?.unwrap_or_default(),
        has_files: row.flag("file_bytes")?,
        created_at: Timestamp(row.try_get("created_at")?),
        updated_at: Timestamp(row.try_get("updated_at")?),
    };
    Ok(Found { task, conversation: row.id("conversation_id")? })
}
