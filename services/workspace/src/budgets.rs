//! `budgets` in `dispatchd.yaml`.

use std::collections::BTreeMap;

use dispatchd_domain::{Budget, Span, Unit};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    document::{Document, pointer},
    model::Declared,
    problem::flaw,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct BudgetsFile {
    /// For one task with all that it delegates, such as { usd: 1 } or { tokens: 200000 }.
    per_task: Option<AmountFile>,
    /// For one person in one day (UTC), such as { usd: 10 }.
    per_user_day: Option<AmountFile>,
    /// For one app and its sub-agents in one day (UTC), such as { usd: 100 }.
    per_app_day: Option<AmountFile>,
    /// For one organization in one calendar month (UTC), such as { usd: 2000 }.
    per_month: Option<AmountFile>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct AmountFile {
    /// US dollars as a bare number, at the models' prices.
    #[schemars(range(min = 0, max = 1_000_000_000))]
    usd: Option<f64>,
    /// Prompt and output tokens together, as a bare number.
    #[schemars(range(min = 0, max = 1_000_000_000_000_000_u64))]
    tokens: Option<f64>,
}

impl BudgetsFile {
    pub(crate) fn resolve(
        self,
        document: &mut Document<'_>,
        models: &BTreeMap<String, Option<Declared>>,
    ) -> Vec<Budget> {
        let spans = [
            (Span::Task, self.per_task),
            (Span::UserDay, self.per_user_day),
            (Span::AppDay, self.per_app_day),
            (Span::Month, self.per_month),
        ];
        let mut budgets = Vec::new();
        for (span, amount) in spans {
            let (place, AmountFile { usd, tokens }) =
                (pointer("/budgets", span.key()), amount.unwrap_or_default());
            // An emptied budget must not mean that there is none.
            if usd.is_none()
                && tokens.is_none()
                && document.value.pointer(&place).is_some()
                && !document.has_errors
            {
                let remedy = "Write it like { usd: 1 } or { tokens: 200000 }, or remove the key.";
                document.error(&place, flaw(format!("`{}` has no amount", span.key()), remedy));
            }
            let limits = [(Unit::Usd, usd), (Unit::Tokens, tokens)];
            budgets.extend(
                limits
                    .into_iter()
                    .filter_map(|(unit, limit)| Some(Budget { span, unit, limit: limit? })),
            );
        }

        let Some(in_dollars) = budgets.iter().find(|budget| budget.unit == Unit::Usd) else {
            return budgets;
        };
        for (name, model) in models {
            if matches!(model, Some(Declared::Remote(remote)) if remote.price.is_none()) {
                let key = in_dollars.span.key();
                document.error(
                    &(pointer("/models", name) + "/price"),
                    flaw(
                        format!("the model `{name}` has no price, and budgets.{key} is in dollars"),
                        "Add `price: { input: 3, output: 15 }`, with 0 for a model that is free, or set the budget in tokens.",
                    ),
                );
            }
        }
        budgets
    }
}
