//! Becoming a conversation's owner, and finding conversations that need one.

use std::{sync::Arc, time::Instant};

use dispatchd_domain::{
    AppName, ConversationId, JOURNAL_FORMAT, NodeId, Notice, Request, Result, Timestamp,
};
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use crate::{
    Loaded, Store, inbox,
    json::Columns,
    lease::{POSTGRES_NOW, owner_is_dead},
    sql::Sql,
    tx::Tx,
    writer::Write,
};

/// How long work for an app that no worker has is left for one with another revision of the workspace.
const UNKNOWN_APP_GRACE_MS: i64 = 10 * 60 * 1000;

/// A conversation that has lost this many owners in a row may be what brings them down.
pub const SUSPECT_AFTER: i64 = 2;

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
    inbox_written: i64,
    has_journal: bool,
    made_at: Instant,
    first_request: Option<Arc<Request>>,
}

impl Claim {
    pub(crate) fn read(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            conversation: row.id("id")?,
            org: row.try_get("org")?,
            root: row.id("root_id")?,
            epoch: row.try_get("epoch")?,
            inbox_written: row.try_get("inbox_written")?,
            has_journal: row.flag("position")?,
            made_at: Instant::now(),
            first_request: None,
        })
    }

    /// `request` is one of its conversation's. If that has had no other notice and no step, it need not be read.
    #[must_use]
    pub fn knowing(self, request: &Arc<Request>) -> Self {
        let is_all = self.inbox_written == 1 && !self.has_journal;
        Self { first_request: is_all.then(|| request.clone()), ..self }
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

    /// The number of the last notice at the time of the claim.
    pub fn inbox_written(&self) -> i64 {
        self.inbox_written
    }
}

/// A conversation that has work to do.
#[derive(Clone, Debug)]
pub struct Awake {
    pub conversation: ConversationId,
    pub epoch: i64,
    pub inbox_written: i64,
    /// How many owners in a row have committed no step, counting the present one.
    pub failed_owners: i64,
    /// The same for all of one person's conversations with one app, and for all suspects. A full
    /// node serves shares in turn.
    pub share: String,
}

/// What a sweeper is willing to take.
pub struct Sweep<'a> {
    pub apps: &'a [AppName],
    /// Only this delegation tree.
    pub root: Option<&'a ConversationId>,
    /// Whether to take work whose envelope may still be on its way.
    pub is_eager: bool,
    pub limit: u32,
}

impl Store {
    /// Takes a conversation that has work and no owner.
    pub async fn conversation_claim(&self, conversation: ConversationId) -> Result<Option<Claim>> {
        self.writer
            .write(TakeClaim { conversation, node: self.node.clone(), failed_epoch: None })
            .await
    }

    /// Takes a conversation from a dead owner, from this node or from nobody, unless it has had
    /// another owner since `seen`.
    pub async fn conversation_take_over(&self, seen: Awake) -> Result<Option<Claim>> {
        let take = TakeClaim {
            conversation: seen.conversation,
            node: self.node.clone(),
            failed_epoch: Some(seen.epoch),
        };
        self.writer.write(take).await
    }

    /// Whether a claim that was current at `then` must still be. If not, check before acting on it.
    pub fn claims_held_since(&self, then: Instant) -> bool {
        self.lease.held_since(then)
    }

    /// All that the conversation held at its claim, if that is known and the claim must still be current.
    pub fn conversation_as_claimed(&self, claim: &Claim) -> Option<Loaded> {
        let request =
            claim.first_request.clone().filter(|_| self.claims_held_since(claim.made_at))?;
        Some(Loaded { journal: Arc::default(), inbox: vec![(1, Notice::Asked(request))] })
    }

    /// The conversations that this node owns.
    pub async fn conversations_owned(&self) -> Result<Vec<Awake>> {
        let sql = Sql::new(format!(
            "SELECT {COLUMNS}, {FAILED_OWNERS} AS failed_owners, '' AS share {AWAKE} AND owner = $1"
        ));
        self.rows(sql.bind(self.node.as_str()), awake).await
    }

    /// Whether any conversation of the tree has work that is this node's, or nobody's yet.
    pub async fn tree_is_busy(&self, root: &ConversationId) -> Result<bool> {
        let sql = Sql::new(format!(
            "SELECT 1 {AWAKE} AND root_id = $1 AND COALESCE(owner, $2) = $2 LIMIT 1"
        ));
        Ok(self.row(sql.bind(root.as_str()).bind(self.node.as_str()), |_| Ok(())).await?.is_some())
    }

    /// The conversations whose envelope is late or whose owner is dead: the first of each share, then
    /// the second of each, and so on. In a share the oldest tree is first, so that begun work ends.
    pub async fn conversations_due(&self, sweep: Sweep<'_>) -> Result<Vec<Awake>> {
        let (now, postgres) = (Timestamp::now().0, self.database.is_postgres());
        let unknown_app_before = if postgres { now - UNKNOWN_APP_GRACE_MS } else { i64::MAX };
        let no_worker_has_it = match postgres {
            true => format!(
                "NOT EXISTS (SELECT 1 FROM node WHERE id <> $3 AND expires_at > {POSTGRES_NOW}
                             AND jsonb_exists(CAST(report AS JSONB) -> 'apps', app))"
            ),
            false => "TRUE".to_owned(),
        };
        let owner_is_dead = owner_is_dead(postgres);
        let apps: String = (0..sweep.apps.len()).map(|n| format!(", ${}", n + 8)).collect();
        let share = format!(
            "CASE WHEN {FAILED_OWNERS} < {SUSPECT_AFTER} THEN org || ' ' || subject || ' ' || app ELSE 'suspects' END"
        );
        let sql = Sql::new(format!(
            "SELECT {COLUMNS}, {FAILED_OWNERS} AS failed_owners, {share} AS share,
                    row_number() OVER (PARTITION BY {share} ORDER BY root_id, wake_at) AS place
             {AWAKE} AND format <= $1
               AND ((owner IS NULL AND wake_at <= $2) OR (owner <> $3 AND $4 = 1 AND {owner_is_dead}))
               AND ($5 IS NULL OR root_id = $5)
               AND (app IN (''{apps}) OR (wake_at < $6 AND {no_worker_has_it}))
             ORDER BY place, wake_at LIMIT $7"
        ))
        .bind(JOURNAL_FORMAT)
        .bind(if sweep.is_eager { inbox::wake_at() } else { now })
        .bind(self.node.as_str())
        .bind(i64::from(self.lease.may_take_over()))
        .bind(sweep.root.map(ConversationId::as_str))
        .bind(unknown_app_before)
        .bind(i64::from(sweep.limit));
        self.rows(sweep.apps.iter().map(AppName::as_str).fold(sql, Sql::bind), awake).await
    }
}

const COLUMNS: &str = "id, epoch, inbox_written";
const FAILED_OWNERS: &str = "takeovers + CASE WHEN owner IS NULL THEN 0 ELSE 1 END";
const AWAKE: &str = "FROM conversation WHERE wake_at IS NOT NULL";

fn awake(row: AnyRow) -> sqlx::Result<Awake> {
    Ok(Awake {
        conversation: row.id("id")?,
        epoch: row.try_get("epoch")?,
        inbox_written: row.try_get("inbox_written")?,
        failed_owners: row.try_get("failed_owners")?,
        share: row.try_get("share")?,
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
        let owner_is_dead = owner_is_dead(self.postgres);
        sqlx::query(AssertSqlSafe(format!(
            "UPDATE conversation
             SET owner = $2, epoch = epoch + 1, takeovers = {FAILED_OWNERS}
             WHERE id = $1 AND COALESCE(wake_at, 0) > 0 AND format <= $3
               AND (owner IS NULL OR (epoch = $4 AND (owner = $2 OR {owner_is_dead})))
             RETURNING id, org, root_id, epoch, inbox_written, position",
        )))
        .bind(conversation.as_str())
        .bind(node.as_str())
        .bind(JOURNAL_FORMAT)
        .bind(failed_epoch)
        .try_map(|row| Claim::read(&row))
        .fetch_optional(self.sql().await?)
        .await
    }
}
