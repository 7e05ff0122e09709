//! Conversations as people read them, and whom they are shared with.

use std::collections::{BTreeSet, HashMap};

use dispatchd_domain::{
    AppName, Audit, ContextId, ConversationId, Page, Paging, Principal, Result, TaskId,
};
use serde_json::json;
use sqlx::{Row, any::AnyRow};

use crate::{Found, Store, json::Columns, sql::Sql};

const TITLE: &str = "COALESCE((SELECT title FROM task WHERE conversation_id = conversation.id ORDER BY id LIMIT 1), '') AS title";

#[derive(Clone, Debug)]
pub struct ConversationRecord {
    pub id: ConversationId,
    pub subject: String,
    pub app: AppName,
    pub context: ContextId,
    /// The conversation at the top of its tree.
    pub root: ConversationId,
    /// How its first message begins.
    pub title: String,
}

/// Whose conversations in an organization.
pub enum Readership<'a> {
    Everyones,
    Of(&'a str),
    /// Those that are shared with one of these parties.
    SharedWith(&'a BTreeSet<String>),
}

impl Store {
    pub async fn conversation_get(
        &self,
        org: &str,
        id: &ConversationId,
    ) -> Result<Option<ConversationRecord>> {
        let sql = Sql::new(format!(
            "SELECT id, org, subject, app, context_id, root_id, {TITLE} FROM conversation WHERE id = $1"
        ));
        let read = |row: AnyRow| {
            let record = ConversationRecord {
                id: row.id("id")?,
                subject: row.try_get("subject")?,
                app: row.id("app")?,
                context: row.id("context_id")?,
                root: row.id("root_id")?,
                title: row.try_get("title")?,
            };
            Ok((row.try_get::<&str, _>("org")? == org).then_some(record))
        };
        Ok(self.row(sql.bind(id.as_str()), read).await?.flatten())
    }

    pub async fn conversation_of(
        &self,
        who: &Principal,
        app: &AppName,
        context: &ContextId,
    ) -> Result<Option<ConversationId>> {
        let sql = Sql::new(
            "SELECT id FROM conversation WHERE org = $1 AND subject = $2 AND app = $3 AND context_id = $4",
        );
        let sql = [who.org.as_str(), &who.subject, app.as_str(), context.as_str()]
            .into_iter()
            .fold(sql, Sql::bind);
        self.row(sql, |row| row.id("id")).await
    }

    pub async fn conversation_titles(
        &self,
        ids: &[&ConversationId],
    ) -> Result<HashMap<ConversationId, String>> {
        let sql = Sql::new(format!(
            "SELECT id, {TITLE} FROM conversation WHERE id IN ({})",
            self.texts_in("$1")
        ));
        let titles = self.rows(sql.bind(json!(ids).to_string().as_str()).planned_anew(), |row| {
            Ok((row.id("id")?, row.try_get("title")?))
        });
        titles.await.map(HashMap::from_iter)
    }

    /// The roots of trees, the newest first. With `only_last`, one for each conversation.
    pub async fn conversation_roots(
        &self,
        org: &str,
        whose: &Readership<'_>,
        only_last: bool,
        paging: &Paging,
    ) -> Result<Page<Found>> {
        let sql = |select| {
            let roots = Sql::new(select).then("WHERE parent_id IS NULL").bind(org);
            let theirs = match whose {
                Readership::Everyones => roots.then("AND org = $1"),
                Readership::Of(subject) => roots.then("AND org = $1 AND subject = $2").bind(*subject),
                Readership::SharedWith(parties) => roots
                    .then(&format!("AND conversation_id IN (SELECT conversation_id FROM conversation_share WHERE org = $1 AND party IN ({}))", self.texts_in("$2")))
                    .bind(json!(parties).to_string().as_str()),
            };
            // Postgres would expect few rows of `=`, and sort all in place of walking the index.
            theirs.and_if(only_last, "id >= (SELECT max(id) FROM task AS other WHERE other.conversation_id = task.conversation_id)")
        };
        self.task_page(sql, paging).await
    }

    /// The newest first, and none older than `first`.
    pub async fn conversation_tasks(
        &self,
        id: &ConversationId,
        first: Option<&TaskId>,
        paging: &Paging,
    ) -> Result<Page<Found>> {
        let sql = |select| {
            Sql::new(select)
                .then("WHERE conversation_id = $1")
                .bind(id.as_str())
                .and("id >=", first.map(TaskId::as_str))
        };
        self.task_page(sql, paging).await
    }

    pub async fn conversation_shares(&self, id: &ConversationId) -> Result<BTreeSet<String>> {
        let sql = Sql::new("SELECT party FROM conversation_share WHERE conversation_id = $1");
        self.rows(sql.bind(id.as_str()), |row| row.try_get("party")).await.map(BTreeSet::from_iter)
    }

    pub async fn conversation_share(
        &self,
        id: &ConversationId,
        party: &str,
        shares: bool,
        audit: Audit,
    ) -> Result<()> {
        let sql = Sql::new(match shares {
            true => {
                "INSERT INTO conversation_share (conversation_id, party, org) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
            }
            false => {
                "DELETE FROM conversation_share WHERE conversation_id = $1 AND party = $2 AND org = $3"
            }
        });
        let sql = sql.bind(id.as_str()).bind(party).bind(audit.trail.principal.org.as_str());
        self.change(sql, [], audit).await.map(drop)
    }
}
