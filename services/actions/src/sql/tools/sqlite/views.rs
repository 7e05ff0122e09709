//! The temporary views that stand in front of an app's tables, and the triggers that write through them.

use std::collections::BTreeSet;

use dispatchd_domain::Principal;

use crate::sql::tools::{
    NOT_OWN,
    table::{Column, Table, joined, quoted},
};

/// What a statement itself writes.
pub(super) enum Change {
    Insert { table: String },
    Update { table: String, set: BTreeSet<String> },
    Delete { table: String },
}

pub(super) struct Views<'a> {
    /// What the app's file is attached as.
    pub(super) secret: &'a str,
    pub(super) caller: &'a Principal,
}

impl Views<'_> {
    /// Nothing, for a table that is open to all.
    pub(super) fn in_front_of(&self, table: &Table, change: Option<&Change>) -> String {
        let (secret, name) = (self.secret, quoted(&table.name));
        if table.is_withheld {
            // With its columns, so that a statement gets as far as being refused.
            let columns =
                table.columns.iter().map(|column| format!("NULL AS {}", quoted(&column.name)));
            return format!(
                "CREATE TEMP VIEW {name} AS SELECT {} WHERE FALSE",
                joined(columns, ", ")
            );
        }
        if let Some(definition) = &table.definition {
            // SQLite stores each with just these first words. As a temporary one, it finds our views.
            return definition.replacen("CREATE VIEW", "CREATE TEMP VIEW", 1);
        }
        if !table.is_scoped() {
            return String::new();
        }
        let change = change.filter(|change| change.table() == table.name);
        let finds_rows = change.is_some_and(|change| !matches!(change, Change::Insert { .. }));
        let rowid = if finds_rows && table.has_rowid { ", _rowid_ AS _rowid_" } else { "" };
        // The OFFSET keeps a statement's own conditions, and so its errors, away from other people's rows.
        format!(
            "CREATE TEMP VIEW {name} AS SELECT *{rowid} FROM {secret}.{name} WHERE {} LIMIT -1 OFFSET 0; {}",
            self.is_own(table, ""),
            change.map(|change| self.trigger(table, change)).unwrap_or_default()
        )
    }

    pub(super) fn is_own(&self, table: &Table, row: &str) -> String {
        let scope = table.scope(self.caller, literal).into_iter();
        joined(
            scope.map(|(column, value)| format!("{row}{} = {value}", quoted(&column.name))),
            " AND ",
        )
    }

    fn trigger(&self, table: &Table, change: &Change) -> String {
        let (secret, name, is_own) = (self.secret, quoted(&table.name), self.is_own(table, "NEW."));
        let abort = format!("SELECT RAISE(ABORT, {}) WHERE", literal(NOT_OWN));
        let keys =
            table.columns.iter().filter(|column| column.is_key).map(|column| quoted(&column.name));
        let keys = if table.has_rowid { vec!["_rowid_".to_owned()] } else { keys.collect() };
        let row = joined(
            keys.iter().map(|key| format!("{key} = OLD.{key}")).chain([self.is_own(table, "")]),
            " AND ",
        );

        let (event, body) = match change {
            Change::Insert { .. } => {
                let stored = || table.columns.iter().filter(|column| !column.is_generated);
                let names = joined(stored().map(|column| quoted(&column.name)), ", ");
                let values = joined(stored().map(|column| self.inserted(table, column)), ", ");
                (
                    "INSERT",
                    format!(
                        "{abort} ({is_own}) IS FALSE; INSERT INTO {secret}.{name} ({names}) VALUES ({values})"
                    ),
                )
            }
            // Only those columns, so that no trigger on another fires.
            Change::Update { set, .. } => {
                let set =
                    joined(set.iter().map(|column| format!("{0} = NEW.{0}", quoted(column))), ", ");
                (
                    "UPDATE",
                    format!(
                        "{abort} ({is_own}) IS NOT TRUE; UPDATE {secret}.{name} SET {set} WHERE {row}"
                    ),
                )
            }
            Change::Delete { .. } => ("DELETE", format!("DELETE FROM {secret}.{name} WHERE {row}")),
        };
        format!(
            "CREATE TEMP TRIGGER {secret}_write INSTEAD OF {event} ON temp.{name} \
             BEGIN {body}; UPDATE {secret} SET changed = changed + changes(); END"
        )
    }

    /// A view has no defaults, so NULL stands for the table's.
    fn inserted(&self, table: &Table, column: &Column) -> String {
        let own = table
            .scope(self.caller, literal)
            .into_iter()
            .find(|(scoped, _)| scoped.name == column.name);
        let default =
            own.map(|(_, value)| value).or_else(|| column.default.as_deref().map(expression));
        format!(
            "coalesce(NEW.{}, ({}))",
            quoted(&column.name),
            default.as_deref().unwrap_or("NULL")
        )
    }
}

impl Change {
    fn table(&self) -> &str {
        let (Self::Insert { table } | Self::Update { table, .. } | Self::Delete { table }) = self;
        table
    }
}

/// In a default, a name stands for its own text.
fn expression(default: &str) -> String {
    const VALUES: [&str; 6] =
        ["NULL", "TRUE", "FALSE", "CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP"];
    let is_name = default.starts_with(char::is_alphabetic)
        && default.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !VALUES.iter().any(|value| value.eq_ignore_ascii_case(default));
    match default.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(name) => literal(&name.replace("\"\"", "\"")),
        None if is_name => literal(default),
        None => default.to_owned(),
    }
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
