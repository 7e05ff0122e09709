//! Giving a request its conversation, its task and its place in the inbox.

use std::{collections::HashMap, sync::Arc};

use dispatchd_domain::{
    Address, ConversationId, JOURNAL_FORMAT, NodeId, Notice, Request, Task, Timestamp, Usage,
};
use sqlx::{
    Any, Row,
    any::{AnyArguments, AnyRow},
    query::Query,
};

use crate::{
    Cause, Claim, Wake,
    bulk::{Bulk, Json, Rows},
    inbox::wake_at,
    json::Columns,
    tx::Tx,
};

/// A conversation at rest has no owner and no pause, so nothing is left to decide about a message to it.
static OPEN: Bulk = Bulk::new("id, org, subject, app, context_id, root_id, owner, format BIGINT, wake_at BIGINT", "INSERT INTO conversation
            (id, org, subject, app, context_id, root_id, owner, format, wake_at, epoch, inbox_written, open_tasks)
          SELECT *, 1, 1, 1 FROM given WHERE TRUE
          ON CONFLICT (org, subject, app, context_id) DO UPDATE
          SET owner = excluded.owner, wake_at = excluded.wake_at, open_tasks = 1,
              inbox_written = conversation.inbox_written + 1,
              epoch = conversation.epoch + CASE WHEN excluded.owner IS NULL THEN 0 ELSE 1 END
          WHERE conversation.wake_at IS NULL AND conversation.open_tasks = 0 AND conversation.format <= excluded.format
          RETURNING id, org, subject, app, context_id, root_id, epoch, inbox_written, position");

static INSERT_TASK: Bulk = Bulk::new("id, org, subject, app, conversation_id, root_id, parent_id, chat, thread, address, title, at BIGINT, request", "INSERT INTO task
            (id, org, subject, app, conversation_id, root_id, parent_id, chat, thread, address, title, created_at, request, updated_at, state)
          SELECT *, at, 'working' FROM given");

pub(crate) struct Opening<'a> {
    pub(crate) request: &'a Arc<Request>,
    /// For a delegated request, the conversation at the top of its tree.
    pub(crate) root: Option<&'a ConversationId>,
    /// The node that is to have the conversation at once.
    pub(crate) owner: Option<&'a NodeId>,
}

/// What tells a request's conversation from all others.
pub(crate) fn context_of(request: &Request) -> [&str; 4] {
    let Request { principal, app, context, .. } = request;
    [&principal.org, &principal.subject, app.as_str(), context.as_str()]
}

impl Tx<'_> {
    /// Puts each request in the inbox of its conversation, if that is new or at rest. No two may have one context.
    pub(crate) async fn conversations_open(
        &mut self,
        openings: &[Opening<'_>],
    ) -> sqlx::Result<Vec<Option<(Wake, Option<Claim>)>>> {
        // So that two batches lock their rows in one order.
        let mut sorted = Vec::from_iter(openings);
        sorted.sort_by_key(|opening| context_of(opening.request));
        let rows = Rows::of(sorted.into_iter().map(|Opening { request, root, owner }| {
            let (id, [org, subject, app, context]) =
                (ConversationId::generate(), context_of(request));
            let root = root.unwrap_or(&id).clone();
            (id, org, subject, app, context, root, owner, JOURNAL_FORMAT, wake_at())
        }))?;
        let read = |row: AnyRow| {
            let key = ["org", "subject", "app", "context_id"].map(|column| row.try_get(column));
            Ok((key.into_iter().collect::<sqlx::Result<Vec<String>>>()?, Claim::read(&row)?))
        };
        let mut opened = HashMap::<_, _>::from_iter(self.bulk(&OPEN, rows, read).await?);

        let mut outcomes = Vec::with_capacity(openings.len());
        for Opening { request, owner, .. } in openings {
            let Some(claim) = opened.remove(context_of(request).map(str::to_owned).as_slice())
            else {
                outcomes.push(None);
                continue;
            };
            let wake = Wake {
                conversation: claim.conversation().clone(),
                app: request.app.clone(),
                owner: owner.cloned(),
                number: claim.inbox_written(),
                cause: Cause::Asked(Arc::clone(request)),
            };
            self.inbox_insert(&wake, &Notice::Asked(Arc::clone(request))).await?;
            outcomes.push(Some((wake, owner.map(|_| claim.knowing(request)))));
        }
        Ok(outcomes)
    }

    /// Stores the request that a step delegates.
    pub(crate) async fn task_delegate(
        &mut self,
        request: &Arc<Request>,
        root: &ConversationId,
    ) -> sqlx::Result<Wake> {
        let opening = Opening { request, root: Some(root), owner: None };
        let wake = match self.conversations_open(&[opening]).await?.pop().flatten() {
            Some((wake, _)) => wake,
            None => {
                let (conversation, _) = self.conversation_find(request).await?;
                self.ask(&conversation, request).await?
            }
        };
        self.task_insert(request, &wake.conversation).await?;
        Ok(wake)
    }

    pub(crate) async fn conversation_is_busy(&mut self, request: &Request) -> sqlx::Result<bool> {
        let busy = "SELECT 1 FROM conversation
                    WHERE org = $1 AND subject = $2 AND app = $3 AND context_id = $4 AND open_tasks > 0";
        Ok(in_context(busy, request).fetch_optional(self.sql().await?).await?.is_some())
    }

    /// Locks the request's conversation, and gives its id and the number of its open tasks.
    pub(crate) async fn conversation_find(
        &mut self,
        request: &Request,
    ) -> sqlx::Result<(ConversationId, i64)> {
        // An update that changes nothing is the one way to lock a row that both engines have.
        let lock = "UPDATE conversation SET open_tasks = open_tasks
                    WHERE org = $1 AND subject = $2 AND app = $3 AND context_id = $4 RETURNING id, open_tasks";
        let row = in_context(lock, request).fetch_one(self.sql().await?).await?;
        Ok((row.id("id")?, row.try_get("open_tasks")?))
    }

    pub(crate) async fn ask(
        &mut self,
        conversation: &ConversationId,
        request: &Arc<Request>,
    ) -> sqlx::Result<Wake> {
        let (notice, cause) = (Notice::Asked(request.clone()), Cause::Asked(request.clone()));
        self.inbox_append(conversation, &notice, cause).await
    }

    pub(crate) async fn task_insert(
        &mut self,
        request: &Arc<Request>,
        conversation: &ConversationId,
    ) -> sqlx::Result<Task> {
        let (now, [org, subject, app, _]) = (Timestamp::now(), context_of(request));
        let parent = request.parent.as_ref().map(|parent| &parent.task);
        let chat = request.chat.as_deref().filter(|_| parent.is_none());
        let asked_in = chat.filter(|_| !request.is_unattended());
        let (chat, thread, address) =
            (asked_in.map(Address::chat_key), asked_in.map(Address::thread_key), chat.map(Json));
        let (id, root) = (&request.task, &request.root);
        let row = (
            id,
            org,
            subject,
            app,
            conversation,
            root,
            parent,
            chat,
            thread,
            address,
            request.title(),
            now.0,
            Json(request),
        );
        self.defer(&INSERT_TASK, row).await?;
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
    context_of(request).into_iter().fold(sqlx::query(sql), Query::bind)
}
