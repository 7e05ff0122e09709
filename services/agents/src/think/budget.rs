//! Paying for a model call before it is made.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{
    Budget, Code, Exchange, Need, Pause, Reply, Request, Result, Span, Timestamp, Unit, Usage,
};
use dispatchd_models::{Gauge, Miss, Prompt, Remedy, tokens_of};
use dispatchd_store::{Charge, Estimate, Reserved};
use jiff::{civil::Date, tz::TimeZone};

use super::Sitting;
use crate::{Agents, outage::outlasting};

const FIRST_RETRY: Duration = Duration::from_millis(25);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

pub(super) enum Funds {
    Unlimited,
    OutputTokens(u32),
    Short(Arc<Pause>),
}

/// Waits while other calls hold what this one needs: they mostly give back far more than they use.
pub(super) async fn reserve(
    sitting: &Sitting,
    prompt: &Prompt,
    gauge: Option<Gauge>,
    needed_output: u32,
) -> Result<Funds> {
    let Sitting { agents, claim, job, attempt, .. } = sitting;
    let budgets = agents.revision().workspace.budgets.clone();
    let Some(gauge) = gauge.filter(|_| !budgets.is_empty()) else { return Ok(Funds::Unlimited) };
    let (tokens, mut pause) = (prompt.tokens() as f64, FIRST_RETRY);
    loop {
        let today = TimeZone::UTC.to_datetime(jiff::Timestamp::now()).date();
        let charge = |budget: &Budget| {
            let (per_prompt_token, per_output_token) = match budget.unit {
                Unit::Usd => (gauge.usd_per_prompt_token, gauge.usd_per_output_token),
                Unit::Tokens => (1.0, 1.0),
            };
            Charge {
                budget: *budget,
                ledger: ledger(budget, &job.request, today),
                prompt: tokens * per_prompt_token,
                per_output_token,
            }
        };
        let output = gauge.least_output_tokens.max(needed_output).min(gauge.output_tokens)
            ..=gauge.output_tokens;
        let estimate =
            Estimate { attempt: *attempt, output, charges: budgets.iter().map(charge).collect() };
        match outlasting(|| agents.store.budget_reserve(claim, estimate.clone())).await? {
            Some(Reserved::OutputTokens(limit)) => return Ok(Funds::OutputTokens(limit)),
            Some(Reserved::Short(shortfall)) => {
                let end = renewal(shortfall.budget.span, today);
                return Ok(Funds::Short(Arc::new(Pause::new(
                    &job.request,
                    Need::Budget(shortfall),
                    end,
                ))));
            }
            Some(Reserved::Contended) => tokio::time::sleep(pause).await,
            // This is never stored, since the step that would store it is fenced too.
            None => return Err(Code::Internal.because("The conversation has another owner now.")),
        }
        pause = SLOWEST_RETRY.min(pause * 2);
    }
}

/// What a call counts for. One that has been answered is never free, whatever its provider says.
pub(super) fn bill(prompt: &Prompt, gauge: Gauge, answer: &Result<Reply, Miss>) -> Usage {
    let estimate = |output| gauge.usage(prompt.tokens(), output);
    match answer {
        Ok(reply) if reply.usage.input == 0 => estimate(tokens_of(&Exchange::Round {
            reply: Arc::new(reply.clone()),
            results: Arc::new([]),
        })),
        Err(Miss { usage, remedy: Some(Remedy::MoreOutput), .. }) if usage.input == 0 => {
            estimate(prompt.output_limit.unwrap_or_default() as usize)
        }
        Ok(Reply { usage, .. }) | Err(Miss { usage, .. }) => *usage,
    }
}

fn ledger(budget: &Budget, request: &Request, today: Date) -> String {
    let whose = match budget.span {
        Span::Task => request.root.as_str(),
        Span::UserDay => &request.principal.subject,
        Span::AppDay => request.app.as_str(),
        Span::Month => "",
    };
    ledgers_now(budget, today) + whose
}

/// How the names of a budget's present ledgers begin.
fn ledgers_now(budget: &Budget, today: Date) -> String {
    let period = match budget.span {
        Span::Task => String::new(),
        Span::UserDay | Span::AppDay => format!("{today} "),
        Span::Month => format!("{}-{:02}", today.year(), today.month()),
    };
    format!("{} {} {period}", budget.span.key(), budget.unit.as_str())
}

/// How much of a budget has gone in its present period.
pub struct Spending {
    pub budget: Budget,
    /// The person or the app. Empty for the month, and while nobody has spent.
    pub whose: String,
    pub spent: f64,
    /// With what admins have added.
    pub limit: f64,
}

impl Agents {
    /// The few who have spent most of each budget but the one for a task.
    pub async fn spending(&self, org: &str) -> Result<Vec<Spending>> {
        let (mut all, today) =
            (Vec::new(), jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC).date());
        for budget in self
            .revision()
            .workspace
            .budgets
            .iter()
            .copied()
            .filter(|budget| budget.span != Span::Task)
        {
            let prefix = ledgers_now(&budget, today);
            let ledgers = self.store.ledger_list(org, &prefix, 5).await?;
            all.extend(ledgers.is_empty().then(|| Spending {
                budget,
                whose: String::new(),
                spent: 0.0,
                limit: budget.limit,
            }));
            all.extend(ledgers.into_iter().map(|ledger| Spending {
                budget,
                whose: ledger.name.replacen(&prefix, "", 1),
                spent: ledger.spent,
                limit: budget.limit + ledger.extension,
            }));
        }
        Ok(all)
    }
}

/// When a budget starts afresh.
fn renewal(span: Span, today: Date) -> Option<Timestamp> {
    let last_day = match span {
        Span::Task => return None,
        Span::UserDay | Span::AppDay => today,
        Span::Month => today.last_of_month(),
    };
    let midnight = last_day.tomorrow().and_then(|day| TimeZone::UTC.to_timestamp(day.into()));
    midnight.ok().map(|at| Timestamp(at.as_millisecond()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budgets_start_afresh_at_midnight_utc() {
        let at = |span, today: &str| {
            renewal(span, today.parse().unwrap())
                .map(|at| jiff::Timestamp::from_millisecond(at.0).unwrap().to_string())
        };
        assert_eq!(at(Span::UserDay, "2028-02-28").unwrap(), "2028-02-29T00:00:00Z");
        assert_eq!(at(Span::Month, "2027-01-31").unwrap(), "2027-02-01T00:00:00Z");
        assert_eq!(at(Span::Month, "2026-12-01").unwrap(), "2027-01-01T00:00:00Z");
        assert_eq!(at(Span::Task, "2026-12-01"), None);
    }
}
