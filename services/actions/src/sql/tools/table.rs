//! The tables that the tools see, and whose rows are whose.

use dispatchd_domain::Principal;
use serde::Deserialize;
use serde_json::{Value, json};

const OWNER: &str = "owner_email";
const ORG: &str = "org_id";
const MIGRATIONS: &str = "_sqlx_migrations";

#[derive(Deserialize)]
pub(super) struct Table {
    /// Postgres's number for it.
    #[serde(default)]
    pub(super) id: u32,
    pub(super) schema: String,
    pub(super) name: String,
    pub(super) columns: Vec<Column>,
    /// The text of a view, or of anything else that is made from other tables.
    pub(super) definition: Option<String>,
    #[serde(default)]
    pub(super) is_withheld: bool,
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

    /// Whether it shows rows of `source` that it has no way to scope.
    fn would_leak(&self, source: &Self) -> bool {
        let drops = |column| source.column(column).is_some() && self.column(column).is_none();
        (source.is_withheld || drops(OWNER) || drops(ORG))
            && self.definition.as_ref().is_some_and(|definition| source.is_named_in(definition))
    }
}

/// Marks our own bookkeeping, and each view that would show other people's rows.
pub(super) fn withhold(tables: &mut [Table]) {
    tables.iter_mut().for_each(|table| table.is_withheld |= table.name == MIGRATIONS);
    let leaks = |view: &Table, all: &[Table]| {
        !view.is_withheld && all.iter().any(|source| view.would_leak(source))
    };
    while let Some(place) = tables.iter().position(|view| leaks(view, tables)) {
        tables[place].is_withheld = true;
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
    let table = |table: &Table| json!({ "name": table.name, "columns": Vec::from_iter(table.columns.iter().map(column)), "onlyOwnRows": table.is_scoped() });
    json!({ "engine": engine, "tables": Vec::from_iter(tables.iter().filter(|table| !table.is_withheld).map(table)) })
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn joined(parts: impl IntoIterator<Item = String>, between: &str) -> String {
    Vec::from_iter(parts).join(between)
}
