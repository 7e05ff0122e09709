//! Statements that carry their values, and the three ways in which the control plane runs them: a
//! lookup, a page of a list, and an audited change.

use dispatchd_domain::{Audit, Code, Page, Paging, Period, Result, Timestamp};
use sqlx::{
    Any, AssertSqlSafe, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use crate::{Store, engine, tx::Tx, writer::Write};

/// The most that one write deletes, so that others never wait long behind it.
pub(crate) const FORGET_AT_ONCE: u64 = 1000;

/// Only this crate's own text goes into the statement. All else is bound.
#[derive(Clone)]
pub(crate) struct Sql {
    text: String,
    values: Vec<Value>,
    /// Whether Postgres may keep one plan for any values.
    reuse_plan: bool,
}

#[derive(Clone)]
pub(crate) enum Value {
    Text(Option<String>),
    Number(Option<i64>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Some(text).into()
    }
}

impl From<Option<&str>> for Value {
    fn from(text: Option<&str>) -> Self {
        Self::Text(text.map(str::to_owned))
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(Some(number))
    }
}

impl From<Option<i64>> for Value {
    fn from(number: Option<i64>) -> Self {
        Self::Number(number)
    }
}

/// The columns that a list is sorted and paged by. They are text, and unique together.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    Rising(&'static [&'static str]),
    Falling(&'static [&'static str]),
}

impl Sql {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), values: Vec::new(), reuse_plan: true }
    }

    /// Gives the next `$n` its value.
    pub(crate) fn bind(mut self, value: impl Into<Value>) -> Self {
        self.values.push(value.into());
        self
    }

    pub(crate) fn then(mut self, text: &str) -> Self {
        self.text = format!("{} {text}", self.text);
        self
    }

    /// Adds a comparison, if there is a value to compare with. A filter that is off leaves no
    /// trace, so that each combination has a plan, and an index, of its own.
    pub(crate) fn and(self, comparison: &str, value: Option<&str>) -> Self {
        let Some(value) = value else { return self };
        let place = self.values.len() + 1;
        self.then(&format!("AND {comparison} ${place}")).bind(value)
    }

    pub(crate) fn and_if(self, wanted: bool, condition: &str) -> Self {
        if wanted { self.then("AND").then(condition) } else { self }
    }

    /// Only the rows whose `id` was generated in the period.
    pub(crate) fn within(self, period: Period) -> Self {
        self.and("id >=", period.start.map(Timestamp::first_id).as_deref())
            .and("id <", period.end.map(Timestamp::first_id).as_deref())
    }

    /// A plan that suits a common value, or a small table, scans the whole table for another.
    pub(crate) fn planned_anew(self) -> Self {
        Self { reuse_plan: false, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.values.iter().try_for_each(|value| match value {
            Value::Text(Some(text)) => check_text(text),
            Value::Text(None) | Value::Number(_) => Ok(()),
        })
    }

    pub(crate) fn query(&self) -> Query<'_, Any, AnyArguments> {
        let query = sqlx::query(AssertSqlSafe(self.text.as_str())).persistent(self.reuse_plan);
        self.values.iter().fold(query, |query, value| match value {
            Value::Text(text) => query.bind(text.as_deref()),
            Value::Number(number) => query.bind(*number),
        })
    }
}

/// Postgres would refuse a NUL, as an error of ours.
pub(crate) fn check_text(text: &str) -> Result<()> {
    if text.contains('\0') {
        return Err(Code::InvalidInput.because("A name or a filter holds a NUL character."));
    }
    Ok(())
}

impl Store {
    pub(crate) async fn rows<T: Send + Unpin>(
        &self,
        sql: Sql,
        read: impl FnMut(AnyRow) -> sqlx::Result<T> + Send,
    ) -> Result<Vec<T>> {
        sql.check()?;
        let query = sql.query().try_map(read);
        if sql.reuse_plan || !self.database.is_postgres() {
            return engine::read(query.fetch_all(&self.readers)).await;
        }
        // An unnamed statement takes two round trips, and only a transaction keeps a connection
        // pooler from sending them to different sessions.
        engine::read(async {
            let mut tx = self.readers.begin().await?;
            let rows = query.fetch_all(&mut *tx).await?;
            tx.commit().await.map(|()| rows)
        })
        .await
    }

    pub(crate) async fn row<T: Send + Unpin>(
        &self,
        sql: Sql,
        read: impl FnMut(AnyRow) -> sqlx::Result<T> + Send,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, read).await?.pop())
    }

    /// A query for each text in the JSON array that is bound at `place`.
    pub(crate) fn texts_in(&self, place: &str) -> String {
        match self.database.is_postgres() {
            true => format!("SELECT json_array_elements_text(CAST({place} AS JSON))"),
            false => format!("SELECT value FROM json_each({place})"),
        }
    }

    /// `sql` ends in its `WHERE` clause, and selects the columns of `order`.
    pub(crate) async fn page<T: Send + Unpin>(
        &self,
        mut sql: Sql,
        order: Order,
        paging: &Paging,
        mut read: impl FnMut(AnyRow) -> sqlx::Result<T> + Send,
    ) -> Result<Page<T>> {
        let (columns, past, direction) = match order {
            Order::Rising(columns) => (columns, ">", "ASC"),
            Order::Falling(columns) => (columns, "<", "DESC"),
        };
        if let Some(after) = &paging.after {
            if after.split('\n').count() != columns.len() {
                return Err(Paging::foreign_token());
            }
            let places = (1..=columns.len()).map(|n| format!("${}", sql.values.len() + n));
            let places = Vec::from_iter(places).join(", ");
            sql = sql.then(&format!("AND ({}) {past} ({places})", columns.join(", ")));
            sql = after.split('\n').fold(sql, Sql::bind);
        }
        let sorted = Vec::from_iter(columns.iter().map(|column| format!("{column} {direction}")));
        let limit = u32::from(paging.size) + 1;
        let sql = sql.then(&format!("ORDER BY {} LIMIT {limit}", sorted.join(", "))).planned_anew();

        let keyed = move |row: AnyRow| {
            let key = columns.iter().map(|column| row.try_get::<String, _>(*column));
            Ok((key.collect::<sqlx::Result<Vec<_>>>()?.join("\n"), read(row)?))
        };
        Ok(Page::cut(self.rows(sql, keyed).await?, paging.size.into()))
    }

    /// Runs `first`. If that changes a row, `rest` and the record are committed with it, and
    /// otherwise nothing is. Gives which it was.
    pub(crate) async fn change(
        &self,
        first: Sql,
        rest: impl IntoIterator<Item = Sql>,
        audit: impl Into<Option<Audit>>,
    ) -> Result<bool> {
        let change = Change { first, rest: Vec::from_iter(rest), audit: audit.into() };
        change.rest.iter().chain([&change.first]).try_for_each(Sql::check)?;
        self.writer.write(change).await
    }

    /// Runs each of the statements in one write. Gives the number of rows that they changed.
    pub(crate) async fn change_each(&self, statements: Vec<Sql>) -> Result<u64> {
        self.writer.write(Each(statements)).await
    }
}

struct Change {
    first: Sql,
    rest: Vec<Sql>,
    audit: Option<Audit>,
}

impl Write for Change {
    const NAME: &'static str = "change";
    type Output = bool;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<bool> {
        let changed = tx.run_each(std::slice::from_ref(&self.first)).await? > 0;
        if changed {
            tx.run_each(&self.rest).await?;
            tx.audit(self.audit.as_slice()).await?;
        }
        Ok(changed)
    }
}

struct Each(Vec<Sql>);

impl Write for Each {
    const NAME: &'static str = "batch";
    type Output = u64;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<u64> {
        tx.run_each(&self.0).await
    }
}

impl Tx<'_> {
    pub(crate) async fn row<T: Send + Unpin>(
        &mut self,
        sql: &Sql,
        read: impl FnMut(AnyRow) -> sqlx::Result<T> + Send,
    ) -> sqlx::Result<Option<T>> {
        sql.query().try_map(read).fetch_optional(self.sql().await?).await
    }

    pub(crate) async fn run_each(&mut self, statements: &[Sql]) -> sqlx::Result<u64> {
        let mut rows = 0;
        for statement in statements {
            rows += statement.query().execute(self.sql().await?).await?.rows_affected();
        }
        Ok(rows)
    }
}
