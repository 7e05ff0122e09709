//! Committing one step of a conversation, behind the epoch's fence.

use std::sync::Arc;

use dispatchd_domain::{Entry, JOURNAL_FORMAT, Outcome, Request, Result, TaskId, Timestamp, Usage};
use sqlx::{AssertSqlSafe, Row};

use crate::{
    Aftermath, Claim, Ending, Store,
    engine::Tx,
    json::encode,
    task::{self, Found},
    writer::Write,
};

/// Keeps a statement's parameters, and the number of distinct statements, small.
const ENTRIES_PER_INSERT: usize = 8;

#[derive(Debug)]
pub struct Step {
    /// The length of the journal before these entries.
    pub position: u64,
    pub entries: Vec<Entry>,
    /// The notices that these entries cover, by number. Its end is the last one read.
    pub notices: std::ops::RangeInclusive<i64>,
    /// Give the conversation up, unless a notice is unread.
    pub release: bool,
}

#[derive(Debug)]
pub enum Stepped {
    Held {
        inbox_written: i64,
        aftermath: Aftermath,
    },
    Released(Aftermath),
    /// Another claim has been made. Nothing was written.
    Fenced,
}

impl Store {
    /// Appends the entries and does what they say: stores delegated tasks, ends tasks and tells
    /// their parents. After an error it is safe to send the same step again.
    pub async fn step_commit(&self, claim: &Claim, step: &Arc<Step>) -> Result<Stepped> {
        self.writer.write(Commit { claim: claim.clone(), step: step.clone() }).await
    }
}

struct Commit {
    claim: Claim,
    step: Arc<Step>,
}

impl Write for Commit {
    const NAME: &'static str = "step";
    type Output = Stepped;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Stepped> {
        for entry in &self.step.entries {
            if let Entry::Ended { reply_to: Some(call), .. } = entry {
                tx.lock(&call.conversation).await?;
            }
        }

        let (mut inbox_written, mut release) = (*self.step.notices.end(), self.step.release);
        if !self.advance(tx, inbox_written, release).await? {
            inbox_written = match self.diagnose(tx).await? {
                Ok(unread) => unread,
                Err(stepped) => return Ok(stepped),
            };
            release = false;
            if !self.advance(tx, inbox_written, release).await? {
                return Ok(Stepped::Fenced);
            }
        }

        self.append(tx).await?;
        let mut aftermath = Aftermath::default();
        for entry in &self.step.entries {
            match entry {
                Entry::CallDelegated { request, .. } => {
                    self.delegate(tx, request, &mut aftermath).await?
                }
                Entry::Ended { task, reply_to, outcome, usage } => {
                    let Some(ending) = tx.task_end(task, outcome, *usage).await? else { continue };
                    aftermath.endings.push(ending);
                    if reply_to.is_some() {
                        let child = task::by_id(&mut *tx.sql, task)
                            .await?
                            .ok_or(sqlx::Error::RowNotFound)?;
                        aftermath.wakes.extend(tx.answer_parent(child.task).await?);
                    }
                }
                Entry::Asked(_)
                | Entry::Replied(_)
                | Entry::CallStarted { .. }
                | Entry::CallEnded { .. }
                | Entry::CallAnswered { .. } => {}
            }
        }
        Ok(if release {
            Stepped::Released(aftermath)
        } else {
            Stepped::Held { inbox_written, aftermath }
        })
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
        release: bool,
    ) -> sqlx::Result<bool> {
        macro_rules! advance {
            ($also:literal) => {
                concat!(
                    "UPDATE conversation SET position = $4, open_tasks = open_tasks - $6, format = $7, takeovers = 0",
                    $also,
                    " WHERE id = $1 AND epoch = $2 AND position = $3 AND inbox_written = $5 AND owner IS NOT NULL"
                )
            };
        }
        let (before, after) = self.positions()?;
        let ended: i64 = self
            .step
            .entries
            .iter()
            .map(|entry| i64::from(matches!(entry, Entry::Ended { .. })))
            .sum();
        let done = sqlx::query(if release {
            advance!(", owner = NULL, wake_at = NULL")
        } else {
            advance!("")
        })
        .bind(self.claim.conversation().as_str())
        .bind(self.claim.epoch())
        .bind(before)
        .bind(after)
        .bind(inbox_written)
        .bind(ended)
        .bind(JOURNAL_FORMAT)
        .execute(&mut *tx.sql)
        .await?;
        Ok(done.rows_affected() == 1)
    }

    /// Why the fence did not match: the number of an unread notice, or else the step's result.
    async fn diagnose(&self, tx: &mut Tx<'_>) -> sqlx::Result<Result<i64, Stepped>> {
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
        Ok(if row.try_get::<i64, _>("epoch")? != self.claim.epoch() {
            Err(Stepped::Fenced)
        } else if owned && position == before {
            Ok(inbox_written)
        } else if position != after {
            Err(Stepped::Fenced)
        } else {
            // An earlier try of this step did commit. Sweepers make up for its lost aftermath.
            let aftermath = Aftermath::default();
            Err(if owned {
                Stepped::Held { inbox_written, aftermath }
            } else {
                Stepped::Released(aftermath)
            })
        })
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
        if !self.step.notices.is_empty() {
            let delete =
                sqlx::query("DELETE FROM inbox WHERE conversation_id = $1 AND number <= $2");
            delete.bind(conversation).bind(self.step.notices.end()).execute(&mut *tx.sql).await?;
        }
        Ok(())
    }

    /// A canceled task gets no new children. Its cancel notice closes the call.
    async fn delegate(
        &self,
        tx: &mut Tx<'_>,
        request: &Arc<Request>,
        aftermath: &mut Aftermath,
    ) -> sqlx::Result<()> {
        let Some(parent) = &request.parent else { return Ok(()) };
        if let Some(Found { task, .. }) = task::by_id(&mut *tx.sql, &parent.task).await?
            && task.outcome.is_none()
        {
            aftermath.wakes.push(tx.task_delegate(request, self.claim.root()).await?);
        }
        Ok(())
    }
}

impl Tx<'_> {
    /// Ends a task, once. If a cancel has ended it already, only records what it spent.
    pub(crate) async fn task_end(
        &mut self,
        task: &TaskId,
        outcome: &Outcome,
        usage: Usage,
    ) -> sqlx::Result<Option<Ending>> {
        let at = Timestamp::now();
        let ended = sqlx::query(
            "UPDATE task SET state = $2, outcome = $3, usage = $4, updated_at = $5 WHERE id = $1 AND state = 'working'",
        )
        .bind(task.as_str())
        .bind(outcome.state().as_str())
        .bind(encode(outcome)?)
        .bind(encode(&usage)?)
        .bind(at.0)
        .execute(&mut *self.sql)
        .await?;
        if ended.rows_affected() == 1 {
            return Ok(Some(Ending { task: task.clone(), outcome: outcome.clone(), usage, at }));
        }
        if usage != Usage::default() {
            let record = sqlx::query("UPDATE task SET usage = $2 WHERE id = $1");
            record.bind(task.as_str()).bind(encode(&usage)?).execute(&mut *self.sql).await?;
        }
        Ok(None)
    }
}
