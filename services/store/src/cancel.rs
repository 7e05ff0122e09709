//! Ending a task from outside its turn, with all that it has delegated, in one write.

use dispatchd_domain::{Audit, Error, Notice, Outcome, Result, Task};

use crate::{
    Aftermath, Awake, Cause, Found, Store,
    ending::{End, Ended},
    task,
    tx::Tx,
    writer::Write,
};

impl Store {
    /// Gives the canceled task, or `None` if it had ended already.
    pub async fn task_cancel(
        &self,
        found: Found,
        audit: Audit,
    ) -> Result<Option<(Task, Aftermath)>> {
        self.writer.write(Cancel { found, audit }).await
    }

    /// Fails the task that a conversation's owners keep dying on, unless the conversation has
    /// changed since `seen`. The journal is not read, since reading it may be what kills them.
    pub async fn conversation_give_up(&self, seen: Awake, cause: Error) -> Result<Aftermath> {
        self.writer.write(GiveUp { seen, cause }).await
    }
}

struct Cancel {
    found: Found,
    audit: Audit,
}

impl Write for Cancel {
    const NAME: &'static str = "cancel";
    type Output = Option<(Task, Aftermath)>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        tx.lock_above(&self.found).await?;
        let ended = tx.end_and_answer(&self.found, Outcome::Canceled).await?;
        if ended.is_some() {
            tx.audit(std::slice::from_ref(&self.audit)).await?;
        }
        Ok(ended)
    }
}

struct GiveUp {
    seen: Awake,
    cause: Error,
}

impl Write for GiveUp {
    const NAME: &'static str = "give up";
    type Output = Aftermath;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Aftermath> {
        let culprit = task::in_turn(tx.sql().await?, &self.seen.conversation).await?;
        if let Some(culprit) = &culprit {
            tx.lock_above(culprit).await?;
        }
        // With nobody left to answer, the conversation sleeps until its next message.
        let released = sqlx::query(
            "UPDATE conversation
             SET owner = NULL, epoch = epoch + 1, takeovers = 0, wake_at = CASE WHEN $4 = 1 THEN wake_at END
             WHERE id = $1 AND epoch = $2 AND inbox_written = $3 AND owner IS NOT NULL",
        )
        .bind(self.seen.conversation.as_str())
        .bind(self.seen.epoch)
        .bind(self.seen.inbox_written)
        .bind(i64::from(culprit.is_some()))
        .execute(tx.sql().await?)
        .await?;
        let Some(culprit) = culprit.filter(|_| released.rows_affected() == 1) else {
            return Ok(Aftermath::default());
        };
        let ended = tx.end_and_answer(&culprit, Outcome::Failed(self.cause.clone())).await?;
        Ok(ended.map(|(_, aftermath)| aftermath).unwrap_or_default())
    }
}

impl Tx<'_> {
    async fn lock_above(&mut self, Found { task, conversation }: &Found) -> sqlx::Result<()> {
        self.lock_tree(conversation).await?;
        match task.request.reply_to() {
            Some(call) => self.lock([&call.conversation]).await,
            None => Ok(()),
        }
    }

    async fn end_and_answer(
        &mut self,
        top: &Found,
        outcome: Outcome,
    ) -> sqlx::Result<Option<(Task, Aftermath)>> {
        let mut aftermath = Aftermath::default();
        self.tree_end(top, outcome.clone(), &mut aftermath).await?;
        let Some(ending) = aftermath.endings.first() else { return Ok(None) };
        let ended = Task {
            outcome: Some(outcome),
            pauses: Vec::new(),
            updated_at: ending.at,
            ..top.task.clone()
        };
        aftermath.wakes.extend(self.answer_parent(ended.clone()).await?);
        Ok(Some((ended, aftermath)))
    }

    /// Ends `top` with `outcome`, cancels its descendants, voids their pauses, and tells each one's
    /// turn to stop.
    pub(crate) async fn tree_end(
        &mut self,
        top: &Found,
        outcome: Outcome,
        aftermath: &mut Aftermath,
    ) -> sqlx::Result<()> {
        let (mut open, mut answers) = (vec![(top.clone(), outcome)], Vec::new());
        while let Some((Found { task, conversation }, outcome)) = open.pop() {
            // With the row locked and the task ended, the list of its children is final.
            self.lock([&conversation]).await?;
            let (usage, own_usage) = Default::default();
            let end = End { task: task.id(), outcome: &outcome, usage, own_usage };
            let Some(Ended { ending, chat, .. }) = self.task_end(end).await? else {
                continue;
            };
            answers.extend(chat.map(|chat| ending.posting(chat)));
            aftermath.endings.push(ending);
            self.pauses_void(&task.request, aftermath).await?;
            let children = task::working_children(self.sql().await?, task.id()).await?;
            open.extend(children.into_iter().map(|child| (child, Outcome::Canceled)));
            let notice = Notice::Canceled(task.id().clone());
            aftermath.wakes.push(
                self.inbox_append(&conversation, &notice, Cause::Canceled(task.request)).await?,
            );
        }
        for answer in &answers {
            self.post(answer).await?;
        }
        Ok(())
    }
}
