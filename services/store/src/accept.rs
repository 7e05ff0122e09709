//! Taking a message in: its dedup key, task and inbox row are one write.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{
    Address, Code, ConversationId, EventSource, JOURNAL_FORMAT, NodeId, Notice, Request, Result,
    Task, TaskId, Timestamp, Usage,
};
use sqlx::{Any, Row, any::AnyArguments, query::Query};

use crate::{
    Aftermath, Cause, Claim, Found, Sighting, Store, Wake,
    engine::Tx,
    error::OrStoreError,
    event::Fingerprint,
    inbox::wake_at,
    json::{Columns, encode},
    pause, task,
    writer::Write,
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
            print: Fingerprint::of(&request, source, since).or_store_error()?,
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

impl Write for Accept {
    const NAME: &'static str = "accept";
    type Output = Result<Accepted>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let request = &self.request;
        if let Some((first, sighting)) = tx.event_see(request, &self.print).await? {
            let found = tx.task_status(&first).await?;
            let claim = self.claim(tx, &found.conversation).await?;
            return Ok(Ok(Accepted { found, sighting, claim, aftermath: Aftermath::default() }));
        }

        if self.intake.queue_is_full && !tx.conversation_is_busy(request).await? {
            tx.event_unsee(request, &self.print).await?;
            return Ok(Err(Code::QueueFull.because(
                "Too much work is waiting (limits.queuedTurns), so this was not taken. Send it again in a moment.",
            )));
        }
        let Some(wake) = tx.conversation_begin(request, None, self.claimant.as_ref()).await? else {
            let accepted = self.go_on(tx).await?;
            match &accepted {
                Err(_) => tx.event_unsee(request, &self.print).await?,
                Ok(Accepted { found, .. }) if *found.task.id() != request.task => {
                    tx.event_redirect(request, &self.print, found.task.id()).await?
                }
                Ok(_) => {}
            }
            return Ok(accepted);
        };
        let conversation = wake.conversation.clone();
        let claim = self.claimant.as_ref().map(|_| Claim::of_new(conversation.clone(), request));
        let task = tx.task_insert(request, &conversation).await?;
        Ok(Ok(Accepted::first(Found { task, conversation }, claim, wake)))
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
    /// Takes the request into a conversation that exists.
    async fn go_on(&self, tx: &mut Tx<'_>) -> sqlx::Result<Result<Accepted>> {
        let (request, Intake { max_queued, answers, .. }) = (&self.request, self.intake);
        let (conversation, open_tasks) = tx.conversation_find(request).await?;
        let (named, is_busy) = (request.continues.as_ref(), open_tasks > 0);
        if let Some(id) = named
            && let Some(ending) = task::ending(&mut *tx.sql, id).await?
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
        let mut found = task::by_id(&mut *self.sql, id).await?.ok_or(sqlx::Error::RowNotFound)?;
        if found.task.outcome.is_none() {
            found.task.pauses = pause::holding_up(&mut *self.sql, id).await?;
        }
        Ok(found)
    }

    /// Stores the request that a step delegates.
    pub(crate) async fn task_delegate(
        &mut self,
        request: &Arc<Request>,
        root: &ConversationId,
    ) -> sqlx::Result<Wake> {
        let wake = match self.conversation_begin(request, Some(root), None).await? {
            Some(wake) => wake,
            None => {
                let (conversation, _) = self.conversation_find(request).await?;
                self.ask(&conversation, request).await?
            }
        };
        self.task_insert(request, &wake.conversation).await?;
        Ok(wake)
    }

    /// Makes a conversation with `request` in its inbox. Gives `None` if the context has one already.
    async fn conversation_begin(
        &mut self,
        request: &Arc<Request>,
        root: Option<&ConversationId>,
        owner: Option<&NodeId>,
    ) -> sqlx::Result<Option<Wake>> {
        let id = ConversationId::generate();
        let inserted = sqlx::query(
            "INSERT INTO conversation
               (id, org, subject, app, context_id, root_id, format, owner, wake_at, epoch, inbox_written, open_tasks)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 1, 1, 1)
             ON CONFLICT (org, subject, app, context_id) DO NOTHING",
        )
        .bind(id.as_str())
        .bind(&request.principal.org)
        .bind(&request.principal.subject)
        .bind(request.app.as_str())
        .bind(request.context.as_str())
        .bind(root.unwrap_or(&id).as_str())
        .bind(JOURNAL_FORMAT)
        .bind(owner.map(NodeId::as_str))
        .bind(wake_at())
        .execute(&mut *self.sql)
        .await?;
        if inserted.rows_affected() == 0 {
            return Ok(None);
        }
        let cause = Cause::Asked(request.clone());
        let wake = Wake {
            conversation: id,
            app: request.app.clone(),
            owner: owner.cloned(),
            number: 1,
            cause,
        };
        self.inbox_insert(&wake, &Notice::Asked(request.clone())).await?;
        Ok(Some(wake))
    }

    async fn conversation_is_busy(&mut self, request: &Request) -> sqlx::Result<bool> {
        let busy = "SELECT 1 FROM conversation
                    WHERE org = $1 AND subject = $2 AND app = $3 AND context_id = $4 AND open_tasks > 0";
        Ok(in_context(busy, request).fetch_optional(&mut *self.sql).await?.is_some())
    }

    /// Locks the request's conversation, and gives its id and the number of its open tasks.
    async fn conversation_find(
        &mut self,
        request: &Request,
    ) -> sqlx::Result<(ConversationId, i64)> {
        // An update that changes nothing is the one way to lock a row that both engines have.
        let lock = "UPDATE conversation SET open_tasks = open_tasks
                    WHERE org = $1 AND subject = $2 AND app = $3 AND context_id = $4 RETURNING id, open_tasks";
        let row = in_context(lock, request).fetch_one(&mut *self.sql).await?;
        Ok((row.id("id")?, row.try_get("open_tasks")?))
    }

    async fn ask(
        &mut self,
        conversation: &ConversationId,
        request: &Arc<Request>,
    ) -> sqlx::Result<Wake> {
        self.inbox_append(
            conversation,
            &Notice::Asked(request.clone()),
            Cause::Asked(request.clone()),
        )
        .await
    }

    async fn task_insert(
        &mut self,
        request: &Arc<Request>,
        conversation: &ConversationId,
    ) -> sqlx::Result<Task> {
        let (now, chat) =
            (Timestamp::now(), request.chat.as_deref().filter(|_| request.parent.is_none()));
        sqlx::query(
            "INSERT INTO task
               (id, org, subject, app, conversation_id, root_id, parent_id, request, created_at, updated_at, state,
                chat, thread, address)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9, 'working', $10, $11, $12)",
        )
        .bind(request.task.as_str())
        .bind(&request.principal.org)
        .bind(&request.principal.subject)
        .bind(request.app.as_str())
        .bind(conversation.as_str())
        .bind(request.root.as_str())
        .bind(request.parent.as_ref().map(|parent| parent.task.as_str()))
        .bind(encode(request)?)
        .bind(now.0)
        .bind(chat.map(Address::chat_key))
        .bind(chat.map(Address::thread_key))
        .bind(chat.map(encode).transpose()?)
        .execute(&mut *self.sql)
        .await?;
        Ok(Task {
            request: request.clone(),
            outcome: None,
            pauses: Vec::new(),
            usage: Usage::default(),
            has_files: false,
            created_at: now,
            updated_at: now,
        })
    }
}

/// The statement, with the key of the request's conversation as its four values.
fn in_context(sql: &'static str, request: &Request) -> Query<'static, Any, AnyArguments> {
    sqlx::query(sql)
        .bind(&request.principal.org)
        .bind(&request.principal.subject)
        .bind(request.app.as_str())
        .bind(request.context.as_str())
}
