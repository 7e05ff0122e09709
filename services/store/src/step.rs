//! Committing one step of a conversation, behind the epoch's fence.

use std::{collections::HashSet, sync::Arc};

use dispatchd_domain::{
    Audit, CallId, ConversationId, Entry, JOURNAL_FORMAT, Notice, Outcome, Result, TaskId,
    Timestamp, Usage,
};
use serde::Serialize;
use sqlx::Row;

use crate::{
    Aftermath, Claim, Store,
    bulk::{Bulk, Json, Rows},
    consequence::locks_above,
    inbox,
    json::Columns,
    tx::Tx,
    writer::BulkWrite,
};

/// Matching on `inbox_written` too means that a release cannot miss a notice. While the row is
/// kept, `wake_at` moves only once a minute, which spares its index on Postgres.
static FENCE: Bulk = Bulk::new("conversation_id, claimed BIGINT, from_position BIGINT, to_position BIGINT, notices BIGINT, ended BIGINT,
            written_in BIGINT, keeps BIGINT, due BIGINT, task_id, compacted_at BIGINT, is_entangled BIGINT, alarm BIGINT", "UPDATE conversation
          SET position = to_position, open_tasks = open_tasks - ended, format = written_in, takeovers = 0,
              owner = CASE WHEN keeps = 1 THEN owner END,
              wake_at = CASE WHEN keeps = 1 AND wake_at > due - 60000 THEN wake_at ELSE due END,
              serving = task_id, base = COALESCE(compacted_at, base), entangled = is_entangled, alarm_at = alarm
          FROM given
          WHERE id = conversation_id AND epoch = claimed AND position = from_position AND inbox_written = notices
            AND owner IS NOT NULL
          RETURNING id");

static APPEND: Bulk = Bulk::new(
    "conversation_id, position BIGINT, org, created_at BIGINT, entry",
    "INSERT INTO journal (conversation_id, position, org, created_at, entry) SELECT * FROM given",
);

static FORGET_NOTICES: Bulk = Bulk::new("id, last_read BIGINT", "DELETE FROM inbox WHERE (conversation_id, number) IN
            (SELECT id, number FROM given JOIN inbox ON conversation_id = id AND number <= last_read)");

#[derive(Debug)]
pub struct Step {
    /// The length of the journal before these entries.
    pub position: u64,
    pub entries: Vec<Entry>,
    /// The records of the calls that these entries end.
    pub audits: Vec<Audit>,
    /// The whole of each result that these entries hold cut.
    pub long_results: Vec<(CallId, String)>,
    /// What the model calls that these entries record have spent, each by its reservation's attempt.
    pub settlements: Vec<(i64, Usage)>,
    /// The task whose turn is under way after these entries.
    pub serving: Option<TaskId>,
    /// Whether any task then waits on a sub-agent that works for another.
    pub entangled: bool,
    /// The number of the last notice that the journal covers after these entries.
    pub inbox_read: i64,
    /// Whether these entries cover any notice, which can then leave the inbox.
    pub took_notices: bool,
    /// When a parked conversation is to be woken, if no notice does it before.
    pub alarm: Option<Timestamp>,
    pub then: Ownership,
}

/// What becomes of the conversation after a step. It is kept in any case if a notice is unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    Keep,
    /// There is nothing to do until the next notice.
    Park,
    /// There is more to do, and any sweeper may take it.
    HandOver,
}

#[derive(Debug)]
pub enum Stepped {
    Held { inbox_written: i64, aftermath: Aftermath },
    Released(Aftermath),
}

impl Store {
    /// Appends the entries and does what they say: stores delegated tasks, opens pauses, ends
    /// tasks and tells their parents. Gives `None`, and writes nothing, if the claim is stale or the step
    /// must be decided again. After an error it is
    /// safe to send the same step again.
    pub async fn step_commit(&self, claim: &Claim, step: &Arc<Step>) -> Result<Option<Stepped>> {
        self.writer.write(Commit { claim: claim.clone(), step: step.clone() }).await
    }
}

struct Commit {
    claim: Claim,
    step: Arc<Step>,
}

/// Why the fence did not match.
enum Mismatch {
    UnreadNotice {
        inbox_written: i64,
    },
    /// An earlier try of this step did commit. Sweepers make up for its lost aftermath.
    Committed(Stepped),
    StaleClaim,
}

/// The terms on which a step passes the fence.
#[derive(Clone, Copy)]
struct Terms {
    inbox_written: i64,
    then: Ownership,
}

impl BulkWrite for Commit {
    const NAME: &'static str = "step";
    type Output = Option<Stepped>;

    fn clashes(&self, other: &Self) -> bool {
        self.claim.conversation() == other.claim.conversation()
    }

    fn shares(&self) -> bool {
        let locks_more = |entry: &Entry| {
            matches!(entry, Entry::Paused { .. } | Entry::SetAside { .. } | Entry::Dismissed(_))
        };
        !self.step.entries.iter().any(locks_more)
    }

    async fn run_all(commits: &[Self], tx: &mut Tx<'_>) -> sqlx::Result<Vec<Self::Output>> {
        let above =
            commits.iter().flat_map(|Self { claim, step }| locks_above(claim, &step.entries));
        let mut locks = Vec::from_iter(above);
        if !locks.is_empty() {
            locks.extend(commits.iter().map(|commit| commit.claim.conversation()));
            tx.lock(locks).await?;
        }

        let through =
            tx.fence(commits.iter().map(|commit| (commit, commit.terms())).collect()).await?;
        let (mut outputs, mut passed) = (Vec::with_capacity(commits.len()), Vec::new());
        for (place, commit) in commits.iter().enumerate() {
            let terms = match through.contains(commit.claim.conversation()) {
                true => Ok(commit.terms()),
                false => commit.try_again(tx).await?,
            };
            passed.extend(terms.as_ref().ok().map(|terms| (place, commit, *terms)));
            outputs.push(terms.err().flatten());
        }

        let settlements = passed.iter().flat_map(|(_, Self { claim, step }, _)| {
            step.settlements.iter().map(move |(attempt, spent)| (claim, *attempt, spent))
        });
        tx.budget_settle(settlements.collect()).await?;

        let steps =
            passed.iter().map(|(_, Self { claim, step }, _)| (claim, step.entries.as_slice()));
        let aftermaths = tx.carry_out(&Vec::from_iter(steps)).await?;
        for ((place, commit, terms), aftermath) in passed.into_iter().zip(aftermaths) {
            commit.record(tx).await?;
            outputs[place] = Some(terms.stepped(aftermath));
        }
        Ok(outputs)
    }
}

impl Terms {
    fn stepped(self, aftermath: Aftermath) -> Stepped {
        match self.then {
            Ownership::Keep => Stepped::Held { inbox_written: self.inbox_written, aftermath },
            Ownership::Park | Ownership::HandOver => Stepped::Released(aftermath),
        }
    }
}

impl Tx<'_> {
    /// Gives the conversations whose steps have passed.
    async fn fence(
        &mut self,
        mut steps: Vec<(&Commit, Terms)>,
    ) -> sqlx::Result<HashSet<ConversationId>> {
        // Rows are locked in this order.
        steps.sort_by_key(|(commit, _)| commit.claim.conversation());
        let rows = Rows::of(steps.into_iter().map(|(commit, terms)| commit.row(terms)))?;
        Ok(self.bulk(&FENCE, rows, |row| row.id("id")).await?.into_iter().collect())
    }
}

impl Commit {
    fn terms(&self) -> Terms {
        Terms { inbox_written: self.step.inbox_read, then: self.step.then }
    }

    /// The length of the journal, before and after.
    fn positions(&self) -> (u64, u64) {
        (self.step.position, self.step.position + self.step.entries.len() as u64)
    }

    fn row(&self, Terms { inbox_written, then }: Terms) -> impl Serialize {
        let (Self { claim, step }, (before, after)) = (self, self.positions());
        let ended = step.entries.iter().filter(|entry| matches!(entry, Entry::Ended { .. }));
        let compacted =
            step.entries.iter().rposition(|entry| matches!(entry, Entry::Compacted { .. }));
        (
            claim.conversation(),
            claim.epoch(),
            before,
            after,
            inbox_written,
            ended.count(),
            JOURNAL_FORMAT,
            u8::from(then == Ownership::Keep),
            (then != Ownership::Park).then(|| Timestamp::now().0),
            &step.serving,
            compacted.map(|place| before + place as u64),
            u8::from(step.entangled),
            step.alarm.map(|at| at.0),
        )
    }

    /// For a step that the fence has stopped. Gives the terms on which it has now passed, or else its output.
    async fn try_again(&self, tx: &mut Tx<'_>) -> sqlx::Result<Result<Terms, Option<Stepped>>> {
        Ok(match self.diagnose(tx).await? {
            Mismatch::UnreadNotice { .. } if self.passes_over_a_sequel(tx).await? => Err(None),
            Mismatch::UnreadNotice { inbox_written } => {
                let terms = Terms { inbox_written, then: Ownership::Keep };
                // The row is locked now, so this matches.
                if tx.fence(vec![(self, terms)]).await?.is_empty() {
                    return Err(sqlx::Error::RowNotFound);
                }
                Ok(terms)
            }
            Mismatch::Committed(stepped) => Err(Some(stepped)),
            Mismatch::StaleClaim => {
                // The fault suite's checker must notice an owner that is not fenced off.
                fail::fail_point!("unfenced", |_| Ok(Err((self.step.then == Ownership::Keep)
                    .then(|| self.terms().stepped(Aftermath::default())))));
                Err(None)
            }
        })
    }

    async fn diagnose(&self, tx: &mut Tx<'_>) -> sqlx::Result<Mismatch> {
        tx.lock([self.claim.conversation()]).await?;
        let row = sqlx::query(
            "SELECT epoch, position, owner, inbox_written FROM conversation WHERE id = $1",
        )
        .bind(self.claim.conversation().as_str())
        .fetch_one(tx.sql().await?)
        .await?;
        let position = row.try_get::<i64, _>("position")?.cast_unsigned();
        let inbox_written = row.try_get("inbox_written")?;
        let owned = row.try_get::<Option<String>, _>("owner")?.is_some();
        let (before, after) = self.positions();
        let aftermath = Aftermath::default();
        Ok(match owned {
            _ if row.try_get::<i64, _>("epoch")? != self.claim.epoch() => Mismatch::StaleClaim,
            true if position == before => Mismatch::UnreadNotice { inbox_written },
            _ if position != after => Mismatch::StaleClaim,
            true => Mismatch::Committed(Stepped::Held { inbox_written, aftermath }),
            false => Mismatch::Committed(Stepped::Released(aftermath)),
        })
    }

    /// Whether the step answers a task to which an unread message is addressed. Its sender waits on
    /// that task, so the step is dropped, and the next owner asks the model with that message.
    async fn passes_over_a_sequel(&self, tx: &mut Tx<'_>) -> sqlx::Result<bool> {
        let answered = self.step.entries.iter().filter_map(|entry| match entry {
            Entry::Ended { task, outcome: Outcome::Completed(_), .. } => Some(task),
            _ => None,
        });
        let answered: Vec<_> = answered.collect();
        if answered.is_empty() {
            return Ok(false);
        }
        let unread = inbox::after(tx.sql().await?, &self.claim, self.step.inbox_read)
            .await?
            .unwrap_or_default();
        Ok(unread.iter().any(|(_, notice)| {
            matches!(notice, Notice::Asked(request) if request.continues.as_ref().is_some_and(|task| answered.contains(&task)))
        }))
    }

    /// Moves what the step has read from the inbox to the journal, and keeps its accounts.
    async fn record(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        let (Self { claim, step }, now) = (self, Timestamp::now().0);
        for (position, entry) in (step.position..).zip(&step.entries) {
            tx.defer(&APPEND, (claim.conversation(), position, &claim.org, now, Json(entry)))
                .await?;
        }
        if step.took_notices {
            tx.defer(&FORGET_NOTICES, (claim.conversation(), step.inbox_read)).await?;
        }
        tx.audit(&step.audits).await?;
        for (call, text) in &step.long_results {
            tx.long_result_insert(&claim.org, call, text).await?;
        }
        Ok(())
    }
}
