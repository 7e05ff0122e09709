use dispatchd_domain::Result;
use dispatchd_workspace::{Kind, Source, SqlRunner};
use futures::TryStreamExt;
use serde_json::Value;
use sqlx::{
    AssertSqlSafe, Column, Executor, PgPool, Postgres, Row, SqlSafeStr, Statement, Type,
    postgres::PgTypeInfo,
};

use super::{Rows, bound, changed, failed, gives_rows};
use crate::Call;

pub(super) async fn run(
    pool: &PgPool,
    runner: &SqlRunner,
    values: &Value,
    call: &Call,
) -> Result<Value> {
    let access = if call.action.read_only { "READ ONLY" } else { "READ WRITE" };
    let begin = format!(
        "BEGIN {access}; SET LOCAL statement_timeout = {}",
        call.action.timeout.as_millis()
    );
    let mut tx = pool.begin_with(AssertSqlSafe(begin)).await.map_err(failed)?;
    let mut output = Value::Null;
    for statement in &runner.statements {
        let sql = AssertSqlSafe(statement.sql.as_str()).into_sql_str();
        let types: Vec<_> = statement.parameters.iter().map(type_of).collect();
        let prepared = tx.prepare_with(sql.clone(), &types).await.map_err(failed)?;
        output = if gives_rows(prepared.columns().iter().map(Column::name))? {
            // Postgres turns any type into JSON, where a client knows only some.
            let as_json = format!(
                "WITH dispatchd_row AS ({}) SELECT CAST(to_json(dispatchd_row) AS TEXT) FROM dispatchd_row",
                statement.sql
            );
            let (mut rows, mut stream) = (
                Rows::new(call),
                bound(AssertSqlSafe(as_json), statement, values, call)?.fetch(&mut *tx),
            );
            while let Some(row) = stream.try_next().await.map_err(failed)? {
                let json = serde_json::from_str(row.try_get(0).map_err(failed)?);
                rows.push(json.map_err(|error| failed(sqlx::Error::decode(error)))?)?;
            }
            rows.rows.into()
        } else {
            changed(
                bound(sql, statement, values, call)?
                    .execute(&mut *tx)
                    .await
                    .map_err(failed)?
                    .rows_affected(),
            )
        };
    }
    tx.commit().await.map_err(|error| call.in_doubt(failed(error)))?;
    Ok(output)
}

fn type_of(source: &Source) -> PgTypeInfo {
    match source {
        Source::Field(_, Kind::Integer) => <i64 as Type<Postgres>>::type_info(),
        Source::Field(_, Kind::Number) => <f64 as Type<Postgres>>::type_info(),
        Source::Field(_, Kind::Boolean) => <bool as Type<Postgres>>::type_info(),
        Source::Field(_, Kind::Text | Kind::Json) | Source::UserEmail | Source::OrgId => {
            <String as Type<Postgres>>::type_info()
        }
    }
}
