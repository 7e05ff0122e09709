//! The running totals that budgets are held to.
//!
//! Many calls want the same ledger. So a transaction adds up its charges, and locks their ledgers
//! after all else, in one statement and in the order of their names.

use std::collections::BTreeMap;

use dispatchd_domain::Result;
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    bulk::{Bulk, Rows},
    sql::Sql,
    tx::Tx,
};

static POST: Bulk = Bulk::new(
    "org, name, amount DOUBLE PRECISION",
    "INSERT INTO ledger (org, name, spent) SELECT * FROM given WHERE TRUE
     ON CONFLICT (org, name) DO UPDATE SET spent = ledger.spent + excluded.spent
     RETURNING org, name, spent, extension",
);

static HELD: Bulk = Bulk::new(
    "whose, name",
    "SELECT whose AS org, name,
         (SELECT SUM(held) FROM reservation JOIN conversation ON id = conversation_id
          WHERE reservation.org = whose AND ledger = name AND reservation.epoch = conversation.epoch AND owner IS NOT NULL) AS held
     FROM given",
);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ledger {
    org: String,
    name: String,
}

/// A ledger as it stands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Balance {
    pub(crate) spent: f64,
    pub(crate) extension: f64,
    /// What calls hold, if any are under way.
    pub(crate) held: Option<f64>,
}

pub(crate) type Balances = BTreeMap<Ledger, Balance>;

impl Ledger {
    pub(crate) fn new(org: &str, name: &str) -> Self {
        Self { org: org.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn read(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self { org: row.try_get("org")?, name: row.try_get("name")? })
    }
}

pub struct LedgerRecord {
    pub name: String,
    pub spent: f64,
    pub extension: f64,
}

impl Store {
    /// The fullest of those whose names begin so.
    pub async fn ledger_list(
        &self,
        org: &str,
        prefix: &str,
        most: u16,
    ) -> Result<Vec<LedgerRecord>> {
        let sql = Sql::new(format!(
            "SELECT name, spent, extension FROM ledger WHERE org = $1 AND name LIKE $2 || '%' ORDER BY spent DESC LIMIT {most}"
        ));
        let read = |row: AnyRow| {
            Ok(LedgerRecord {
                name: row.try_get("name")?,
                spent: row.try_get("spent")?,
                extension: row.try_get("extension")?,
            })
        };
        self.rows(sql.bind(org).bind(prefix), read).await
    }
}

impl Tx<'_> {
    /// Takes effect when the charges are posted, which is before any balance is read and before the commit.
    pub(crate) fn charge(&mut self, ledger: Ledger, amount: f64) {
        *self.charges.entry(ledger).or_default() += amount;
    }

    /// Locks the ledgers that have been charged, and makes those that are new.
    pub(crate) async fn post_charges(&mut self) -> sqlx::Result<Balances> {
        let charges = std::mem::take(&mut self.charges);
        let rows = charges.iter().map(|(Ledger { org, name }, amount)| (org, name, amount));
        let read = |row: AnyRow| {
            let (spent, extension) = (row.try_get("spent")?, row.try_get("extension")?);
            Ok((Ledger::read(&row)?, Balance { spent, extension, held: None }))
        };
        Ok(self.bulk(&POST, Rows::of(rows)?, read).await?.into_iter().collect())
    }

    /// The ledgers stay locked, so these hold until the commit.
    pub(crate) async fn balances(
        &mut self,
        ledgers: impl IntoIterator<Item = Ledger>,
    ) -> sqlx::Result<Balances> {
        ledgers.into_iter().for_each(|ledger| self.charge(ledger, 0.0));
        let mut balances = self.post_charges().await?;
        // A statement of its own, so that it sees what those who had the locks have reserved.
        let rows = Rows::of(balances.keys().map(|Ledger { org, name }| (org, name)))?;
        let read = |row: AnyRow| Ok((Ledger::read(&row)?, row.try_get("held")?));
        for (ledger, held) in self.bulk(&HELD, rows, read).await? {
            balances.entry(ledger).or_default().held = held;
        }
        Ok(balances)
    }

    pub(crate) async fn ledger_extend(&mut self, ledger: &Ledger, by: f64) -> sqlx::Result<()> {
        sqlx::query("UPDATE ledger SET extension = extension + $3 WHERE org = $1 AND name = $2")
            .bind(&ledger.org)
            .bind(&ledger.name)
            .bind(by)
            .execute(self.sql().await?)
            .await
            .map(drop)
    }

    pub(crate) async fn ledger_extension(&mut self, ledger: &Ledger) -> sqlx::Result<f64> {
        sqlx::query_scalar("SELECT extension FROM ledger WHERE org = $1 AND name = $2")
            .bind(&ledger.org)
            .bind(&ledger.name)
            .fetch_one(self.sql().await?)
            .await
    }
}
