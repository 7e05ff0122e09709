//! Statements over any number of rows, which are bound as one JSON array.
//!
//! So a batch of any size is one prepared statement and one round trip, on both engines.

use std::sync::OnceLock;

use serde::{Serialize, Serializer, ser::Error};

use crate::json::unencodable;

/// Past this, rows are sent before more are added. Postgres takes no more than 256 MiB of JSON.
pub(crate) const BYTES_AT_ONCE: usize = 1 << 20;

/// Each is a `static`, and is known by its address.
pub(crate) struct Bulk {
    given: &'static str,
    pub(crate) sql: &'static str,
    /// For SQLite, and for Postgres.
    texts: [OnceLock<String>; 2],
}

impl Bulk {
    /// `given` has the columns of a row, in order: each a name, with its type unless that is `TEXT`.
    /// `sql` reads the rows as the table `given`.
    pub(crate) const fn new(given: &'static str, sql: &'static str) -> Self {
        Self { given, sql, texts: [OnceLock::new(), OnceLock::new()] }
    }

    /// The statement, with its rows in the value `$1`.
    pub(crate) fn text(&self, postgres: bool) -> &str {
        self.texts[usize::from(postgres)].get_or_init(|| {
            let columns = self.given.split(',').map(str::trim).enumerate().map(|(n, column)| {
                let (name, kind) = column.split_once(' ').unwrap_or((column, "TEXT"));
                format!("CAST(value ->> {n} AS {kind}) AS {name}")
            });
            let rows = match postgres {
                // The condition always holds, and has the planner expect one row. It would otherwise
                // scan a table that is still small, and keep that plan as the table grew.
                true => {
                    "jsonb_array_elements(CAST($1 AS JSONB)) WHERE jsonb_typeof(value) = 'array'"
                }
                false => "jsonb_each($1)",
            };
            format!(
                "WITH given AS (SELECT {} FROM {rows}) {}",
                Vec::from_iter(columns).join(", "),
                self.sql
            )
        })
    }
}

/// The rows for a [`Bulk`]. Each is a tuple.
#[derive(Default)]
pub(crate) struct Rows(Vec<u8>);

impl Rows {
    pub(crate) fn of(rows: impl IntoIterator<Item = impl Serialize>) -> sqlx::Result<Self> {
        let mut all = Self::default();
        rows.into_iter().try_for_each(|row| all.push(&row)).map(|()| all)
    }

    pub(crate) fn push(&mut self, row: &impl Serialize) -> sqlx::Result<()> {
        self.0.push(if self.0.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.0, row).map_err(unencodable)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn into_json(mut self) -> sqlx::Result<String> {
        self.0.extend(if self.0.is_empty() { b"[]".as_slice() } else { b"]" });
        String::from_utf8(self.0).map_err(unencodable)
    }
}

/// A column that holds JSON. It travels as a string, since Postgres would reorder its keys and
/// refuse an escaped NUL.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(&self.0).map_err(S::Error::custom)?)
    }
}
