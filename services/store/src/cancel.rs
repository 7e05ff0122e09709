//! Canceling a task and all that it has delegated, in one write.

use dispatchd_domain::{Notice, Outcome, Result, Task, Usage};

use crate::{Aftermath, Cause, Found, Store, engine::Tx, task, writer::Write};

impl Store {
    /// Gives the canceled task, or `None` if it had ended already.
    pub async fn task_cancel(&self, found: Found) -> Result<Option<(Task, Aftermath)>> {
        self.writer.write(Cancel(found)).await
    }
}

struct Cancel(Found);

impl Write for Cancel {
    const NAME: &'static str = "cancel";
    type Output = Option<(Task, Aftermath)>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let top = &self.0.task;
        if let Some(call) = top.request.reply_to() {
            tx.lock(&call.conversation).await?;
        }

        let mut aftermath = Aftermath::default();
        let mut open = vec![self.0.clone()];
        while let Some(Found { task, conversation }) = open.pop() {
            // With the row locked and the task ended, the list of its children is final.
            tx.lock(&conversation).await?;
            let Some(ending) = tx.task_end(task.id(), &Outcome::Canceled, Usage::default()).await?
            else {
                continue;
            };
            aftermath.endings.push(ending);
            open.extend(task::working_children(&mut *tx.sql, task.id()).await?);
            let notice = Notice::Canceled(task.id().clone());
            aftermath.wakes.push(
                tx.inbox_append(&conversation, &notice, Cause::Canceled(task.request)).await?,
            );
        }

        let Some(ending) = aftermath.endings.first() else { return Ok(None) };
        let canceled =
            Task { outcome: Some(Outcome::Canceled), updated_at: ending.at, ..top.clone() };
        aftermath.wakes.extend(tx.answer_parent(canceled.clone()).await?);
        Ok(Some((canceled, aftermath)))
    }
}
