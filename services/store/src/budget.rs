//! The running totals that budgets are held to.
//!
//! Before a model call, its prompt is charged by estimate and the most that its output can cost is
//! held. The step that records the call corrects the charge and lets go. So a call that a crash or
//! a cancel cuts off has paid for its prompt, and holds nothing once its owner is gone.
//!
//! Ledgers are locked after all conversations, in the order of their names.

use std::collections::BTreeMap;

use dispatchd_domain::{Audit, Budget, Need, Resolution, Result, Shortfall, TaskId, Unit, Usage};
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use crate::{
    Aftermath, Claim, Found, PauseRecord, Store,
    json::{Columns, encode},
    pause::{SELECT, record},
    sql::Sql,
    tx::Tx,
    writer::Write,
};

/// A model call that is about to be made.
#[derive(Clone, Debug)]
pub struct Estimate {
    /// Tells it from the owner's earlier calls, so that reserving twice for it charges once.
    pub attempt: i64,
    /// The output tokens that it may be given, from the least that is of any use.
    pub output: std::ops::RangeInclusive<u32>,
    pub charges: Vec<Charge>,
}

/// What a call costs one budget, in that budget's unit.
#[derive(Clone, Debug)]
pub struct Charge {
    pub budget: Budget,
    pub ledger: String,
    pub prompt: f64,
    pub per_output_token: f64,
}

#[derive(Debug, PartialEq)]
pub enum Reserved {
    OutputTokens(u32),
    /// Calls that are under way hold too much to tell. Ask again when they may have ended.
    Contended,
    Short(Shortfall),
}

impl Store {
    /// Gives `None` if the claim is stale.
    pub async fn budget_reserve(
        &self,
        claim: &Claim,
        mut estimate: Estimate,
    ) -> Result<Option<Reserved>> {
        estimate.charges.sort_by(|a, b| a.ledger.cmp(&b.ledger));
        self.writer.write(Reserve { claim: claim.clone(), estimate }).await
    }

    /// Deletes those of calls that were cut off, which hold nothing.
    pub async fn reservations_forget(&self) -> Result<()> {
        let abandoned = "FROM reservation WHERE NOT EXISTS
            (SELECT 1 FROM conversation WHERE id = conversation_id AND conversation.epoch = reservation.epoch AND owner IS NOT NULL)";
        if self.row(Sql::new(format!("SELECT 1 {abandoned} LIMIT 1")), |_| Ok(())).await?.is_some()
        {
            self.change_each(vec![Sql::new(format!("DELETE {abandoned}"))]).await?;
        }
        Ok(())
    }

    /// Adds to each of these ledgers' limits, and resumes all of the root's tree that waits on a
    /// budget. Gives `None`, and writes nothing, if none of it does.
    pub async fn budget_extend(
        &self,
        root: &Found,
        amounts: BTreeMap<String, f64>,
        audit: Audit,
    ) -> Result<Option<Aftermath>> {
        self.writer.write(Extend { root: root.clone(), amounts, audit }).await
    }
}

struct Reserve {
    claim: Claim,
    estimate: Estimate,
}

/// A ledger as it stands.
struct Balance {
    spent: f64,
    extension: f64,
    /// What other calls hold, if any are under way.
    held: Option<f64>,
}

impl Write for Reserve {
    const NAME: &'static str = "reserve";
    type Output = Option<Reserved>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let Self { claim, estimate: Estimate { attempt, output, charges } } = self;
        tx.lock([claim.conversation()]).await?;
        let current = sqlx::query(
            "SELECT 1 FROM conversation WHERE id = $1 AND epoch = $2 AND owner IS NOT NULL",
        )
        .bind(claim.conversation().as_str())
        .bind(claim.epoch());
        if current.fetch_optional(tx.sql().await?).await?.is_none() {
            return Ok(None);
        }
        tx.budget_settle(claim, *attempt, &Usage::default()).await?;
        sqlx::query("DELETE FROM reservation WHERE conversation_id = $1")
            .bind(claim.conversation().as_str())
            .execute(tx.sql().await?)
            .await?;

        let (mut tokens, mut is_contended) = (*output.end(), false);
        for charge in charges {
            let Balance { spent, extension, held } = tx.balance(&claim.org, &charge.ledger).await?;
            let affordable = charge
                .output_within(charge.budget.limit + extension - spent - held.unwrap_or_default());
            if affordable >= *output.end() {
                continue;
            }
            if held.is_some() {
                is_contended = true;
            } else if affordable < *output.start() {
                let (budget, ledger) = (charge.budget, charge.ledger.clone());
                let needed = charge.prompt + f64::from(*output.start()) * charge.per_output_token;
                return Ok(Some(Reserved::Short(Shortfall {
                    budget,
                    ledger,
                    spent,
                    extension,
                    needed,
                })));
            }
            tokens = tokens.min(affordable);
        }
        if is_contended {
            return Ok(Some(Reserved::Contended));
        }

        for charge in charges {
            tx.ledger_add("spent", &claim.org, &charge.ledger, charge.prompt).await?;
            sqlx::query(
                "INSERT INTO reservation (conversation_id, ledger, org, unit, epoch, attempt, prepaid, held)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            )
            .bind(claim.conversation().as_str())
            .bind(&charge.ledger)
            .bind(&claim.org)
            .bind(encode(&charge.budget.unit)?)
            .bind(claim.epoch())
            .bind(*attempt)
            .bind(charge.prompt)
            .bind(f64::from(tokens) * charge.per_output_token)
            .execute(tx.sql().await?)
            .await?;
        }
        Ok(Some(Reserved::OutputTokens(tokens)))
    }
}

impl Charge {
    /// How many output tokens `left` pays for, after the prompt.
    fn output_within(&self, left: f64) -> u32 {
        match left - self.prompt {
            ..0.0 => 0,
            _ if self.per_output_token == 0.0 => u32::MAX,
            rest => (rest / self.per_output_token) as u32,
        }
    }
}

struct Extend {
    root: Found,
    amounts: BTreeMap<String, f64>,
    audit: Audit,
}

impl Write for Extend {
    const NAME: &'static str = "extend";
    type Output = Option<Aftermath>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let Found { task, conversation } = &self.root;
        tx.lock_tree(conversation).await?;
        let mut aftermath = Aftermath::default();
        for waiting in tx.budget_pauses(task.id()).await? {
            tx.pause_close(&waiting, &Resolution::Extended, &mut aftermath).await?;
        }
        if aftermath.wakes.is_empty() {
            return Ok(None);
        }
        for (ledger, amount) in &self.amounts {
            tx.ledger_add("extension", &task.request.principal.org, ledger, *amount).await?;
        }
        tx.audit(std::slice::from_ref(&self.audit)).await?;
        Ok(Some(aftermath))
    }
}

impl Tx<'_> {
    /// Replaces the estimate for this attempt by what it spent.
    pub(crate) async fn budget_settle(
        &mut self,
        claim: &Claim,
        attempt: i64,
        spent: &Usage,
    ) -> sqlx::Result<()> {
        let read = |row: AnyRow| {
            Ok((row.try_get("ledger")?, (row.json("unit")?, row.try_get("prepaid")?)))
        };
        let reserved: Vec<(String, (Unit, f64))> = sqlx::query(
            "DELETE FROM reservation WHERE conversation_id = $1 AND epoch = $2 AND attempt = $3 RETURNING ledger, unit, prepaid",
        )
        .bind(claim.conversation().as_str())
        .bind(claim.epoch())
        .bind(attempt)
        .try_map(read)
        .fetch_all(self.sql().await?)
        .await?;
        for (ledger, (unit, prepaid)) in BTreeMap::from_iter(reserved) {
            self.ledger_add("spent", &claim.org, &ledger, unit.of(spent) - prepaid).await?;
        }
        Ok(())
    }

    pub(crate) async fn is_extended(&mut self, org: &str, since: &Shortfall) -> sqlx::Result<bool> {
        let extension: f64 =
            sqlx::query_scalar("SELECT extension FROM ledger WHERE org = $1 AND name = $2")
                .bind(org)
                .bind(&since.ledger)
                .fetch_one(self.sql().await?)
                .await?;
        Ok(extension > since.extension)
    }

    async fn budget_pauses(&mut self, root: &TaskId) -> sqlx::Result<Vec<PauseRecord>> {
        sqlx::query(AssertSqlSafe(format!(
            "{SELECT} WHERE root_id = $1 AND resolution IS NULL AND kind = $2 ORDER BY id"
        )))
        .bind(root.as_str())
        .bind(Need::BUDGET)
        .try_map(record)
        .fetch_all(self.sql().await?)
        .await
    }

    /// Locks the ledger, and makes it if it is new.
    async fn balance(&mut self, org: &str, ledger: &str) -> sqlx::Result<Balance> {
        let totals = sqlx::query(
            "INSERT INTO ledger (org, name) VALUES ($1, $2)
             ON CONFLICT (org, name) DO UPDATE SET spent = ledger.spent RETURNING spent, extension",
        );
        let totals = totals.bind(org).bind(ledger).fetch_one(self.sql().await?).await?;
        let held = sqlx::query(
            "SELECT count(*), COALESCE(SUM(held), 0.0) FROM reservation JOIN conversation ON id = conversation_id
             WHERE reservation.org = $1 AND ledger = $2 AND reservation.epoch = conversation.epoch AND owner IS NOT NULL",
        );
        let held = held.bind(org).bind(ledger).fetch_one(self.sql().await?).await?;
        Ok(Balance {
            spent: totals.try_get("spent")?,
            extension: totals.try_get("extension")?,
            held: (held.try_get::<i64, _>(0)? > 0).then(|| held.try_get(1)).transpose()?,
        })
    }

    async fn ledger_add(
        &mut self,
        column: &'static str,
        org: &str,
        ledger: &str,
        amount: f64,
    ) -> sqlx::Result<()> {
        sqlx::query(AssertSqlSafe(format!(
            "UPDATE ledger SET {column} = {column} + $3 WHERE org = $1 AND name = $2"
        )))
        .bind(org)
        .bind(ledger)
        .bind(amount)
        .execute(self.sql().await?)
        .await
        .map(drop)
    }
}
