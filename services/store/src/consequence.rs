//! What a step's entries change outside its own conversation, in the same write.

use std::sync::Arc;

use dispatchd_domain::{Address, Entry, Letter, Outcome, Request, TaskId, Timestamp, Usage};
use sqlx::{AssertSqlSafe, Row};

use crate::{
    Aftermath, Claim, Ending, Posting, Wake,
    engine::Tx,
    json::{Columns, encode},
    task,
};

impl Tx<'_> {
    /// Takes the locks that the entries need above their own conversation.
    pub(crate) async fn lock_for(&mut self, claim: &Claim, entries: &[Entry]) -> sqlx::Result<()> {
        if entries.iter().any(|entry| matches!(entry, Entry::Paused { .. } | Entry::Dismissed(_))) {
            self.lock(claim.root()).await?;
        }
        for entry in entries {
            if let Entry::Ended { reply_to: Some(call), .. } = entry {
                self.lock(&call.conversation).await?;
            }
        }
        Ok(())
    }

    /// Does what the entries say.
    pub(crate) async fn carry_out(
        &mut self,
        claim: &Claim,
        entries: &[Entry],
    ) -> sqlx::Result<Aftermath> {
        let (mut aftermath, mut answers) = (Aftermath::default(), Answers::default());
        for entry in entries {
            match entry {
                Entry::CallDelegated { request, .. } => {
                    aftermath.wakes.extend(self.delegate(claim, request).await?)
                }
                Entry::Ended { task, reply_to, outcome, usage, own_usage } => {
                    let Some((ending, chat)) =
                        self.task_end(task, outcome, (*usage, *own_usage)).await?
                    else {
                        continue;
                    };
                    answers.add(chat, &ending);
                    aftermath.endings.push(ending);
                    if reply_to.is_some() {
                        let child = task::by_id(&mut *self.sql, task)
                            .await?
                            .ok_or(sqlx::Error::RowNotFound)?;
                        aftermath.wakes.extend(self.answer_parent(child.task).await?);
                    }
                }
                Entry::Paused { pause, .. } => {
                    self.pause_open(claim, pause, &mut aftermath).await?
                }
                Entry::SetAside { task, text } => {
                    answers.withdraw(&Outcome::Completed(text.clone()));
                    if !text.trim().is_empty() {
                        self.post_for(task, Letter::Interim(text.clone())).await?;
                    }
                }
                Entry::Dismissed(child) => {
                    if let Some(child) = task::by_id(&mut *self.sql, child).await? {
                        self.tree_end(&child, Outcome::Canceled, &mut aftermath).await?;
                    }
                }
                Entry::Asked(_)
                | Entry::Replied(_)
                | Entry::Unanswered { .. }
                | Entry::Compacted { .. }
                | Entry::CallStopped { .. }
                | Entry::CallAwaits { .. }
                | Entry::Reported { .. }
                | Entry::Resumed { .. }
                | Entry::CallStarted { .. }
                | Entry::CallEnded { .. }
                | Entry::CallAnswered { .. } => {}
            }
        }
        for answer in &answers.0 {
            self.post(answer).await?;
        }
        Ok(aftermath)
    }

    /// A canceled task gets no new children. Its cancel notice closes the call.
    async fn delegate(
        &mut self,
        claim: &Claim,
        request: &Arc<Request>,
    ) -> sqlx::Result<Option<Wake>> {
        match &request.parent {
            Some(parent) if task::ending(&mut *self.sql, &parent.task).await?.is_none() => {
                self.task_delegate(request, claim.root()).await.map(Some)
            }
            Some(_) | None => Ok(None),
        }
    }

    /// Ends a task, once. If a cancel has ended it already, only records what it spent. The caller
    /// owes the ending to the chat that is given with it.
    pub(crate) async fn task_end(
        &mut self,
        task: &TaskId,
        outcome: &Outcome,
        (usage, own): (Usage, Usage),
    ) -> sqlx::Result<Option<(Ending, Option<Address>)>> {
        const SPENT: &str = "UPDATE task SET usage = $2, input_tokens = $3, output_tokens = $4,
                             cache_read_tokens = $5, cache_write_tokens = $6, usd = $7";
        // A provider can report any number, and sums of these must not overflow.
        let tokens = |count: u64| i64::from(u32::try_from(count).unwrap_or(u32::MAX));
        let whole = encode(&usage)?;
        let spent = |rest: &str| {
            let query = sqlx::query(AssertSqlSafe(format!("{SPENT}{rest}")));
            [own.input, own.output, own.cache_read, own.cache_write]
                .into_iter()
                .fold(query.bind(task.as_str()).bind(&whole), |query, count| {
                    query.bind(tokens(count))
                })
                .bind(own.usd)
        };

        let at = Timestamp::now();
        let ended = spent(
            ", state = $8, outcome = $9, updated_at = $10 WHERE id = $1 AND state = 'working'
             RETURNING address, app, created_at, file_bytes, has_webhooks, recall",
        )
        .bind(outcome.state().as_str())
        .bind(encode(outcome)?)
        .bind(at.0)
        .fetch_optional(&mut *self.sql)
        .await?;
        if let Some(row) = ended {
            let (app, accepted_at) = (row.id("app")?, Timestamp(row.try_get("created_at")?));
            let ending = Ending {
                task: task.clone(),
                app,
                outcome: outcome.clone(),
                usage,
                has_files: row.flag("file_bytes")?,
                accepted_at,
                at,
            };
            if row.flag("has_webhooks")? {
                self.webhooks_tell(task, true).await?;
            }
            let recall: Option<Letter> = row.json("recall")?;
            if let Some(recall) = recall.filter(|_| !matches!(outcome, Outcome::Completed(_))) {
                self.recall(task, recall).await?;
            }
            return Ok(Some((ending, row.json("address")?)));
        }
        if usage != Usage::default() {
            spent(" WHERE id = $1").execute(&mut *self.sql).await?;
        }
        Ok(None)
    }
}

/// What one step owes to chats. Messages that have joined a turn end with it, and their thread gets its answer once.
#[derive(Default)]
struct Answers(Vec<Posting>);

impl Answers {
    /// A turn's own task ends last, and it is the one that has the draft.
    fn add(&mut self, chat: Option<Address>, ending: &Ending) {
        if let Some(chat) = chat {
            self.withdraw(&ending.outcome);
            self.0.push(ending.posting(chat));
        }
    }

    fn withdraw(&mut self, outcome: &Outcome) {
        self.0
            .retain(|earlier| !matches!(&earlier.letter, Letter::Answer(same) if same == outcome));
    }
}

impl Ending {
    pub(crate) fn posting(&self, chat: Address) -> Posting {
        Posting::new(chat, Letter::Answer(self.outcome.clone())).about(&self.task)
    }
}
