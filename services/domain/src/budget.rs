//! Limits on what model calls may spend.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Usage;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Budget {
    pub span: Span,
    pub unit: Unit,
    pub limit: f64,
}

/// The model calls that share a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Span {
    Task,
    UserDay,
    AppDay,
    Month,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Usd,
    Tokens,
}

/// A budget that cannot pay for the next model call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shortfall {
    pub budget: Budget,
    /// The name of the running total, which says whose it is and for which period.
    pub ledger: String,
    pub spent: f64,
    /// What admins have added to the limit.
    pub extension: f64,
    /// The least that the call would take.
    pub needed: f64,
}

impl Span {
    /// Its key under `budgets`.
    pub fn key(self) -> &'static str {
        match self {
            Self::Task => "perTask",
            Self::UserDay => "perUserDay",
            Self::AppDay => "perAppDay",
            Self::Month => "perMonth",
        }
    }
}

impl Unit {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Usd => "usd",
            Self::Tokens => "tokens",
        }
    }

    pub fn of(self, usage: &Usage) -> f64 {
        match self {
            Self::Usd => usage.usd,
            Self::Tokens => usage.tokens() as f64,
        }
    }

    pub fn spell(self, amount: f64) -> String {
        match self {
            Self::Usd if amount < 1.0 => format!("${amount:.4}"),
            Self::Usd => format!("${amount:.2}"),
            Self::Tokens => format!("{amount:.0} tokens"),
        }
    }
}

impl Shortfall {
    pub fn limit(&self) -> f64 {
        self.budget.limit + self.extension
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [spent, limit, needed] =
            [self.spent, self.limit(), self.needed].map(|amount| self.budget.unit.spell(amount));
        write!(
            f,
            "The budget has run out (budgets.{}): {spent} of {limit} spent, and the next model call needs {needed}. \
             An admin can go on with `dispatchd tasks extend`.",
            self.budget.span.key()
        )
    }
}
