//! Committing one step of a conversation, behind the epoch's fence.

use std::sync::Arc;

use dispatchd_domain::{
    Audit, CallId, Entry, JOURNAL_FORMAT, Notice, Outcome, Result, TaskId, Timestamp, Usage,
};
use sqlx::{AssertSqlSafe, Row};

use crate::{Aftermath, Claim, Store, engine::Tx, inbox, json::encode, writer::Write};

/// Keeps a statement's parameters, and the number of distinct statements, small.
const ENTRIES_PER_INSERT: usize = 8;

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

impl Write for Commit {
    const NAME: &'static str = "step";
    type Output = Option<Stepped>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        tx.lock_for(&self.claim, &self.step.entries).await?;
        let (mut inbox_written, mut then) = (self.step.inbox_read, self.step.then);
        while !self.advance(tx, inbox_written, then).await? {
            match self.diagnose(tx).await? {
                Mismatch::UnreadNotice { .. } if self.passes_over_a_sequel(tx).await? => {
                    return Ok(None);
                }
                // The row is locked now, so the next try matches.
                Mismatch::UnreadNotice { inbox_written: last } => {
                    (inbox_written, then) = (last, Ownership::Keep)
                }
                Mismatch::Committed(stepped) => return Ok(Some(stepped)),
                Mismatch::StaleClaim => {
                    // The fault suite's checker must notice an owner that is not fenced off.
                    fail::fail_point!("unfenced", |_| Ok((then == Ownership::Keep).then(|| {
                        Stepped::Held { inbox_written, aftermath: Aftermath::default() }
                    })));
                    return Ok(None);
                }
            }
        }

        self.append(tx).await?;
        tx.audit(&self.step.audits).await?;
        let aftermath = tx.carry_out(&self.claim, &self.step.entries).await?;
        for (attempt, spent) in &self.step.settlements {
            tx.budget_settle(&self.claim, *attempt, spent).await?;
        }
        Ok(Some(match then {
            Ownership::Keep => Stepped::Held { inbox_written, aftermath },
            Ownership::Park | Ownership::HandOver => Stepped::Released(aftermath),
        }))
    }
}

impl Commit {
    fn positions(&self) -> sqlx::Result<(i64, i64)> {
        let convert = |position: u64| {
            i64::try_from(position).map_err(|error| sqlx::Error::Encode(error.into()))
        };
        Ok((
            convert(self.step.position)?,
            convert(self.step.position + self.step.entries.len() as u64)?,
        ))
    }

    /// The fence. Matching on `inbox_written` too means that a release cannot miss a notice.
    async fn advance(
        &self,
        tx: &mut Tx<'_>,
        inbox_written: i64,
        then: Ownership,
    ) -> sqlx::Result<bool> {
        let (before, after) = self.positions()?;
        let ended: i64 = self
            .step
            .entries
            .iter()
            .map(|entry| i64::from(matches!(entry, Entry::Ended { .. })))
            .sum();
        let compactions = (before..)
            .zip(&self.step.entries)
            .filter(|(_, entry)| matches!(entry, Entry::Compacted { .. }));
        let done = sqlx::query(
            "UPDATE conversation
             SET position = $4, open_tasks = open_tasks - $6, format = $7, takeovers = 0,
                 owner = CASE WHEN $8 = 1 THEN owner END, wake_at = $9, serving = $10, base = COALESCE($11, base),
                 entangled = $12, alarm_at = $13
             WHERE id = $1 AND epoch = $2 AND position = $3 AND inbox_written = $5 AND owner IS NOT NULL",
        )
        .bind(self.claim.conversation().as_str())
        .bind(self.claim.epoch())
        .bind(before)
        .bind(after)
        .bind(inbox_written)
        .bind(ended)
        .bind(JOURNAL_FORMAT)
        .bind(i64::from(then == Ownership::Keep))
        .bind((then != Ownership::Park).then(|| Timestamp::now().0))
        .bind(self.step.serving.as_ref().map(TaskId::as_str))
        .bind(compactions.last().map(|(position, _)| position))
        .bind(i64::from(self.step.entangled))
        .bind(self.step.alarm.map(|at| at.0))
        .execute(&mut *tx.sql)
        .await?;
        Ok(done.rows_affected() == 1)
    }

    async fn diagnose(&self, tx: &mut Tx<'_>) -> sqlx::Result<Mismatch> {
        tx.lock(self.claim.conversation()).await?;
        let row = sqlx::query(
            "SELECT epoch, position, owner, inbox_written FROM conversation WHERE id = $1",
        )
        .bind(self.claim.conversation().as_str())
        .fetch_one(&mut *tx.sql)
        .await?;
        let (position, inbox_written): (i64, i64) =
            (row.try_get("position")?, row.try_get("inbox_written")?);
        let owned = row.try_get::<Option<String>, _>("owner")?.is_some();
        let (before, after) = self.positions()?;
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
        let unread = inbox::after(&mut *tx.sql, &self.claim, self.step.inbox_read)
            .await?
            .unwrap_or_default();
        Ok(unread.iter().any(|(_, notice)| {
            matches!(notice, Notice::Asked(request) if request.continues.as_ref().is_some_and(|task| answered.contains(&task)))
        }))
    }

    /// Moves what the step has read from the inbox to the journal.
    async fn append(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        let conversation = self.claim.conversation().as_str();
        let (before, _) = self.positions()?;
        for (entries, first) in
            self.step.entries.chunks(ENTRIES_PER_INSERT).zip((before..).step_by(ENTRIES_PER_INSERT))
        {
            let rows: Vec<_> =
                (0..entries.len()).map(|n| format!("($1, $2, $3, $4 + {n}, ${})", n + 5)).collect();
            let sql = format!(
                "INSERT INTO journal (conversation_id, org, created_at, position, entry) VALUES {}",
                rows.join(", ")
            );
            let mut insert = sqlx::query(AssertSqlSafe(sql))
                .bind(conversation)
                .bind(&self.claim.org)
                .bind(Timestamp::now().0)
                .bind(first);
            for entry in entries {
                insert = insert.bind(encode(entry)?);
            }
            insert.execute(&mut *tx.sql).await?;
        }
        for (call, text) in &self.step.long_results {
            tx.long_result_insert(&self.claim.org, call, text).await?;
        }
        if self.step.took_notices {
            let delete =
                sqlx::query("DELETE FROM inbox WHERE conversation_id = $1 AND number <= $2");
            delete.bind(conversation).bind(self.step.inbox_read).execute(&mut *tx.sql).await?;
        }
        Ok(())
    }
}
