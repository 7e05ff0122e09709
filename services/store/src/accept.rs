//! Taking a message in: its dedup key, task and inbox row are one write.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{
    Code, ConversationId, EventSource, NodeId, Request, Result, TaskId, Timestamp,
};

use crate::{
    Aftermath, Claim, Found, Sighting, Store, Wake,
    error::OrStoreError,
    event::Fingerprint,
    opening::{Opening, context_of},
    pause, task,
    tx::Tx,
    writer::BulkWrite,
};

/// The terms on which a request is taken in.
#[derive(Clone, Copy, Debug)]
pub struct Intake {
    pub max_queued: u32,
    pub dedup_for: Duration,
    /// Whether to take its conversation too, if nobody has it.
    pub claim: bool,
    /// Whether it answers an open question, as a person's message does and an event does not.
    pub answers: bool,
    /// Whether to refuse it if it would be one more turn that waits for a worker.
    pub queue_is_full: bool,
}

#[derive(Debug)]
pub struct Accepted {
    /// For a duplicate, the first copy's task. For a message that goes on with a task, that one.
    pub found: Found,
    pub sighting: Sighting,
    pub claim: Option<Claim>,
    /// Wakes the conversation, if the message is new and this node has not claimed it.
    pub aftermath: Aftermath,
}

impl Store {
    /// Stores a request, unless `source` has sent its id before.
    pub async fn task_accept(
        &self,
        request: Arc<Request>,
        source: EventSource,
        intake: Intake,
    ) -> Result<Accepted> {
        let since = Timestamp::now().minus(intake.dedup_for);
        let accept = Accept {
            print: Fingerprint::of(request.clone(), source, since).or_store_error()?,
            request,
            intake,
            claimant: intake.claim.then(|| self.node.clone()),
        };
        self.writer.write(accept).await?
    }
}

struct Accept {
    request: Arc<Request>,
    print: Fingerprint,
    intake: Intake,
    claimant: Option<NodeId>,
}

impl BulkWrite for Accept {
    const NAME: &'static str = "accept";
    type Output = Result<Accepted>;

    fn clashes(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.request, &other.request);
        (ours.message == theirs.message && self.print.key() == other.print.key())
            || (ours.context == theirs.context && context_of(ours) == context_of(theirs))
    }

    fn shares(&self) -> bool {
        true
    }

    async fn run_all(accepts: &[Self], tx: &mut Tx<'_>) -> sqlx::Result<Vec<Self::Output>> {
        let firsts = tx.events_see(accepts.iter().map(|accept| &accept.print).collect()).await?;
        let is_first = |accept: &Self| firsts.contains(&accept.request.task);
        // Most messages are new, and find their conversation at rest.
        let is_plain = |accept: &&Self| {
            is_first(accept) && !accept.intake.queue_is_full && accept.request.continues.is_none()
        };
        let openings = Vec::from_iter(accepts.iter().filter(is_plain).map(|accept| Opening {
            request: &accept.request,
            root: None,
            owner: accept.claimant.as_ref(),
        }));
        let mut opened = tx.conversations_open(&openings).await?.into_iter();

        let mut outputs = Vec::with_capacity(accepts.len());
        for accept in accepts {
            outputs.push(match is_plain(&accept).then(|| opened.next()).flatten().flatten() {
                Some((wake, claim)) => {
                    let conversation = wake.conversation.clone();
                    let task = tx.task_insert(&accept.request, &conversation).await?;
                    Ok(Accepted::first(Found { task, conversation }, claim, wake))
                }
                None if is_first(accept) => accept.join(tx).await?,
                None => Ok(accept.repeat(tx).await?),
            });
        }
        Ok(outputs)
    }
}

impl Accepted {
    fn first(found: Found, claim: Option<Claim>, wake: Wake) -> Self {
        let wakes = Vec::from_iter(claim.is_none().then_some(wake));
        Self {
            found,
            sighting: Sighting::First,
            claim,
            aftermath: Aftermath { wakes, ..Aftermath::default() },
        }
    }
}

impl Accept {
    async fn repeat(&self, tx: &mut Tx<'_>) -> sqlx::Result<Accepted> {
        let (first, sighting) = tx.event_count(&self.print).await?;
        let found = tx.task_status(&first).await?;
        let claim = self.claim(tx, &found.conversation).await?;
        Ok(Accepted { found, sighting, claim, aftermath: Aftermath::default() })
    }

    /// For a first copy that has opened no conversation. Its event follows what becomes of it.
    async fn join(&self, tx: &mut Tx<'_>) -> sqlx::Result<Result<Accepted>> {
        let accepted = self.go_on(tx).await?;
        match &accepted {
            Err(_) => tx.event_unsee(&self.print).await?,
            Ok(Accepted { found, .. }) if *found.task.id() != self.request.task => {
                tx.event_redirect(&self.print, found.task.id()).await?
            }
            Ok(_) => {}
        }
        Ok(accepted)
    }

    /// Takes the request into a conversation that exists.
    async fn go_on(&self, tx: &mut Tx<'_>) -> sqlx::Result<Result<Accepted>> {
        let (request, Intake { max_queued, answers, .. }) = (&self.request, self.intake);
        if self.intake.queue_is_full && !tx.conversation_is_busy(request).await? {
            return Ok(Err(Code::QueueFull.because(
                "Too much work is waiting (limits.queuedTurns), so this was not taken. Send it again in a moment.",
            )));
        }
        let (conversation, open_tasks) = tx.conversation_find(request).await?;
        let (named, is_busy) = (request.continues.as_ref(), open_tasks > 0);
        if let Some(id) = named
            && let Some(ending) = task::ending(tx.sql().await?, id).await?
        {
            return Ok(Err(Code::Unsupported.because(format!(
                "The task {id} is {} and takes no more messages. Send this one with its contextId and no taskId.",
                ending.outcome.state().as_str()
            ))));
        }
        let mut aftermath = Aftermath::default();
        if is_busy
            && answers
            && let Some(asker) =
                tx.question_answer(&conversation, named, &request.parts, &mut aftermath).await?
        {
            let found = tx.task_status(named.unwrap_or(&asker)).await?;
            return Ok(Ok(Accepted { found, sighting: Sighting::First, claim: None, aftermath }));
        }
        // One of the open tasks is being answered, and the rest are queued.
        if open_tasks > i64::from(max_queued) {
            return Ok(Err(Code::QueueFull.because(format!(
                "This conversation already has {max_queued} messages waiting (limits.queuedMessages). \
                 Send again when one has been answered."
            ))));
        }

        let wake = tx.ask(&conversation, request).await?;
        let claim = self.claim(tx, &conversation).await?;
        let task = tx.task_insert(request, &conversation).await?;
        let found = match is_busy {
            true => tx.task_status(named.unwrap_or(task.id())).await?,
            false => Found { task, conversation },
        };
        Ok(Ok(Accepted::first(found, claim, wake)))
    }

    async fn claim(
        &self,
        tx: &mut Tx<'_>,
        conversation: &ConversationId,
    ) -> sqlx::Result<Option<Claim>> {
        match &self.claimant {
            Some(node) => tx.claim(conversation, node, None).await,
            None => Ok(None),
        }
    }
}

impl Tx<'_> {
    /// A task with what it waits for.
    async fn task_status(&mut self, id: &TaskId) -> sqlx::Result<Found> {
        let mut found =
            task::by_id(self.sql().await?, id).await?.ok_or(sqlx::Error::RowNotFound)?;
        if found.task.outcome.is_none() {
            found.task.pauses = pause::holding_up(self.sql().await?, id).await?;
        }
        Ok(found)
    }
}
