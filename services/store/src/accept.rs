//! Taking a message in: its dedup key, task and inbox row are one write.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{
    Code, ConversationId, EventSource, JOURNAL_FORMAT, NodeId, Notice, Request, Result, Task,
    Timestamp, Usage,
};
use sqlx::Row;

use crate::{
    Cause, Claim, Found, Sighting, Store, Wake,
    engine::Tx,
    error::OrStoreError,
    event::Fingerprint,
    inbox::wake_at,
    json::{Columns, encode},
    task,
    writer::Write,
};

/// The terms on which a request is taken in.
#[derive(Clone, Copy, Debug)]
pub struct Intake {
    pub max_queued: u32,
    pub dedup_for: Duration,
    /// Whether to take its conversation too, if nobody has it.
    pub claim: bool,
}

#[derive(Debug)]
pub struct Accepted {
    /// For a duplicate, the first copy's task.
    pub found: Found,
    pub sighting: Sighting,
    pub claim: Option<Claim>,
    /// Set when the message is new and this node did not claim its conversation.
    pub wake: Option<Wake>,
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
            max_queued: intake.max_queued,
            claimant: intake.claim.then(|| self.node.clone()),
        };
        self.writer.write(accept).await?
    }
}

struct Accept {
    request: Arc<Request>,
    print: Fingerprint,
    max_queued: u32,
    claimant: Option<NodeId>,
}

impl Write for Accept {
    const NAME: &'static str = "accept";
    type Output = Result<Accepted>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let request = &self.request;
        if let Some((first, sighting)) = tx.event_see(request, &self.print).await? {
            let found = task::by_id(&mut *tx.sql, &first).await?.ok_or(sqlx::Error::RowNotFound)?;
            let claim = self.claim(tx, &found.conversation).await?;
            return Ok(Ok(Accepted { found, sighting, claim, wake: None }));
        }

        let (wake, claim) = match tx
            .conversation_begin(request, None, self.claimant.as_ref())
            .await?
        {
            Some(wake) => {
                let claim = self
                    .claimant
                    .as_ref()
                    .map(|_| Claim::of_new(wake.conversation.clone(), request));
                (wake, claim)
            }
            None => {
                let (conversation, open_tasks) = tx.conversation_find(request).await?;
                // One of the open tasks is being answered, and the rest are queued.
                if open_tasks > i64::from(self.max_queued) {
                    tx.event_unsee(request, &self.print).await?;
                    return Ok(Err(Code::QueueFull.because(format!(
                        "This conversation already has {} messages waiting (limits.queuedMessages). \
                         Send again when one has been answered.",
                        self.max_queued
                    ))));
                }
                (tx.ask(&conversation, request).await?, self.claim(tx, &conversation).await?)
            }
        };
        let task = tx.task_insert(request, &wake.conversation).await?;
        let found = Found { task, conversation: wake.conversation.clone() };
        let wake = claim.is_none().then_some(wake);
        Ok(Ok(Accepted { found, sighting: Sighting::First, claim, wake }))
    }
}

impl Accept {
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

    /// Locks the request's conversation, and gives its id and the number of its open tasks.
    async fn conversation_find(
        &mut self,
        request: &Request,
    ) -> sqlx::Result<(ConversationId, i64)> {
        // An update that changes nothing is the one way to lock a row that both engines have.
        let row = sqlx::query(
            "UPDATE conversation SET open_tasks = open_tasks
             WHERE org = $1 AND subject = $2 AND app = $3 AND context_id = $4 RETURNING id, open_tasks",
        )
        .bind(&request.principal.org)
        .bind(&request.principal.subject)
        .bind(request.app.as_str())
        .bind(request.context.as_str())
        .fetch_one(&mut *self.sql)
        .await?;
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
        let now = Timestamp::now();
        sqlx::query(
            "INSERT INTO task
               (id, org, subject, app, conversation_id, root_id, parent_id, request, created_at, updated_at, state)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $9, 'working')",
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
        .execute(&mut *self.sql)
        .await?;
        Ok(Task {
            request: request.clone(),
            outcome: None,
            usage: Usage::default(),
            created_at: now,
            updated_at: now,
        })
    }
}
