//! Holding model calls to their budgets.
//!
//! Before a model call, its prompt is charged by estimate and the most that its output can cost is
//! held. The step that records the call corrects the charge and lets go. So a call that a crash or
//! a cancel cuts off has paid for its prompt, and holds nothing once its owner is gone.

use std::collections::{BTreeMap, HashMap, HashSet};

use dispatchd_domain::{
    Audit, Budget, ConversationId, Need, Resolution, Result, Shortfall, TaskId, Unit, Usage,
};
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use crate::{
    Aftermath, Claim, Found, PauseRecord, Store,
    bulk::{Bulk, Json, Rows},
    json::Columns,
    ledger::{Balance, Balances, Ledger},
    pause::{SELECT, record},
    sql::Sql,
    tx::Tx,
    writer::{BulkWrite, Write},
};

static CURRENT: Bulk = Bulk::new(
    "id, claimed BIGINT",
    "SELECT id FROM given JOIN conversation USING (id) WHERE epoch = claimed AND owner IS NOT NULL",
);

static HOLD: Bulk = Bulk::new(
    "conversation_id, ledger, org, unit, epoch BIGINT, attempt BIGINT, prepaid DOUBLE PRECISION, held DOUBLE PRECISION",
    "INSERT INTO reservation (conversation_id, ledger, org, unit, epoch, attempt, prepaid, held) SELECT * FROM given",
);

static SETTLE: Bulk = Bulk::new(
    "id, claimed BIGINT, settled BIGINT",
    "DELETE FROM reservation WHERE (conversation_id, epoch, attempt) IN (SELECT * FROM given)
     RETURNING conversation_id, attempt, org, ledger AS name, unit, prepaid",
);

static FORGET: Bulk =
    Bulk::new("id", "DELETE FROM reservation WHERE conversation_id IN (SELECT id FROM given)");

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

impl BulkWrite for Reserve {
    const NAME: &'static str = "reserve";
    const IS_LAST: bool = true;
    type Output = Option<Reserved>;

    fn clashes(&self, other: &Self) -> bool {
        self.claim.conversation() == other.claim.conversation()
    }

    fn shares(&self) -> bool {
        true
    }

    async fn run_all(all: &[Self], tx: &mut Tx<'_>) -> sqlx::Result<Vec<Self::Output>> {
        tx.lock(Vec::from_iter(all.iter().map(|one| one.claim.conversation()))).await?;
        let claims = Rows::of(all.iter().map(|one| (one.claim.conversation(), one.claim.epoch())))?;
        let owned = HashSet::<ConversationId>::from_iter(
            tx.bulk(&CURRENT, claims, |row| row.id("id")).await?,
        );
        let is_current = |one: &&Self| owned.contains(one.claim.conversation());
        let current = Vec::from_iter(all.iter().filter(is_current));

        // An earlier try for the same call is refunded. Any other call was cut off, and has paid.
        let nothing = Usage::default();
        let tries = current.iter().map(|one| (&one.claim, one.estimate.attempt, &nothing));
        tx.budget_settle(tries.collect()).await?;
        let mut ledgers = Vec::new();
        for one in current {
            tx.defer(&FORGET, [one.claim.conversation()]).await?;
            ledgers.extend(one.estimate.charges.iter().map(|charge| one.ledger(charge)));
        }

        let mut balances = tx.balances(ledgers).await?;
        let mut outputs = Vec::with_capacity(all.len());
        for one in all {
            let reserved = is_current(&one).then(|| one.decide(&balances));
            if let Some(Reserved::OutputTokens(tokens)) = reserved {
                one.hold(tokens, &mut balances, tx).await?;
            }
            outputs.push(reserved);
        }
        Ok(outputs)
    }
}

impl Reserve {
    fn ledger(&self, charge: &Charge) -> Ledger {
        Ledger::new(&self.claim.org, &charge.ledger)
    }

    fn decide(&self, balances: &Balances) -> Reserved {
        let Estimate { output, charges, .. } = &self.estimate;
        let (mut tokens, mut is_contended) = (*output.end(), false);
        for charge in charges {
            let Balance { spent, extension, held } =
                balances.get(&self.ledger(charge)).copied().unwrap_or_default();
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
                return Reserved::Short(Shortfall { budget, ledger, spent, extension, needed });
            }
            tokens = tokens.min(affordable);
        }
        if is_contended { Reserved::Contended } else { Reserved::OutputTokens(tokens) }
    }

    /// Keeps `balances` up to date for the rest of the batch.
    async fn hold(
        &self,
        tokens: u32,
        balances: &mut Balances,
        tx: &mut Tx<'_>,
    ) -> sqlx::Result<()> {
        let Self { claim, estimate } = self;
        for charge in &estimate.charges {
            let held = f64::from(tokens) * charge.per_output_token;
            let balance = balances.entry(self.ledger(charge)).or_default();
            balance.spent += charge.prompt;
            *balance.held.get_or_insert_default() += held;
            tx.charge(self.ledger(charge), charge.prompt);
            let row = (
                claim.conversation(),
                &charge.ledger,
                &claim.org,
                Json(charge.budget.unit),
                claim.epoch(),
                estimate.attempt,
                charge.prompt,
                held,
            );
            tx.defer(&HOLD, row).await?;
        }
        Ok(())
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
            tx.ledger_extend(&Ledger::new(&task.request.principal.org, ledger), *amount).await?;
        }
        tx.audit(std::slice::from_ref(&self.audit)).await?;
        Ok(Some(aftermath))
    }
}

impl Tx<'_> {
    /// Replaces the estimate for each attempt by what it spent.
    pub(crate) async fn budget_settle(
        &mut self,
        attempts: Vec<(&Claim, i64, &Usage)>,
    ) -> sqlx::Result<()> {
        let (mut rows, mut spending) = (Rows::default(), HashMap::new());
        for (claim, attempt, spent) in attempts {
            rows.push(&(claim.conversation(), claim.epoch(), attempt))?;
            spending.insert((claim.conversation().clone(), attempt), spent);
        }
        let correction = |row: AnyRow| {
            let attempt = (row.id("conversation_id")?, row.try_get("attempt")?);
            let spent = spending.get(&attempt).ok_or(sqlx::Error::RowNotFound)?;
            let (unit, prepaid): (Unit, f64) = (row.json("unit")?, row.try_get("prepaid")?);
            Ok((Ledger::read(&row)?, unit.of(spent) - prepaid))
        };
        for (ledger, amount) in self.bulk(&SETTLE, rows, correction).await? {
            self.charge(ledger, amount);
        }
        Ok(())
    }

    pub(crate) async fn is_extended(&mut self, org: &str, since: &Shortfall) -> sqlx::Result<bool> {
        Ok(self.ledger_extension(&Ledger::new(org, &since.ledger)).await? > since.extension)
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
}
