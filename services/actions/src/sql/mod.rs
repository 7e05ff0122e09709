//! The `sql` runner. The engine itself enforces `readOnly` and the time limit.

mod postgres;
mod sqlite;
pub(crate) mod tools;

use std::collections::HashSet;

use dispatchd_domain::{Code, Error, Result};
use dispatchd_store::AppDatabase;
use dispatchd_workspace::{Kind, Source, SqlRunner, Statement, Template};
use serde_json::{Value, json};
use sqlx::{Database, Encode, SqlSafeStr, Type, query::Query};

use crate::Call;

/// `values` has those of the statements' fields.
pub(crate) async fn run(
    database: &AppDatabase,
    runner: &SqlRunner,
    values: &Value,
    call: &Call,
) -> Result<Value> {
    match database {
        AppDatabase::Sqlite { readers, writer } => {
            sqlite::run(if call.action.read_only { readers } else { writer }, runner, values, call)
                .await
        }
        AppDatabase::Postgres(pool) => postgres::run(pool, runner, values, call).await,
    }
}

/// `sql` with the statement's parameters bound. Each has its field's type, even when it is absent.
fn bound<DB>(
    sql: impl SqlSafeStr,
    statement: &Statement,
    values: &Value,
    call: &Call,
) -> Result<Query<'static, DB, DB::Arguments>>
where
    DB: Database,
    Option<String>: Encode<'static, DB> + Type<DB>,
    Option<i64>: Encode<'static, DB> + Type<DB>,
    Option<f64>: Encode<'static, DB> + Type<DB>,
    Option<bool>: Encode<'static, DB> + Type<DB>,
{
    statement.parameters.iter().try_fold(sqlx::query(sql), |query, source| {
        let (name, kind) = match source {
            Source::UserEmail => return Ok(query.bind(Some(call.principal.subject.clone()))),
            Source::OrgId => return Ok(query.bind(Some(call.principal.org.clone()))),
            Source::Field(name, kind) => (name, kind),
        };
        let value = values.get(name).filter(|value| !value.is_null());
        let unfit = |cause: &str| Code::InvalidInput.because(format!("`{name}` {cause}"));
        Ok(match kind {
            Kind::Integer => query.bind(
                value
                    .map(|value| whole(value).ok_or_else(|| unfit("is not a 64-bit integer")))
                    .transpose()?,
            ),
            Kind::Number => query.bind(value.and_then(Value::as_f64)),
            Kind::Boolean => query.bind(value.and_then(Value::as_bool)),
            Kind::Text | Kind::Json => match value.map(Template::text_of) {
                Some(text) if text.contains('\0') => {
                    return Err(unfit("holds a NUL character, which SQL text cannot"));
                }
                text => query.bind(text.map(String::from)),
            },
        })
    })
}

/// JSON Schema counts `5.0` as an integer.
fn whole(value: &Value) -> Option<i64> {
    const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    value.as_i64().or_else(|| {
        value
            .as_f64()
            .filter(|number| number.fract() == 0.0 && number.abs() < EXACT)
            .map(|number| number as i64)
    })
}

/// Whether a statement with these columns gives rows. A row is an object, so a repeated name would lose a value.
fn gives_rows<'a>(mut columns: impl Iterator<Item = &'a str>) -> Result<bool> {
    let mut names = HashSet::new();
    match columns.find(|name| !names.insert(*name)) {
        Some(name) => {
            Err(Code::ActionFailed
                .because(format!("two columns are named {name}. Rename one with AS")))
        }
        None => Ok(!names.is_empty()),
    }
}

/// What a statement with no columns gives.
fn changed(rows: u64) -> Value {
    json!({ "changed": rows })
}

/// Collects rows, and stops as soon as they pass the limit on a reply's size.
struct Rows {
    rows: Vec<Value>,
    bytes: usize,
    limit: usize,
}

impl Rows {
    fn new(call: &Call) -> Self {
        Self { rows: Vec::new(), bytes: 0, limit: call.max_reply_bytes }
    }

    fn push(&mut self, row: Value) -> Result<()> {
        self.bytes += row.to_string().len();
        if self.bytes > self.limit {
            let cause = format!(
                "its rows are larger than {} bytes (limits.requestBytes). Add a LIMIT",
                self.limit
            );
            return Err(Code::ActionFailed.because(cause));
        }
        self.rows.push(row);
        Ok(())
    }
}

fn failed(error: sqlx::Error) -> Error {
    Code::ActionFailed.because(
        error
            .as_database_error()
            .map_or_else(|| error.to_string(), |error| error.message().to_owned()),
    )
}
