//! An app's tables, as SQLite lists them.

use rusqlite::{Connection, Row};

use crate::sql::tools::table::{Column, MIGRATIONS, Table};

pub(super) fn tables(connection: &Connection, secret: &str) -> rusqlite::Result<Vec<Table>> {
    let mut columns = connection.prepare(&format!(
        r#"SELECT name, type, pk > 0, "notnull", hidden > 1, dflt_value FROM pragma_table_xinfo($1, '{secret}') WHERE hidden <> 1"#
    ))?;
    let mut listed = connection.prepare(&format!(
        "SELECT t.name, t.type, t.wr, s.sql FROM pragma_table_list t \
         JOIN {secret}.sqlite_schema s ON s.name = t.name AND s.type IN ('table', 'view') \
         WHERE t.schema = '{secret}' AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name"
    ))?;
    let read = |row: &Row<'_>| {
        let (name, kind, is_without_rowid, sql): (String, String, bool, String) = row.try_into()?;
        let table = Table {
            columns: columns.query_map([&name], column)?.collect::<Result<_, _>>()?,
            is_withheld: kind == "shadow" || name == MIGRATIONS,
            has_rowid: !is_without_rowid,
            definition: (kind == "view").then(|| sql.clone()),
            name,
            ..Table::default()
        };
        Ok((table, (kind == "virtual").then(|| sql.to_lowercase())))
    };
    let (mut tables, modules): (Vec<_>, Vec<_>) =
        listed.query_map([], read)?.collect::<Result<_, _>>()?;

    // A full-text index reads the table that its `content` names, and no view can come between.
    for (place, module) in modules.iter().enumerate() {
        let Some((_, content)) = module.as_ref().and_then(|sql| sql.split_once("content")) else {
            continue;
        };
        let is_private = |source: &Table| source.is_scoped() || source.definition.is_some();
        let leaks = tables.iter().any(|source| is_private(source) && source.is_named_in(content));
        tables[place].is_withheld |= leaks;
    }
    Ok(tables)
}

fn column(row: &Row<'_>) -> rusqlite::Result<Column> {
    let (name, kind, is_key, is_required, is_generated, default) = row.try_into()?;
    Ok(Column { name, kind, is_key, is_required, is_generated, default })
}
