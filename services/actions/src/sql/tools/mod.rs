//! The SQL tools: statements that a model or a caller has written, on the rows that are theirs.
//!
//! Each table with `owner_email` or `org_id` is shadowed by a temporary view of the caller's rows, and
//! the engine keeps a statement from getting round that. The caller is written into the view, so
//! there is no setting that a statement could change.

mod postgres;
mod sqlite;
mod table;

use dispatchd_domain::{Code, Error, Result, abridge, counted};
use dispatchd_store::AppDatabase;
use dispatchd_workspace::{DatabaseRunner, DatabaseTool, positional};
use serde_json::{Value, json};

use self::table::quoted;
use super::Rows;
use crate::{Call, Means};

const NOT_OWN: &str = "the row would not be the caller's own";

enum Work {
    Describe,
    Read(Written),
    Change { statement: Written, must_change_one: bool },
}

/// One statement, with `$1`, `$2` and so on.
struct Written {
    sql: String,
    values: Vec<Value>,
}

pub(crate) async fn run(means: Means<'_>, runner: &DatabaseRunner, call: &Call) -> Result<Value> {
    let text = |field: &str| call.input[field].as_str().unwrap_or_default();
    let values = call.input["args"].as_array().cloned().unwrap_or_default();
    let work = match runner.tool {
        DatabaseTool::Schema => Work::Describe,
        DatabaseTool::Query => {
            Work::Read(Written::new(text("sql"), values, &["SELECT", "WITH", "VALUES"])?)
        }
        DatabaseTool::Exec => {
            let statement =
                Written::new(text("sql"), values, &["INSERT", "UPDATE", "DELETE", "WITH"])?;
            Work::Change { statement, must_change_one: false }
        }
        DatabaseTool::Patch => {
            let (table, cell) = (quoted(text("table")), quoted(text("column")));
            let (row, old, new) =
                (positional(text("where"), values.len())?, values.len() + 1, values.len() + 2);
            let sql = format!(
                "UPDATE {table} SET {cell} = replace({cell}, ${old}, ${new})
                 WHERE ({row}) AND length({cell}) - length(replace({cell}, ${old}, '')) = length(${old})"
            );
            let values =
                values.into_iter().chain(["old", "new"].map(|field| text(field).into())).collect();
            Work::Change {
                statement: Written::new(&sql, values, &["UPDATE"])?,
                must_change_one: true,
            }
        }
    };
    match means.database(&call.app).await? {
        AppDatabase::Sqlite { writer, .. } => {
            sqlite::run(writer.connect_options().get_filename(), work, runner, call).await
        }
        AppDatabase::Postgres(pool) => postgres::run(&pool, work, runner, call).await,
    }
}

impl Written {
    /// The first word is looked at only so that a refusal is easy to understand.
    fn new(sql: &str, values: Vec<Value>, kinds: &[&str]) -> Result<Self> {
        let sql = positional(sql, values.len())?;
        let first = sql
            .split(|c: char| !c.is_alphabetic())
            .find(|word| !word.is_empty())
            .unwrap_or_default();
        if !kinds.iter().any(|kind| kind.eq_ignore_ascii_case(first)) {
            return Err(refused(format!(
                "it runs only {}, and not {:?}",
                kinds.join(", "),
                abridge(first, 40)
            )));
        }
        if sql.contains('\0')
            || values.iter().filter_map(Value::as_str).any(|text| text.contains('\0'))
        {
            return Err(refused("SQL text cannot hold a NUL character"));
        }
        Ok(Self { sql, values })
    }
}

/// The first rows of a result.
struct Found {
    rows: Rows,
    max_rows: usize,
    has_more: bool,
}

impl Found {
    fn new(runner: &DatabaseRunner, call: &Call) -> Self {
        Self { rows: Rows::new(call), max_rows: runner.max_rows, has_more: false }
    }

    /// Gives whether more are wanted.
    fn push(&mut self, row: Value) -> Result<bool> {
        self.has_more = self.rows.rows.len() == self.max_rows;
        if !self.has_more {
            self.rows.push(row)?;
        }
        Ok(!self.has_more)
    }

    fn into_value(self) -> Value {
        let mut result = json!({ "rows": self.rows.rows });
        if self.has_more {
            result["cut"] = format!(
                "Only the first {} are given (database.maxRows).",
                counted(self.max_rows, "row")
            )
            .into();
        }
        result
    }
}

/// What a change gives, if it may be committed.
fn changed(rows: u64, must_change_one: bool) -> Result<Value> {
    match rows {
        0 if must_change_one => {
            Err(refused("no row that meets `where` has `old` in that column exactly once"))
        }
        2.. if must_change_one => {
            Err(refused(format!("{rows} rows meet `where` and have `old`, so none was changed")))
        }
        _ => Ok(super::changed(rows)),
    }
}

fn refused(cause: impl Into<String>) -> Error {
    Code::InvalidInput.because(cause)
}

fn only_reads() -> Error {
    refused("it only reads, and this statement would write")
}

fn gives_no_rows() -> Error {
    refused("it gives no rows. Leave out RETURNING, and read with db-query")
}

fn no_upsert() -> Error {
    refused(
        "the row in its way may be another's, so a table with owner_email or org_id takes no ON CONFLICT or REPLACE. \
         UPDATE first, and INSERT if that changes nothing",
    )
}

fn out_of_reach(what: &str) -> Error {
    refused(format!(
        "{what} is out of reach. Use those that db-schema lists, and name them without a schema"
    ))
}
