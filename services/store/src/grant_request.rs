//! The secrets that agents have asked for.

use dispatchd_domain::{AppName, Audit, Page, Paging, Result, SecretName, TaskId, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    json::Columns,
    sql::{Order, Sql},
};

#[derive(Debug)]
pub struct GrantRequest {
    pub name: SecretName,
    pub app: AppName,
    /// Whom the agent was working for.
    pub subject: String,
    pub reason: String,
    pub task: TaskId,
    pub at: Timestamp,
}

impl Store {
    /// It replaces an earlier one for the same secret, app and person, so they cannot pile up.
    pub async fn grant_request_file(
        &self,
        org: &str,
        request: &GrantRequest,
        audit: Audit,
    ) -> Result<()> {
        let file = Sql::new(
            "INSERT INTO grant_request (org, name, app, subject, reason, task_id, created_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (org, name, app, subject) DO UPDATE SET reason = $5, task_id = $6, created_at = $7",
        )
        .bind(org)
        .bind(request.name.as_str())
        .bind(request.app.as_str())
        .bind(request.subject.as_str())
        .bind(request.reason.as_str())
        .bind(request.task.as_str())
        .bind(request.at.0);
        self.change(file, [], audit).await.map(drop)
    }

    pub async fn grant_request_list(
        &self,
        org: &str,
        paging: &Paging,
    ) -> Result<Page<GrantRequest>> {
        let sql = Sql::new(
            "SELECT name, app, subject, reason, task_id, created_at FROM grant_request WHERE org = $1",
        );
        let read = |row: AnyRow| {
            Ok(GrantRequest {
                name: row.id("name")?,
                app: row.id("app")?,
                subject: row.try_get("subject")?,
                reason: row.try_get("reason")?,
                task: row.id("task_id")?,
                at: Timestamp(row.try_get("created_at")?),
            })
        };
        self.page(sql.bind(org), Order::Rising(&["name", "app", "subject"]), paging, read).await
    }

    /// Gives `false` if there was none.
    pub async fn grant_request_deny(
        &self,
        org: &str,
        name: &str,
        app: &str,
        audit: Audit,
    ) -> Result<bool> {
        let deny = Sql::new("DELETE FROM grant_request WHERE org = $1 AND name = $2 AND app = $3");
        self.change(deny.bind(org).bind(name).bind(app), [], audit).await
    }
}
