//! On Postgres, a statement becomes the body of a temporary function. The catalog then holds it as
//! Postgres has parsed it, with each table and function by number, and what is checked is what runs.

use std::collections::HashSet;

use dispatchd_domain::{Error, Result};
use dispatchd_workspace::{DatabaseRunner, Template};
use futures::TryStreamExt;
use serde_json::Value;
use sqlx::{
    AssertSqlSafe, Column, Connection, Executor, PgConnection, PgPool, SqlSafeStr, Statement,
};

use super::{
    Found, NOT_OWN, Work, Written, changed, gives_no_rows, no_upsert, only_reads, out_of_reach,
    refused,
    table::{MIGRATIONS, Table, describe, joined, quoted},
};
use crate::{
    Call,
    sql::{failed, gives_rows},
};

/// In the order of the search path.
const TABLES: &str = "
    SELECT CAST(json_build_object('id', CAST(c.oid AS BIGINT), 'schema', nspname, 'name', relname,
        'definition', CASE relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END,
        'sources', ARRAY(
            WITH RECURSIVE source (id) AS (
                SELECT c.oid UNION SELECT refobjid FROM source JOIN pg_rewrite r ON ev_class = id AND ev_type = '1'
                JOIN pg_depend ON classid = CAST('pg_rewrite' AS regclass) AND objid = r.oid AND refclassid = CAST('pg_class' AS regclass))
            SELECT CAST(id AS BIGINT) FROM source WHERE id <> c.oid),
        
        'columns', ARRAY(
            SELECT json_build_object('name', attname, 'kind', format_type(atttypid, atttypmod), 'is_required', attnotnull,
                'is_generated', attgenerated <> '',
                'is_key', EXISTS (SELECT 1 FROM pg_index WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey)),
                'default', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = c.oid AND adnum = attnum))
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)) AS TEXT)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname = ANY (current_schemas(FALSE)) AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY array_position(current_schemas(FALSE), nspname), relname";

/// What the function's body names and may not: a table that is neither in `$1` nor one of our views, or a
/// function that could act, run SQL of its own or look at the server.
const TRESPASSES: &str = r"
    WITH body AS (SELECT CAST(prosqlbody AS TEXT) AS tree FROM pg_proc
                  WHERE pronamespace = pg_my_temp_schema() AND proname = 'dispatchd_statement'),
         named AS (SELECT found[1] AS kind, CAST(found[2] AS OID) AS id
                   FROM body, regexp_matches(tree, ':(relid|funcid) (\d+)', 'g') AS found)
    SELECT format('the table %s', CAST(id AS regclass)) FROM named JOIN pg_class c ON kind = 'relid' AND c.oid = id
    WHERE relnamespace <> pg_my_temp_schema() AND CAST(id AS BIGINT) <> ALL ($1)
    UNION ALL
    SELECT format('the function %s', proname) FROM named JOIN pg_proc p ON kind = 'funcid' AND p.oid = id
    WHERE provolatile <> 'i' AND NOT (pronamespace = CAST('pg_catalog' AS regnamespace) AND (
        proname IN ('clock_timestamp', 'gen_random_uuid', 'pg_typeof', 'random')
        OR (provolatile = 's' AND proname !~ '^pg_|_to_xml|^current_setting$')))
    UNION ALL
    SELECT 'ON CONFLICT' FROM body WHERE $2 AND tree LIKE '%{ONCONFLICTEXPR%'";

pub(super) async fn run(
    pool: &PgPool,
    work: Work,
    runner: &DatabaseRunner,
    call: &Call,
) -> Result<Value> {
    let mut connection = pool.acquire().await.map_err(failed)?;
    // What one of them has learnt of a statement's columns may not hold for this call's views.
    connection.clear_cached_statements().await.map_err(failed)?;
    let begin = format!("BEGIN; SET LOCAL statement_timeout = {}", call.action.timeout.as_millis());
    let mut tx = connection.begin_with(AssertSqlSafe(begin)).await.map_err(failed)?;
    if !runner.schemas.is_empty() {
        execute(
            &mut tx,
            format!(
                "SET LOCAL search_path = {}",
                joined(runner.schemas.iter().map(|name| quoted(name)), ", ")
            ),
        )
        .await?;
    }
    let tables = tables(&mut tx).await?;

    match work {
        Work::Describe => Ok(describe("Postgres", &tables)),
        Work::Read(statement) => {
            let calling = define(&mut tx, &statement, &tables, call, false).await?;
            execute(&mut tx, "SET TRANSACTION READ ONLY".to_owned()).await?;
            let mut found = Found::new(runner, call);
            let mut rows =
                bound(format!("SELECT {calling} LIMIT {}", runner.max_rows + 1), &statement)
                    .fetch(&mut *tx);
            while let Some(row) = rows.try_next().await.map_err(failed_to_read)? {
                found.push(json(&row)?)?;
            }
            Ok(found.into_value())
        }
        Work::Change { statement, must_change_one } => {
            let calling = define(&mut tx, &statement, &tables, call, true).await?;
            let count = bound(format!("SELECT {calling}"), &statement)
                .fetch_one(&mut *tx)
                .await
                .map_err(failed_to_write)?;
            let result = changed(json(&count)?, must_change_one)?;
            execute(&mut tx, "DISCARD TEMP".to_owned()).await?;
            tx.commit().await.map_err(|error| call.in_doubt(failed(error))).map(|()| result)
        }
    }
}

async fn tables(connection: &mut PgConnection) -> Result<Vec<Table>> {
    let rows: Vec<String> =
        sqlx::query_scalar(TABLES).fetch_all(connection).await.map_err(failed)?;
    let mut tables = rows.iter().map(|row| json(row)).collect::<Result<Vec<Table>>>()?;
    // A name stands for the first table that has it, so no view of ours can come before a later one.
    let mut names = HashSet::new();
    for table in &mut tables {
        let is_first = names.insert(table.name.clone());
        table.is_withheld = table.name == MIGRATIONS || !is_first;
    }
    let ids = |tables: &[Table], which: fn(&Table) -> bool| -> HashSet<u32> {
        tables.iter().filter(|table| which(table)).map(|table| table.id).collect()
    };
    let reads = |table: &Table, ids: &HashSet<u32>| table.sources.iter().any(|id| ids.contains(id));
    let scoped = ids(&tables, Table::is_scoped);
    for table in &mut tables {
        match reads(table, &scoped) {
            // A materialized view holds everyone's rows.
            true => table.is_withheld |= table.definition.is_none(),
            false => table.definition = None,
        }
    }
    let hidden = ids(&tables, |table| table.is_withheld);
    tables.iter_mut().for_each(|table| table.is_withheld |= reads(table, &hidden));
    Ok(tables)
}

/// The tables and views that a statement may name and that need a view of ours, each after its sources.
fn to_shadow<'a>(tables: &'a [Table], sql: &str) -> Vec<&'a Table> {
    let named = tables.iter().filter(|table| table.is_named_in(sql));
    let needed: HashSet<_> =
        named.flat_map(|table| table.sources.iter().chain([&table.id])).collect();
    let is_shadowed =
        |table: &&Table| needed.contains(&table.id) && !table.is_withheld && !is_open(table);
    let mut shadowed = Vec::from_iter(tables.iter().filter(is_shadowed));
    shadowed.sort_by_key(|table| table.sources.len());
    shadowed
}

fn is_open(table: &Table) -> bool {
    !table.is_scoped() && table.definition.is_none() && !table.is_withheld
}

/// Makes the views and the function, checks that, and gives the SQL that calls it.
async fn define(
    connection: &mut PgConnection,
    statement: &Written,
    tables: &[Table],
    call: &Call,
    writes: bool,
) -> Result<String> {
    let sql = &statement.sql;
    let views =
        joined(to_shadow(tables, sql).into_iter().map(|table| view(table, call, writes)), ";");
    execute(connection, views.clone()).await?;

    // It has been parsed alone, so it cannot close the brackets around it.
    let prepared =
        connection.prepare(AssertSqlSafe(sql.as_str()).into_sql_str()).await.map_err(failed)?;
    let body = match (writes, gives_rows(prepared.columns().iter().map(Column::name))?) {
        (false, true) => format!(
            "WITH dispatchd_row AS ({sql}\n) SELECT CAST(to_json(dispatchd_row) AS TEXT) FROM dispatchd_row"
        ),
        (true, false) => format!(
            "WITH dispatchd_row AS ({sql}\nRETURNING 1) SELECT CAST(count(*) AS TEXT) FROM dispatchd_row"
        ),
        (false, false) => return Err(only_reads()),
        (true, true) => return Err(gives_no_rows()),
    };
    let inferred = prepared.parameters().and_then(|types| types.left()).unwrap_or_default();
    let inferred =
        Vec::from_iter(inferred.iter().filter_map(|kind| Some(i64::from(kind.oid()?.0))));
    let types: Vec<String> =
        sqlx::query_scalar("SELECT format_type(CAST(id AS OID), -1) FROM unnest($1) AS id")
            .bind(inferred)
            .fetch_all(&mut *connection)
            .await
            .map_err(failed)?;

    let function = format!(
        "CREATE FUNCTION pg_temp.dispatchd_statement({}) RETURNS SETOF TEXT BEGIN ATOMIC {body}; END",
        types.join(", ")
    );
    let made =
        sqlx::query(AssertSqlSafe(function)).persistent(false).execute(&mut *connection).await;
    made.map_err(if writes { failed } else { failed_to_read })?;

    let open = Vec::from_iter(
        tables.iter().filter(|table| is_open(table)).map(|table| i64::from(table.id)),
    );
    let trespass = sqlx::query_scalar::<_, String>(TRESPASSES).bind(open).bind(!views.is_empty());
    match trespass.fetch_optional(&mut *connection).await.map_err(failed)?.as_deref() {
        Some("ON CONFLICT") => return Err(no_upsert()),
        Some(function) if function.starts_with("the function") => {
            return Err(refused(format!("{function} cannot be used here")));
        }
        Some(table) => return Err(out_of_reach(table)),
        None => {}
    }

    // The app's own triggers must find the tables, and not our views of them.
    let views_last =
        "SELECT set_config('search_path', current_setting('search_path') || ', pg_temp', TRUE)";
    execute(connection, views_last.to_owned()).await?;
    let arguments = (1..).zip(&types).map(|(n, kind)| format!("CAST(${n} AS {kind})"));
    Ok(format!("pg_temp.dispatchd_statement({})", joined(arguments, ", ")))
}

/// The barrier keeps a statement's own conditions, and so its errors, away from other people's rows.
fn view(table: &Table, call: &Call, writes: bool) -> String {
    let (name, scope) = (quoted(&table.name), table.scope(&call.principal, literal));
    if let Some(definition) = &table.definition {
        return format!("CREATE TEMP VIEW {name} AS {definition}");
    }
    let own = joined(
        scope
            .iter()
            .map(|(column, value)| format!("CAST({} AS TEXT) = {value}", quoted(&column.name))),
        " AND ",
    );
    let view = format!(
        "CREATE TEMP VIEW {name} WITH (security_barrier) AS SELECT * FROM {}.{name} WHERE {own}",
        quoted(&table.schema)
    );
    if !writes {
        return view;
    }
    let defaults = scope.iter().map(|(column, value)| {
        format!(
            "ALTER VIEW pg_temp.{name} ALTER {} SET DEFAULT CAST(CAST({value} AS TEXT) AS {})",
            quoted(&column.name),
            column.kind
        )
    });
    format!("{view} WITH CHECK OPTION; {}", joined(defaults, ";"))
}

/// It means the same whatever `standard_conforming_strings` says.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// Each value goes as text, which Postgres reads as the type that its place has.
fn bound(
    sql: String,
    statement: &Written,
) -> sqlx::query::QueryScalar<'static, sqlx::Postgres, String, sqlx::postgres::PgArguments> {
    let text = |value: &Value| (!value.is_null()).then(|| Template::text_of(value).into_owned());
    statement
        .values
        .iter()
        .map(text)
        .fold(sqlx::query_scalar(AssertSqlSafe(sql)).persistent(false), |query, value| {
            query.bind(value)
        })
}

async fn execute(connection: &mut PgConnection, sql: String) -> Result<()> {
    connection.execute(sqlx::raw_sql(AssertSqlSafe(sql))).await.map(drop).map_err(failed)
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| failed(sqlx::Error::decode(error)))
}

fn failed_to_read(error: sqlx::Error) -> Error {
    const READ_ONLY: &str = "25006";
    let is_write = |error: &dyn sqlx::error::DatabaseError| {
        error.code().as_deref() == Some(READ_ONLY) || error.message().contains("data-modifying")
    };
    if error.as_database_error().is_some_and(is_write) { only_reads() } else { failed(error) }
}

fn failed_to_write(error: sqlx::Error) -> Error {
    const CHECK_OPTION: &str = "44000";
    let code = error.as_database_error().and_then(|error| error.code());
    if code.as_deref() == Some(CHECK_OPTION) { refused(NOT_OWN) } else { failed(error) }
}
