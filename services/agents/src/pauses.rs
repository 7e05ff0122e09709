//! Ending a wait from outside its turn.

use std::collections::BTreeMap;

use dispatchd_domain::{
    Audit, Code, ConversationId, Need, Part, PauseId, Principal, Question, Resolution, Result,
    Shortfall, Task, TaskId, Unit,
};
use dispatchd_store::{Found, PauseRecord};
use futures::future::join_all;

use crate::Agents;

/// What an admin adds to a budget. With neither, it is as much again.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extension {
    pub usd: Option<f64>,
    pub tokens: Option<f64>,
}

impl Agents {
    /// Gives whether the pause was still open.
    pub(crate) async fn resolve(
        &self,
        record: PauseRecord,
        resolution: Resolution,
        audit: Option<Audit>,
    ) -> Result<bool> {
        let tree = record.tree.clone();
        let Some(aftermath) = self.store.pause_resolve(record, resolution, audit).await? else {
            return Ok(false);
        };
        self.adopt(&tree);
        self.announce(aftermath);
        Ok(true)
    }

    /// Answers a question with one of its options.
    pub async fn choose(&self, principal: &Principal, id: &PauseId, option: usize) -> Result<()> {
        self.answer(principal, id, |question| question.options.get(option).cloned()).await
    }

    /// Only the person who was asked may.
    pub async fn answer(
        &self,
        principal: &Principal,
        id: &PauseId,
        words: impl FnOnce(&Question) -> Option<String>,
    ) -> Result<()> {
        let unknown = || Code::NotFound.because("There is no such question.");
        let record = self.store.pause_get(&principal.org, id).await?.ok_or_else(unknown)?;
        let Need::Question(question) = &record.pause.need else { return Err(unknown()) };
        if record.requester != principal.subject {
            return Err(
                Code::Forbidden.because(format!("This question is for {}.", record.requester))
            );
        }
        let answer = vec![Part::Text(words(question).ok_or_else(unknown)?)];
        match self.resolve(record, Resolution::Answered(answer), None).await? {
            true => Ok(()),
            false => Err(Code::NotPending.because("This question is no longer open.")),
        }
    }

    /// The call that waited is audited as refused, so this needs no record of its own.
    pub(crate) async fn expire_overdue(
        &self,
        tree: Option<&ConversationId>,
        most: u32,
    ) -> Result<()> {
        let overdue = self.store.pauses_overdue(tree, most).await?.into_iter();
        let ended =
            join_all(overdue.map(|record| self.resolve(record, Resolution::Expired, None))).await;
        ended.into_iter().try_for_each(|ended| ended.map(drop))
    }

    /// Raises each budget that the task waits on, for the rest of that budget's period.
    pub async fn extend(
        &self,
        task: &Task,
        extension: Extension,
        mut audit: Audit,
    ) -> Result<Task> {
        let org = &task.request.principal.org;
        let not_waiting = || {
            Code::NotPending.because(format!("The task {} is not waiting on a budget.", task.id()))
        };
        let root = self.root_of(org, task.id()).await?;
        let short = root.task.pauses.iter().filter_map(|pause| match &pause.need {
            Need::Budget(shortfall) => Some((&pause.task, shortfall)),
            Need::Approval(_) | Need::Question(_) | Need::SignIn(_) => None,
        });
        let (mut amounts, mut waiting) = (BTreeMap::new(), None);
        for (task, shortfall) in short {
            let amount = extension.amount_for(shortfall)?;
            audit = audit.with(shortfall.budget.span.key(), shortfall.budget.unit.spell(amount));
            amounts.insert(shortfall.ledger.clone(), amount);
            waiting.get_or_insert(task);
        }

        // It may only be queued behind the tree that waits.
        let paused = self.root_of(org, waiting.ok_or_else(not_waiting)?).await?;
        audit.trail.task = Some(paused.task.id().clone());
        let aftermath =
            self.store.budget_extend(&paused, amounts, audit).await?.ok_or_else(not_waiting)?;
        self.adopt(&paused.conversation);
        self.announce(aftermath);
        Ok(self.stored(org, root.task.id()).await?.task)
    }

    async fn root_of(&self, org: &str, id: &TaskId) -> Result<Found> {
        self.stored(org, &self.stored(org, id).await?.task.request.root).await
    }

    async fn stored(&self, org: &str, id: &TaskId) -> Result<Found> {
        let found = self.store.task_get(org, id).await?;
        found.ok_or_else(|| Code::TaskNotFound.because(format!("There is no task {id}.")))
    }
}

impl Extension {
    const MOST: f64 = 1e15;

    fn amount_for(self, Shortfall { budget, needed, .. }: &Shortfall) -> Result<f64> {
        let (given, other) = match budget.unit {
            Unit::Usd => (self.usd, self.tokens),
            Unit::Tokens => (self.tokens, self.usd),
        };
        match (given, other) {
            (None, None) => Ok(budget.limit.max(*needed)),
            (Some(amount), _) if (0.0..=Self::MOST).contains(&amount) => Ok(amount),
            (Some(amount), _) => {
                Err(Code::InvalidInput.because(format!("A budget cannot be extended by {amount}.")))
            }
            (None, Some(_)) => Err(Code::InvalidInput.because(format!(
                "It is budgets.{} in {unit} that has run out. Give the amount in {unit}.",
                budget.span.key(),
                unit = budget.unit.as_str()
            ))),
        }
    }
}
