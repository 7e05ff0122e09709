//! The tables that the tools see, and whose rows are whose.

use dispatchd_domain::Principal;
use serde::Deserialize;
use serde_json::{Value, json};

const OWNER: &str = "owner_email";
const ORG: &str = "org_id";
pub(super) const MIGRATIONS: &str = "_sqlx_migrations";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Table {
    pub(super) name: String,
    pub(super) columns: Vec<Column>,
    /// The text of a view that must be made anew, over the caller's rows.
    pub(super) definition: Option<String>,
    pub(super) is_withheld: bool,
    /// On SQLite.
    pub(super) has_rowid: bool,
    /// On Postgres, as is the rest.
    pub(super) schema: String,
    pub(super) id: u32,
    /// The ids of what a view reads, at any depth.
    pub(super) sources: Vec<u32>,
}

#[derive(Deserialize)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) kind: String,
    pub(super) is_key: bool,
    pub(super) is_required: bool,
    pub(super) is_generated: bool,
    pub(super) default: Option<String>,
}

impl Table {
    /// The columns that say whose a row is, each with the caller's value as an SQL literal.
    pub(super) fn scope(
        &self,
        caller: &Principal,
        literal: fn(&str) -> String,
    ) -> Vec<(&Column, String)> {
        let whose = [(OWNER, &caller.subject), (ORG, &caller.org)];
        whose
            .into_iter()
            .filter_map(|(name, value)| Some((self.column(name)?, literal(value))))
            .collect()
    }

    pub(super) fn is_scoped(&self) -> bool {
        self.column(OWNER).or(self.column(ORG)).is_some()
    }

    /// It errs towards yes.
    pub(super) fn is_named_in(&self, sql: &str) -> bool {
        let (sql, name) = (sql.to_lowercase(), self.name.to_lowercase());
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        let stands_alone = |(at, _)| {
            !sql[..at].ends_with(is_in_word) && !sql[at + name.len()..].starts_with(is_in_word)
        };
        name.contains(['"', '\'', '`']) || sql.match_indices(&name).any(stands_alone)
    }

    fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))
    }
}

pub(super) fn describe(engine: &str, tables: &[Table]) -> Value {
    let column = |Column { name, kind, is_key, is_required, default, .. }: &Column| {
        let default = default.as_ref().map(|default| format!("DEFAULT {default}"));
        let marks = [
            is_key.then_some("PRIMARY KEY"),
            (*is_required && !is_key).then_some("NOT NULL"),
            default.as_deref(),
        ];
        Vec::from_iter([name.as_str(), kind].into_iter().chain(marks.into_iter().flatten()))
            .join(" ")
    };
    let table = |table: &Table| json!({ "name": table.name, "columns": Vec::from_iter(table.columns.iter().map(column)), "onlyOwnRows": table.definition.is_none().then(|| table.is_scoped()) });
    json!({ "engine": engine, "tables": Vec::from_iter(tables.iter().filter(|table| !table.is_withheld).map(table)) })
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn joined(parts: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(parts).join(between)
}
