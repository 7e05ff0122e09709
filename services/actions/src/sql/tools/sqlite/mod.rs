//! On SQLite, each call has a connection of its own. The app's file is attached under a name that is
//! new each time, so a statement can name a table only without it, and then finds our view first.

mod catalog;
mod views;

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, OnceLock, mpsc},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Code, Error, Principal, Result};
use dispatchd_workspace::DatabaseRunner;
use rusqlite::{
    Connection, Statement,
    config::DbConfig,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
    types::{Value as Cell, ValueRef},
};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use self::views::{Change, Views};
use super::{
    Found, Work, Written, changed, gives_no_rows, no_upsert, only_reads, out_of_reach, refused,
    table::{Table, describe, quoted},
};
use crate::{
    Call,
    sql::{gives_rows, sqlite::INSTRUCTIONS},
};

/// Each takes a thread.
static RUNNING: Semaphore = Semaphore::const_new(32);

pub(super) async fn run(
    file: &Path,
    work: Work,
    runner: &DatabaseRunner,
    call: &Call,
) -> Result<Value> {
    let crashed = |cause: String| Code::Internal.because(format!("the statement crashed: {cause}"));
    let _turn = RUNNING.acquire().await.map_err(|closed| crashed(closed.to_string()))?;
    // A timeout or a cancel drops this future, which interrupts the statement.
    let unwanted = CancellationToken::new();
    let _wanted = unwanted.clone().drop_guard();

    let (file, caller, found, max_bytes) =
        (file.to_owned(), call.principal.clone(), Found::new(runner, call), call.max_reply_bytes);
    let running = tokio::task::spawn_blocking(move || {
        let session = Session::open(&file, caller, max_bytes, unwanted).map_err(failed)?;
        match work {
            Work::Describe => Ok(describe("SQLite", &session.tables)),
            Work::Read(statement) => session.read(&statement, found),
            Work::Change { statement, must_change_one } => {
                session.change(&statement, must_change_one)
            }
        }
    });
    running.await.map_err(|error| crashed(error.to_string()))?
}

struct Session {
    connection: Connection,
    /// What the app's file is attached as.
    secret: String,
    caller: Principal,
    tables: Vec<Table>,
    /// SQLite itself says only "not authorized".
    refusal: Arc<OnceLock<Error>>,
}

impl Session {
    fn open(
        file: &Path,
        caller: Principal,
        max_bytes: usize,
        unwanted: CancellationToken,
    ) -> rusqlite::Result<Self> {
        let (mut connection, secret) =
            (Connection::open_in_memory()?, format!("app_{:032x}", rand::random::<u128>()));
        connection.execute(&format!("ATTACH $1 AS {secret}"), [file.to_string_lossy()])?;
        connection.execute_batch(&format!(
            "PRAGMA foreign_keys = ON; PRAGMA {secret}.synchronous = FULL"
        ))?;
        connection.progress_handler(INSTRUCTIONS, Some(move || unwanted.is_cancelled()))?;
        let tables = catalog::tables(&connection, &secret)?;
        // Otherwise a misspelt "column" would be taken for text.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;

        connection
            .set_limit(Limit::SQLITE_LIMIT_LENGTH, max_bytes.try_into().unwrap_or(i32::MAX))?;
        Ok(Self { connection, secret, caller, tables, refusal: Arc::default() })
    }

    fn read(mut self, written: &Written, mut found: Found) -> Result<Value> {
        self.guard(None).map_err(failed)?;
        let writes_a_view = |error: &Error| error.message.ends_with("because it is a view");
        let mut statement = self
            .prepare(written)
            .map_err(|error| if writes_a_view(&error) { only_reads() } else { error })?;
        let columns = Vec::from_iter(statement.columns().map(|column| {
            (
                column.name().to_owned(),
                column.decl_type().is_some_and(|kind| kind.eq_ignore_ascii_case("BOOLEAN")),
            )
        }));
        gives_rows(columns.iter().map(|(name, _)| name.as_str()))?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(|error| self.explain(error))? {
            let field = |(place, (name, is_flag)): (usize, &(String, bool))| {
                Ok((name.clone(), value_of(row.get_ref(place)?, *is_flag)))
            };
            if !found.push(
                columns
                    .iter()
                    .enumerate()
                    .map(field)
                    .collect::<rusqlite::Result<_>>()
                    .map_err(failed)?,
            )? {
                break;
            }
        }
        Ok(found.into_value())
    }

    /// Closing the connection rolls back what this has not committed.
    fn change(mut self, written: &Written, must_change_one: bool) -> Result<Value> {
        let secret = self.secret.clone();
        self.connection
            .execute_batch(&format!(
                "BEGIN IMMEDIATE; CREATE TEMP TABLE {secret} AS SELECT 0 AS changed"
            ))
            .map_err(failed)?;
        let others = self.rows_of_others(written).map_err(failed)?;
        let change = self.foresee(written)?;
        self.guard(Some(&change)).map_err(failed)?;
        let direct = match self.prepare(written)? {
            statement if statement.column_count() > 0 => return Err(gives_no_rows()),
            mut statement => statement.raw_execute().map_err(|error| self.explain(error))?,
        };
        self.connection.authorizer(None::<fn(AuthContext<'_>) -> Authorization>).map_err(failed)?;
        if self.rows_of_others(written).map_err(failed)? != others {
            return Err(no_upsert());
        }
        let through_views: i64 = self
            .connection
            .query_row(&format!("SELECT changed FROM {secret}"), [], |row| row.get(0))
            .map_err(failed)?;
        let result = changed(direct as u64 + through_views.unsigned_abs(), must_change_one)?;
        self.connection.execute_batch("COMMIT").map(|()| result).map_err(failed)
    }

    /// REPLACE deletes whichever row is in its way, and no trigger hears of it.
    fn rows_of_others(&self, written: &Written) -> rusqlite::Result<Vec<i64>> {
        let secret = &self.secret;
        let declared = format!(
            "SELECT EXISTS (SELECT 1 FROM {secret}.sqlite_schema WHERE type = 'table' AND sql LIKE '%replace%')"
        );
        let can_replace = written.sql.to_lowercase().contains("replace")
            || self.connection.query_row(&declared, [], |row| row.get(0))?;
        let count = |table: &Table| {
            let sql = format!(
                "SELECT count(*) FROM {secret}.{} WHERE ({}) IS NOT TRUE",
                quoted(&table.name),
                self.views().is_own(table, "")
            );
            self.connection.query_row(&sql, [], |row| row.get(0))
        };
        self.tables
            .iter()
            .filter(|table| can_replace && table.is_scoped() && table.is_named_in(&written.sql))
            .map(count)
            .collect()
    }

    /// What the statement would do to the real tables. It is only compiled.
    fn foresee(&mut self, written: &Written) -> Result<Change> {
        let (seen, changes) = mpsc::channel();
        let watch = move |asked: AuthContext<'_>| {
            let change = match asked.action {
                _ if asked.accessor.is_some() => return Authorization::Allow,
                AuthAction::Insert { table_name } => (table_name, true, None),
                AuthAction::Update { table_name, column_name } => {
                    (table_name, false, Some(column_name))
                }
                AuthAction::Delete { table_name } => (table_name, false, None),
                _ => return Authorization::Allow,
            };
            let sent = seen.send((change.0.to_owned(), change.1, change.2.map(str::to_owned)));
            sent.map_or(Authorization::Deny, |()| Authorization::Allow)
        };
        self.connection.authorizer(Some(watch)).map_err(failed)?;
        // Cascades would be reported as the statement's own.
        self.connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)
            .map_err(failed)?;
        self.prepare(written)?;
        self.connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, true)
            .map_err(failed)?;
        self.connection.authorizer(None::<fn(AuthContext<'_>) -> Authorization>).map_err(failed)?;

        let changes = Vec::from_iter(changes.try_iter());
        let (table, inserts, _) = changes.first().cloned().ok_or_else(gives_no_rows)?;
        let set = BTreeSet::from_iter(
            changes.into_iter().filter(|change| change.0 == table).filter_map(|change| change.2),
        );
        Ok(match inserts {
            true => Change::Insert { table },
            false if set.is_empty() => Change::Delete { table },
            false => Change::Update { table, set },
        })
    }

    fn views(&self) -> Views<'_> {
        Views { secret: &self.secret, caller: &self.caller }
    }

    /// Puts the views in front of the tables, and lets a statement do nothing but use those.
    fn guard(&mut self, change: Option<&Change>) -> rusqlite::Result<()> {
        for table in &self.tables {
            self.connection.execute_batch(&self.views().in_front_of(table, change))?;
        }
        let writes = change.is_some();
        self.connection.pragma_update(None, "query_only", !writes)?;

        let withheld = Vec::from_iter(
            self.tables
                .iter()
                .filter(|table| table.is_withheld)
                .map(|table| table.name.to_lowercase()),
        );
        let (secret, refusal) = (self.secret.clone(), self.refusal.clone());
        self.connection.authorizer(Some(move |asked: AuthContext<'_>| {
            match objection(&asked, writes, &withheld, &secret) {
                Some(error) => {
                    refusal.get_or_init(|| error);
                    Authorization::Deny
                }
                None => Authorization::Allow,
            }
        }))
    }

    fn prepare(&self, Written { sql, values }: &Written) -> Result<Statement<'_>> {
        let mut statement = self.connection.prepare(sql).map_err(|error| self.explain(error))?;
        for (number, value) in (1..).zip(values) {
            statement
                .raw_bind_parameter(format!("${number}").as_str(), cell_of(value))
                .map_err(failed)?;
        }
        Ok(statement)
    }

    fn explain(&self, error: rusqlite::Error) -> Error {
        let error = self.refusal.get().cloned().unwrap_or_else(|| failed(error));
        if error.message.contains("cannot UPSERT a view") { no_upsert() } else { error }
    }
}

/// SQLite asks about the statements of the app's triggers and of its full-text tables too.
fn objection(
    asked: &AuthContext<'_>,
    writes: bool,
    withheld: &[String],
    secret: &str,
) -> Option<Error> {
    let table = match asked.action {
        AuthAction::Select | AuthAction::Recursive | AuthAction::Function { .. } => return None,
        AuthAction::Pragma { pragma_name: "data_version", .. } => return None,
        AuthAction::Read { table_name, .. } => table_name,
        AuthAction::Insert { table_name }
        | AuthAction::Update { table_name, .. }
        | AuthAction::Delete { table_name } => match writes {
            true => table_name,
            false => return Some(only_reads()),
        },
        _ => return Some(refused("it can only use the app's tables")),
    };
    let name = table.to_lowercase();
    let is_the_engines =
        name.starts_with("sqlite_") || name.starts_with("pragma_") || name == "dbstat";
    (is_the_engines || (withheld.contains(&name) && asked.database_name != Some(secret)))
        .then(|| out_of_reach(&format!("the table {table}")))
}

fn cell_of(value: &Value) -> Cell {
    match value {
        Value::Null => Cell::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| number.as_f64().into(), Cell::Integer)
        }
        Value::String(text) => text.clone().into(),
        Value::Array(_) | Value::Object(_) => value.to_string().into(),
    }
}

fn value_of(cell: ValueRef<'_>, is_flag: bool) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) if is_flag => (number != 0).into(),
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => STANDARD.encode(bytes).into(),
    }
}

fn failed(error: rusqlite::Error) -> Error {
    Code::ActionFailed.because(match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other => other.to_string(),
    })
}
