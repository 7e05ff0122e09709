//! All that is stored about one person: to give it to them, and to delete it.
//!
//! In each statement, `$1` is the organization and `$2` the subject.

use dispatchd_domain::{Audit, Paging, Result, Timestamp};
use serde_json::{Map, Value};
use sqlx::{Column, Row, any::AnyRow};

use crate::{
    Store,
    sql::{Order, Sql},
};

/// Rows can be as big as requests.
const PAGE_SIZE: u16 = 50;

/// Those that hold JSON.
const JSON_COLUMNS: [&str; 13] = [
    "servers",
    "value",
    "request",
    "outcome",
    "usage",
    "entry",
    "content",
    "pause",
    "resolution",
    "file",
    "record",
    "cause",
    "note",
];

/// A kind of row, and a query with a column `key` of unique text.
const HOLDINGS: [(&str, &str); 19] = [
    (
        "member",
        "SELECT subject AS key, role, disabled, created_at, servers FROM member WHERE org = $1 AND subject = $2",
    ),
    ("group", "SELECT name AS key FROM group_member WHERE org = $1 AND subject = $2"),
    (
        "token",
        "SELECT id AS key, scopes, description, created_at, expires_at, revoked_at, resource FROM token WHERE org = $1 AND subject = $2",
    ),
    (
        "identity",
        "SELECT channel || ':' || user_id AS key, updated_at FROM chat_identity WHERE org = $1 AND subject = $2",
    ),
    ("secret", "SELECT name AS key, updated_at FROM secret WHERE org = $1 AND owner = $2"),
    (
        "secret_request",
        "SELECT name || ' ' || app AS key, reason, created_at FROM grant_request WHERE org = $1 AND subject = $2",
    ),
    (
        "resource",
        "SELECT path || ' ' || CAST(version AS TEXT) AS key, path, version, created_at, content FROM resource WHERE org = $1 AND owner = $2",
    ),
    (
        "shared_resource",
        "SELECT path || ' ' || CAST(version AS TEXT) AS key, path, version, created_at, content FROM resource WHERE org = $1 AND owner = '' AND author = $2",
    ),
    (
        "share",
        "SELECT unit || ' ' || party AS key, unit, party FROM resource_share WHERE org = $1 AND owner = $2",
    ),
    (
        "job_run",
        "SELECT id AS key, job_id, state, cause, note, due_at FROM job_run WHERE org = $1 AND subject = $2",
    ),
    (
        "task",
        "SELECT id AS key, app, conversation_id, state, created_at, request, outcome, usage FROM task WHERE org = $1 AND subject = $2",
    ),
    (
        "file",
        "SELECT task_id || ' ' || source AS key, file FROM artifact WHERE task_id IN (SELECT id FROM task WHERE org = $1 AND subject = $2 AND file_bytes > 0)",
    ),
    (
        "sandbox_file",
        "SELECT conversation_id || ' ' || path || ' ' || CAST(number AS TEXT) AS key, conversation_id, path, number, base64
         FROM sandbox_piece WHERE conversation_id IN (SELECT id FROM conversation WHERE org = $1 AND subject = $2)",
    ),
    ("pause", "SELECT id AS key, pause, resolution FROM pause WHERE org = $1 AND subject = $2"),
    (
        "conversation",
        "SELECT id AS key, app, context_id FROM conversation WHERE org = $1 AND subject = $2",
    ),
    ("conversation_share", "SELECT conversation_id || ' ' || party AS key, conversation_id, party FROM conversation_share
         WHERE conversation_id IN (SELECT id FROM conversation WHERE org = $1 AND subject = $2)"),
    ("state", "SELECT app || ' ' || name AS key, value, updated_at FROM app_state WHERE org = $1 AND subject = $2"),
    ("extension_item", "SELECT owner || ' ' || name || ' ' || collection || ' ' || id AS key, data, updated_at FROM extension_item WHERE org = $1 AND subject = $2"),
    ("audit", "SELECT id AS key, record FROM audit WHERE org = $1 AND subject = $2"),
];

const JOURNAL: &str = "SELECT conversation_id, position, created_at, entry FROM journal WHERE conversation_id = $1 ORDER BY position";
const CONVERSATIONS: &str = "SELECT id FROM conversation WHERE org = $1 AND subject = $2";
const TASKS: &str = "SELECT id FROM task WHERE org = $1 AND subject = $2";
const THEIRS: &str = "org = $1 AND subject = $2";

/// How far an export has got.
#[derive(Default)]
pub struct ExportMark {
    holding: usize,
    after: Option<String>,
}

impl Store {
    /// A page of one kind of row. The pages of all kinds follow each other, until there is no next.
    pub async fn member_export(
        &self,
        org: &str,
        subject: &str,
        from: ExportMark,
    ) -> Result<(Vec<(&'static str, Value)>, Option<ExportMark>)> {
        let Some((kind, select)) = HOLDINGS.get(from.holding) else {
            return Ok((Vec::new(), None));
        };
        let sql = Sql::new(format!("SELECT * FROM ({select}) AS held WHERE TRUE"))
            .bind(org)
            .bind(subject);
        let page = self
            .page(
                sql,
                Order::Rising(&["key"]),
                &Paging { size: PAGE_SIZE, after: from.after },
                columns,
            )
            .await?;
        let mut rows = Vec::new();
        for row in page.items {
            let journal = row["key"]
                .as_str()
                .filter(|_| *kind == "conversation")
                .map(|id| Sql::new(JOURNAL).bind(id));
            rows.push((*kind, row));
            if let Some(journal) = journal {
                rows.extend(
                    self.rows(journal, columns).await?.into_iter().map(|entry| ("journal", entry)),
                );
            }
        }
        Ok((
            rows,
            Some(ExportMark {
                holding: from.holding + usize::from(page.next.is_none()),
                after: page.next,
            }),
        ))
    }

    /// Gives the number of rows. Each statement is a write of its own, in an order that is safe to begin again.
    /// With `stays_disabled` they are left a member, with nothing but their name.
    pub async fn member_erase(
        &self,
        org: &str,
        subject: &str,
        stays_disabled: bool,
        audit: Audit,
    ) -> Result<u64> {
        let bound = |text: &str| Sql::new(text).bind(org).bind(subject);
        // No actor can add to them from here on.
        let fence = format!(
            "UPDATE conversation SET epoch = epoch + 1, owner = NULL, wake_at = NULL, alarm_at = NULL WHERE {THEIRS}"
        );
        let anonymize =
            "UPDATE resource SET author = 'erased' WHERE org = $1 AND owner = '' AND author = $2";
        self.change_each(vec![bound(&fence), bound(anonymize)]).await?;
        let mut count = 0;
        for (table, condition) in erasures() {
            count += self
                .change_each(vec![bound(&format!("DELETE FROM {table} WHERE {condition}"))])
                .await?;
        }
        // Their tokens and their places in groups go with their row.
        let delete = bound(&format!("DELETE FROM member WHERE {THEIRS}"));
        let stub = bound(
            "INSERT INTO member (org, subject, role, disabled, declared, created_at) VALUES ($1, $2, 'member', 1, 0, $3)",
        );
        self.change_each(
            [delete]
                .into_iter()
                .chain(stays_disabled.then(|| stub.bind(Timestamp::now().0)))
                .collect(),
        )
        .await?;
        self.audit_append(vec![audit.with("rows", count)]).await.map(|()| count)
    }
}

fn erasures() -> Vec<(&'static str, String)> {
    let theirs = |table| (table, THEIRS.to_owned());
    let of_tasks = |table| (table, format!("task_id IN ({TASKS})"));
    let of_conversations = |table| (table, format!("conversation_id IN ({CONVERSATIONS})"));
    let ends_with_them = |column: &str, gap: &str| {
        format!("substr({column}, length({column}) - length($2)) = '{gap}' || $2")
    };
    vec![
        ("job", format!("{THEIRS} AND stored = 1 AND id NOT LIKE 'stored//%'")),
        theirs("job_run"),
        ("resource", "org = $1 AND owner = $2".to_owned()),
        ("resource_share", "org = $1 AND $2 IN (owner, party)".to_owned()),
        ("secret", "org = $1 AND owner = $2".to_owned()),
        // A remote agent must still be told to stop.
        ("parcel", format!("kind <> 'remote-cancel' AND task_id IN ({TASKS})")),
        (
            "parcel",
            String::from(
                r#"org = $1 AND (replace(address, '"chat":"' || $2 || '"', '') <> address OR EXISTS (
                   SELECT 1 FROM chat_identity i WHERE i.org = $1 AND i.subject = $2 AND i.channel = parcel.channel
                       AND replace(address, '"user":"' || i.user_id || '"', '') <> address))"#,
            ),
        ),
        (
            "event",
            format!(
                "org = $1 AND (task_id IN ({TASKS}) OR continued IN ({TASKS}) OR {})",
                ends_with_them("source", "/")
            ),
        ),
        ("ledger", format!("org = $1 AND {}", ends_with_them("name", " "))),
        (
            "approval_party",
            format!(
                "org = $1 AND (party = $2 OR pause_id IN (SELECT id FROM pause WHERE {THEIRS}))"
            ),
        ),
        ("long_result", format!("substr(call_id, 1, 36) IN ({CONVERSATIONS})")),
        of_tasks("artifact"),
        of_tasks("webhook"),
        of_tasks("draft"),
        of_conversations("journal"),
        of_conversations("inbox"),
        of_conversations("sandbox_piece"),
        of_conversations("sandbox"),
        of_conversations("reservation"),
        (
            "conversation_share",
            format!("org = $1 AND (party = $2 OR conversation_id IN ({CONVERSATIONS}))"),
        ),
        ("feed", "org = $1 AND audience = $2".to_owned()),
        theirs("app_state"),
        theirs("ticket"),
        theirs("device"),
        ("extension_item", "org = $1 AND (subject = $2 OR owner = $2)".to_owned()),
        theirs("pause"),
        theirs("task"),
        theirs("conversation"),
        theirs("seat"),
        theirs("chat_identity"),
        theirs("link_code"),
        theirs("grant_request"),
    ]
}

/// These tables have only text and whole numbers.
fn columns(row: AnyRow) -> sqlx::Result<Value> {
    let mut fields = Map::new();
    for (place, name) in row.columns().iter().map(|column| (column.ordinal(), column.name())) {
        let value = match row.try_get::<Option<String>, _>(place) {
            Ok(Some(text)) if JSON_COLUMNS.contains(&name) => {
                serde_json::from_str(&text).map_err(sqlx::Error::decode)?
            }
            Ok(text) => text.into(),
            Err(_) => row.try_get::<Option<i64>, _>(place)?.into(),
        };
        fields.insert(name.to_owned(), value);
    }
    Ok(fields.into())
}
