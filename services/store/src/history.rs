//! An organization's tasks as an operator looks at them: across people and apps.

use dispatchd_domain::{
    ConversationId, Entry, Page, Paging, Period, Result, Task, TaskState, Timestamp, Usage,
};
use sqlx::{Row, any::AnyRow};

use crate::{
    Found, Store,
    json::Columns,
    sql::{Order, Sql},
    task::{SELECT, SIZE, fitting, found, in_state},
};

#[derive(Clone, Debug, Default)]
pub struct TaskSearch {
    pub subject: Option<String>,
    pub app: Option<String>,
    pub state: Option<TaskState>,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    App,
    Subject,
    /// The day in UTC, as 2026-03-06.
    Day,
}

#[derive(Debug)]
pub struct UsageTotal {
    pub key: String,
    pub tasks: i64,
    pub usage: Usage,
}

impl TaskSearch {
    fn sql(&self, select: &str, org: &str) -> Sql {
        Sql::new(format!("{select} WHERE org = $1 {}", in_state(self.state)))
            .bind(org)
            .and("subject =", self.subject.as_deref())
            .and("app =", self.app.as_deref())
            .within(self.period)
    }
}

impl Store {
    /// The newest first. Unless it names an app, it finds only the roots of trees.
    pub async fn task_search(
        &self,
        org: &str,
        search: &TaskSearch,
        paging: &Paging,
    ) -> Result<Page<Task>> {
        let sql =
            |select| search.sql(select, org).and_if(search.app.is_none(), "parent_id IS NULL");
        Ok(self.task_page(sql, paging).await?.map(|found| found.task))
    }

    /// The newest first. `sql` adds its conditions to the start of a query. A page of very big tasks is a short one.
    pub(crate) async fn task_page(
        &self,
        sql: impl Fn(&'static str) -> Sql,
        paging: &Paging,
    ) -> Result<Page<Found>> {
        let order = Order::Falling(&["id"]);
        let sizes = self.page(sql(SIZE), order, paging, |row| row.try_get("size")).await?;
        let size = fitting(&sizes.items).and_then(|size| size.try_into().ok());
        let paging = Paging { size: size.unwrap_or(paging.size), ..paging.clone() };
        let mut page = self.page(sql(SELECT), order, &paging, found).await?;
        self.add_pauses(page.items.iter_mut().map(|found| &mut found.task)).await?;
        Ok(page)
    }

    /// Each task counts with its own model calls, so nothing is counted twice.
    pub async fn usage_totals(
        &self,
        org: &str,
        search: &TaskSearch,
        grouping: Grouping,
    ) -> Result<Vec<UsageTotal>> {
        let key = match (grouping, self.database.is_postgres()) {
            (Grouping::App, _) => "app",
            (Grouping::Subject, _) => "subject",
            (Grouping::Day, false) => "date(created_at / 1000, 'unixepoch')",
            (Grouping::Day, true) => {
                "to_char(to_timestamp(created_at / 1000) AT TIME ZONE 'UTC', 'YYYY-MM-DD')"
            }
        };
        let select = format!(
            "SELECT {key}, count(*), CAST(SUM(input_tokens) AS BIGINT), CAST(SUM(output_tokens) AS BIGINT),
                    CAST(SUM(cache_read_tokens) AS BIGINT), CAST(SUM(cache_write_tokens) AS BIGINT), SUM(usd)
             FROM task"
        );
        let read = |row: AnyRow| {
            let tokens = |column| row.try_get::<i64, usize>(column).map(i64::unsigned_abs);
            let usage = Usage {
                input: tokens(2)?,
                output: tokens(3)?,
                cache_read: tokens(4)?,
                cache_write: tokens(5)?,
                usd: row.try_get(6)?,
            };
            Ok(UsageTotal { key: row.try_get(0)?, tasks: row.try_get(1)?, usage })
        };
        self.rows(search.sql(&select, org).then("GROUP BY 1"), read).await
    }

    /// Each entry with the time at which it was stored, from the last compaction before `since` on.
    pub async fn journal_read(
        &self,
        conversation: &ConversationId,
        since: Timestamp,
    ) -> Result<Vec<(Timestamp, Entry)>> {
        let sql = Sql::new(
            r#"SELECT created_at, entry FROM journal WHERE conversation_id = $1 AND position >= COALESCE((
                   SELECT position FROM journal WHERE conversation_id = $1 AND created_at < $2 AND entry LIKE '{"compacted"%'
                       AND position <= (SELECT base FROM conversation WHERE id = $1)
                   ORDER BY position DESC LIMIT 1), 0)
               ORDER BY position"#,
        );
        let read = |row: AnyRow| Ok((Timestamp(row.try_get("created_at")?), row.json("entry")?));
        self.rows(sql.bind(conversation.as_str()).bind(since.0), read).await
    }
}
