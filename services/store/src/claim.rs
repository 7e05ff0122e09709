//! Becoming a conversation's owner, and finding conversations that need one.

use std::sync::Arc;

use dispatchd_domain::{
    AppName, ConversationId, Entry, JOURNAL_FORMAT, NodeId, Notice, Request, Result, Timestamp,
};
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use crate::{
    Store, engine::Tx, error::OrStoreError, json::Columns, lease::POSTGRES_NOW, writer::Write,
};

/// How long work for an app that we lack is left to nodes with another revision of the workspace.
const UNKNOWN_APP_GRACE_MS: i64 = 10 * 60 * 1000;

/// The right to append to one journal, until a later claim raises the epoch.
///
/// It does not promise that no other process believes the same: a paused one wakes up. It
/// promises that only one of them can commit.
#[derive(Clone, Debug)]
pub struct Claim {
    conversation: ConversationId,
    pub(crate) org: String,
    root: ConversationId,
    epoch: i64,
    takeovers: i64,
    inbox_written: i64,
    /// All that a conversation made a moment ago holds, which saves reading it back.
    first_request: Option<Arc<Request>>,
}

impl Claim {
    pub(crate) fn of_new(conversation: ConversationId, request: &Arc<Request>) -> Self {
        let (root, org) = (conversation.clone(), request.principal.org.clone());
        Self {
            conversation,
            org,
            root,
            epoch: 1,
            takeovers: 0,
            inbox_written: 1,
            first_request: Some(request.clone()),
        }
    }

    pub fn conversation(&self) -> &ConversationId {
        &self.conversation
    }

    /// The conversation at the top of the delegation tree.
    pub fn root(&self) -> &ConversationId {
        &self.root
    }

    pub fn epoch(&self) -> i64 {
        self.epoch
    }

    /// How many owners in a row have failed without committing a step.
    pub fn takeovers(&self) -> i64 {
        self.takeovers
    }
}

#[derive(Debug)]
pub struct Loaded {
    pub journal: Vec<Entry>,
    pub inbox: Vec<Notice>,
    /// The number of the last notice in the journal or in `inbox`.
    pub inbox_read: i64,
}

/// A conversation that has work to do.
#[derive(Clone, Debug)]
pub struct Awake {
    pub conversation: ConversationId,
    pub epoch: i64,
    pub inbox_written: i64,
}

/// What a sweeper is willing to take.
pub struct Sweep<'a> {
    pub apps: &'a [AppName],
    /// Only this delegation tree.
    pub root: Option<&'a ConversationId>,
    pub limit: u32,
}

impl Store {
    /// Takes a conversation that has work and no owner.
    pub async fn conversation_claim(&self, conversation: ConversationId) -> Result<Option<Claim>> {
        self.writer
            .write(TakeClaim { conversation, node: self.node.clone(), failed_epoch: None })
            .await
    }

    /// Takes a conversation whether or not it has an owner, unless it was claimed since `seen`.
    pub async fn conversation_take_over(&self, seen: Awake) -> Result<Option<Claim>> {
        let take = TakeClaim {
            conversation: seen.conversation,
            node: self.node.clone(),
            failed_epoch: Some(seen.epoch),
        };
        self.writer.write(take).await
    }

    pub async fn conversation_load(&self, claim: &Claim) -> Result<Loaded> {
        if let Some(request) = &claim.first_request {
            return Ok(Loaded {
                journal: Vec::new(),
                inbox: vec![Notice::Asked(request.clone())],
                inbox_read: 1,
            });
        }
        let journal =
            sqlx::query("SELECT entry FROM journal WHERE conversation_id = $1 ORDER BY position")
                .bind(claim.conversation.as_str())
                .try_map(|row: AnyRow| row.json("entry"))
                .fetch_all(&self.readers);
        let (journal, inbox) = futures::try_join!(
            async { journal.await.or_store_error() },
            self.inbox_read(claim, 0)
        )?;
        let inbox_read = inbox.last().map_or(claim.inbox_written, |(number, _)| *number);
        Ok(Loaded {
            journal,
            inbox: inbox.into_iter().map(|(_, notice)| notice).collect(),
            inbox_read,
        })
    }

    /// The conversations that this node owns.
    pub async fn conversations_owned(&self) -> Result<Vec<Awake>> {
        let sql = "SELECT id, epoch, inbox_written FROM conversation WHERE wake_at IS NOT NULL AND owner = $1";
        sqlx::query(sql)
            .bind(self.node.as_str())
            .try_map(awake)
            .fetch_all(&self.readers)
            .await
            .or_store_error()
    }

    /// The conversations whose envelope is late or whose owner is dead, the oldest first.
    pub async fn conversations_due(&self, sweep: Sweep<'_>) -> Result<Vec<Awake>> {
        let now = Timestamp::now().0;
        let (owner_is_dead, unknown_app_before) = if self.database.is_postgres() {
            let sql = format!(
                "NOT EXISTS (SELECT 1 FROM node WHERE node.id = owner AND expires_at > {POSTGRES_NOW})"
            );
            (sql, now - UNKNOWN_APP_GRACE_MS)
        } else {
            ("TRUE".to_owned(), i64::MAX)
        };
        let apps: String = (0..sweep.apps.len()).map(|n| format!(", ${}", n + 8)).collect();
        let sql = format!(
            "SELECT id, epoch, inbox_written FROM conversation
             WHERE wake_at IS NOT NULL AND format <= $1
               AND ((owner IS NULL AND wake_at <= $2) OR (owner <> $3 AND $4 = 1 AND {owner_is_dead}))
               AND ($5 IS NULL OR root_id = $5)
               AND (wake_at < $6 OR app IN (''{apps}))
             ORDER BY wake_at LIMIT $7"
        );
        let query = sqlx::query(AssertSqlSafe(sql))
            .bind(JOURNAL_FORMAT)
            .bind(now)
            .bind(self.node.as_str())
            .bind(i64::from(self.lease.may_take_over()))
            .bind(sweep.root.map(ConversationId::as_str))
            .bind(unknown_app_before)
            .bind(i64::from(sweep.limit));
        let query = sweep.apps.iter().fold(query, |query, app| query.bind(app.as_str()));
        query.try_map(awake).fetch_all(&self.readers).await.or_store_error()
    }
}

fn awake(row: AnyRow) -> sqlx::Result<Awake> {
    Ok(Awake {
        conversation: row.id("id")?,
        epoch: row.try_get("epoch")?,
        inbox_written: row.try_get("inbox_written")?,
    })
}

struct TakeClaim {
    conversation: ConversationId,
    node: NodeId,
    failed_epoch: Option<i64>,
}

impl Write for TakeClaim {
    const NAME: &'static str = "claim";
    type Output = Option<Claim>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        tx.claim(&self.conversation, &self.node, self.failed_epoch).await
    }
}

impl Tx<'_> {
    pub(crate) async fn claim(
        &mut self,
        conversation: &ConversationId,
        node: &NodeId,
        failed_epoch: Option<i64>,
    ) -> sqlx::Result<Option<Claim>> {
        sqlx::query(
            "UPDATE conversation
             SET owner = $2, epoch = epoch + 1, takeovers = takeovers + CASE WHEN owner IS NULL THEN 0 ELSE 1 END
             WHERE id = $1 AND wake_at IS NOT NULL AND format <= $3 AND (owner IS NULL OR epoch = $4)
             RETURNING org, root_id, epoch, takeovers, inbox_written",
        )
        .bind(conversation.as_str())
        .bind(node.as_str())
        .bind(JOURNAL_FORMAT)
        .bind(failed_epoch)
        .try_map(|row: AnyRow| {
            Ok(Claim {
                conversation: conversation.clone(),
                org: row.try_get("org")?,
                root: row.id("root_id")?,
                epoch: row.try_get("epoch")?,
                takeovers: row.try_get("takeovers")?,
                inbox_written: row.try_get("inbox_written")?,
                first_request: None,
            })
        })
        .fetch_optional(&mut *self.sql)
        .await
    }
}
