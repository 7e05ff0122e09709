use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::Result;
use dispatchd_workspace::SqlRunner;
use futures::TryStreamExt;
use serde_json::Value;
use sqlx::{
    AssertSqlSafe, Column, Connection, Executor, Row, SqlSafeStr, Sqlite, SqlitePool, Statement,
    TypeInfo, ValueRef, pool::PoolConnection, sqlite::SqliteRow,
};

use super::{Rows, bound, changed, failed, gives_rows};
use crate::Call;

/// How many of SQLite's instructions run between looks at whether the call is still wanted.
pub(super) const INSTRUCTIONS: i32 = 10_000;

pub(super) async fn run(
    pool: &SqlitePool,
    runner: &SqlRunner,
    values: &Value,
    call: &Call,
) -> Result<Value> {
    let mut held = Held { connection: pool.acquire().await.map_err(failed)?, sound: false };
    let connection = &mut held.connection;
    // A timeout or a cancel drops this future, and with it `wanted`, which interrupts the statement.
    let wanted = Arc::new(());
    let watched = Arc::downgrade(&wanted);
    connection
        .lock_handle()
        .await
        .map_err(failed)?
        .set_progress_handler(INSTRUCTIONS, move || watched.strong_count() > 0);

    let mut tx = connection
        .begin_with(if call.action.read_only { "BEGIN" } else { "BEGIN IMMEDIATE" })
        .await
        .map_err(failed)?;
    let mut output = Value::Null;
    for statement in &runner.statements {
        let sql = AssertSqlSafe(statement.sql.as_str()).into_sql_str();
        let prepared = tx.prepare(sql.clone()).await.map_err(failed)?;
        let query = bound(sql, statement, values, call)?;
        output = if gives_rows(prepared.columns().iter().map(Column::name))? {
            let (mut rows, mut stream) = (Rows::new(call), query.fetch(&mut *tx));
            while let Some(row) = stream.try_next().await.map_err(failed)? {
                rows.push(object(&row).map_err(failed)?)?;
            }
            rows.rows.into()
        } else {
            changed(query.execute(&mut *tx).await.map_err(failed)?.rows_affected())
        };
    }
    tx.commit().await.map_err(failed)?;
    connection.lock_handle().await.map_err(failed)?.remove_progress_handler();
    held.sound = true;
    Ok(output)
}

/// A connection that goes back to its pool only after a clean run. SQLite may roll back by itself
/// after an interrupt or a full disk, and sqlx then loses count of its transactions.
struct Held {
    connection: PoolConnection<Sqlite>,
    sound: bool,
}

impl Drop for Held {
    fn drop(&mut self) {
        if !self.sound {
            self.connection.close_on_drop();
        }
    }
}

fn object(row: &SqliteRow) -> sqlx::Result<Value> {
    row.columns()
        .iter()
        .map(|column| Ok((column.name(), cell(row, column.ordinal(), column.type_info().name())?)))
        .collect()
}

fn cell(row: &SqliteRow, index: usize, declared: &str) -> sqlx::Result<Value> {
    let raw = row.try_get_raw(index)?;
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => Value::Null,
        "INTEGER" if declared == "BOOLEAN" => row.try_get_unchecked::<bool, _>(index)?.into(),
        "INTEGER" => row.try_get_unchecked::<i64, _>(index)?.into(),
        "REAL" => row.try_get_unchecked::<f64, _>(index)?.into(),
        "BLOB" => STANDARD.encode(row.try_get_unchecked::<&[u8], _>(index)?).into(),
        _ => row.try_get_unchecked::<&str, _>(index)?.into(),
    })
}
