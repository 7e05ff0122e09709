//! Waits for a person. A step opens one, and exactly one write closes it.
//!
//! A root task is `input-required` for as long as its tree has an open one. That is read from
//! here, and stored nowhere else.

use std::sync::Arc;

use dispatchd_domain::{
    Audit, ConversationId, Letter, Need, Notice, Part, Pause, PauseId, Request, Resolution, Result,
    TaskId, Timestamp,
};
use sqlx::{Any, AssertSqlSafe, Executor, Row, any::AnyRow};

use crate::{
    Aftermath, Cause, Claim, Store,
    json::{Columns, encode},
    sql::Sql,
    task,
    tx::Tx,
    writer::Write,
};

pub(crate) const SELECT: &str = "SELECT id, org, subject, conversation_id, root_id, tree_id, pause, resolution, resolved_at FROM pause";

/// Holds for a `task`, its `conversation` and each open `pause` that it waits on: those of its own
/// tree, and those of the turn that it is queued behind or whose sub-agents it shares.
pub(crate) const HOLDS_UP_TASK: &str =
    "conversation.id = task.conversation_id AND task.parent_id IS NULL
    AND pause.tree_id = conversation.root_id AND pause.resolved_at IS NULL
    AND (pause.root_id IN (task.id, conversation.serving) OR conversation.entangled = 1)";

#[derive(Clone, Debug)]
pub struct PauseRecord {
    pub pause: Arc<Pause>,
    pub org: String,
    /// Who asked for the task.
    pub requester: String,
    pub root: TaskId,
    /// The conversation at the top of the tree.
    pub tree: ConversationId,
    pub(crate) conversation: ConversationId,
    pub resolution: Option<Resolution>,
    pub resolved_at: Option<Timestamp>,
}

impl PauseRecord {
    /// The one at which it waits for a sign-in.
    pub fn connection(&self) -> Option<&str> {
        if let Need::SignIn(need) = &self.pause.need { Some(&need.connection) } else { None }
    }

    /// How it has ended. It expires on time, whether or not a sweeper has got to it.
    pub fn ending(&self) -> Option<&Resolution> {
        let is_overdue = self.pause.expires_at.is_some_and(|end| end <= Timestamp::now());
        self.resolution.as_ref().or(is_overdue.then_some(&Resolution::Expired))
    }
}

impl Store {
    pub async fn pause_get(&self, org: &str, id: &PauseId) -> Result<Option<PauseRecord>> {
        let sql = Sql::new(format!("{SELECT} WHERE id = $1")).bind(id.as_str());
        Ok(self.row(sql, record).await?.filter(|found| found.org == org))
    }

    /// Closes a pause and wakes its conversation. Gives `None`, and writes nothing, if it was closed already.
    pub async fn pause_resolve(
        &self,
        record: PauseRecord,
        resolution: Resolution,
        audit: Option<Audit>,
    ) -> Result<Option<Aftermath>> {
        self.writer.write(Resolve { record, resolution, audit }).await
    }

    /// Those that wait for this person to sign in somewhere, the oldest first.
    pub async fn pauses_for_sign_in(&self, org: &str, subject: &str) -> Result<Vec<PauseRecord>> {
        self.rows(sign_ins(org, subject), record).await
    }

    /// Open pauses whose time is up, in one tree or in all.
    pub async fn pauses_overdue(
        &self,
        tree: Option<&ConversationId>,
        limit: u32,
    ) -> Result<Vec<PauseRecord>> {
        let sql = Sql::new(format!("{SELECT} WHERE resolution IS NULL AND expires_at <= $1"))
            .bind(Timestamp::now().0)
            .and("tree_id =", tree.map(ConversationId::as_str));
        self.rows(sql.then(&format!("ORDER BY expires_at LIMIT {limit}")), record).await
    }
}

struct Resolve {
    record: PauseRecord,
    resolution: Resolution,
    audit: Option<Audit>,
}

impl Write for Resolve {
    const NAME: &'static str = "resolve";
    type Output = Option<Aftermath>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        tx.lock([&self.record.tree]).await?;
        let mut aftermath = Aftermath::default();
        if !tx.pause_close(&self.record, &self.resolution, &mut aftermath).await? {
            return Ok(None);
        }
        // They have no message of their own, and may have begun to wait just now.
        if self.resolution == Resolution::SignedIn {
            for other in tx.waiting_alike(&self.record).await? {
                tx.pause_close(&other, &self.resolution, &mut aftermath).await?;
            }
        }
        tx.audit(self.audit.as_slice()).await?;
        Ok(Some(aftermath))
    }
}

/// Each of these needs the tree to be locked.
impl Tx<'_> {
    /// A canceled task waits for nobody. Its cancel notice closes the call.
    pub(crate) async fn pause_open(
        &mut self,
        claim: &Claim,
        pause: &Pause,
        aftermath: &mut Aftermath,
    ) -> sqlx::Result<()> {
        let opened = sqlx::query(
            "INSERT INTO pause (id, kind, pause, expires_at, tree_id, org, subject, conversation_id, task_id, root_id, number)
             SELECT $1, $2, $3, $4, $5, org, subject, conversation_id, id, root_id,
                    (SELECT COALESCE(MAX(number), 0) + 1 FROM pause WHERE tree_id = $5 AND resolved_at IS NULL)
             FROM task WHERE id = $6 AND state = 'working'",
        )
        .bind(pause.id.as_str())
        .bind(pause.need.kind())
        .bind(encode(pause)?)
        .bind(pause.expires_at.map(|end| end.0))
        .bind(claim.root().as_str())
        .bind(pause.task.as_str())
        .execute(self.sql().await?)
        .await?;
        if opened.rows_affected() == 0 {
            return Ok(());
        }
        let record = by_id(self.sql().await?, &pause.id).await?;
        self.status_changed(&record.root, aftermath).await?;
        let is_first = self.waiting_alike(&record).await?.len() <= 1;
        if is_first {
            self.post_for(&record.root, Letter::Card(pause.id.clone())).await?;
        }
        match &pause.need {
            Need::Approval(approval) => {
                self.approval_address(&record, approval).await?;
                self.tell_parties(&pause.id).await?;
                let has_others = approval.by.is_some() || approval.deliver_to.is_some();
                if has_others { self.summon(&record).await } else { Ok(()) }
            }
            Need::SignIn(_) if is_first => {
                let task = task::by_id(self.sql().await?, &pause.task).await?;
                let is_out_of_sight =
                    |request: &Request| request.is_public() || request.is_unattended();
                if task.is_some_and(|found| is_out_of_sight(&found.task.request)) {
                    self.summon(&record).await
                } else {
                    Ok(())
                }
            }
            // An extension that came while this pause was on its way is meant for it too.
            Need::Budget(shortfall) if self.is_extended(&record.org, shortfall).await? => {
                self.pause_close(&record, &Resolution::Extended, aftermath).await.map(drop)
            }
            Need::Budget(_) | Need::Question(_) | Need::SignIn(_) => Ok(()),
        }
    }

    /// The open pauses of its tree that wait for the same sign-in. One message serves them all.
    async fn waiting_alike(&mut self, one: &PauseRecord) -> sqlx::Result<Vec<PauseRecord>> {
        let Some(connection) = one.connection() else { return Ok(Vec::new()) };
        let open = sign_ins(&one.org, &one.requester);
        let mut open = open.query().try_map(record).fetch_all(self.sql().await?).await?;
        open.retain(|other| other.root == one.root && other.connection() == Some(connection));
        Ok(open)
    }

    /// Gives whether it was open.
    pub(crate) async fn pause_close(
        &mut self,
        record: &PauseRecord,
        resolution: &Resolution,
        aftermath: &mut Aftermath,
    ) -> sqlx::Result<bool> {
        let PauseRecord { pause, conversation, root, .. } = record;
        let closed = sqlx::query("UPDATE pause SET resolution = $2, resolved_at = $3 WHERE id = $1 AND COALESCE(resolved_at, 0) = 0")
            .bind(pause.id.as_str())
            .bind(encode(resolution)?)
            .bind(Timestamp::now().0)
            .execute(self.sql().await?)
            .await?;
        if closed.rows_affected() == 0 {
            return Ok(false);
        }
        let waiting =
            task::by_id(self.sql().await?, &pause.task).await?.ok_or(sqlx::Error::RowNotFound)?;
        let notice = Notice::Resumed { pause: pause.id.clone(), resolution: resolution.clone() };
        aftermath.wakes.push(
            self.inbox_append(conversation, &notice, Cause::Resumed(waiting.task.request)).await?,
        );
        self.cards_close(&pause.id).await?;
        self.tell_parties(&pause.id).await?;
        self.status_changed(root, aftermath).await.map(|()| true)
    }

    /// For a task that has been ended from outside.
    pub(crate) async fn pauses_void(
        &mut self,
        request: &Request,
        aftermath: &mut Aftermath,
    ) -> sqlx::Result<()> {
        let voided = sqlx::query(
            "UPDATE pause SET resolution = $3, resolved_at = $4 WHERE root_id = $1 AND resolution IS NULL AND task_id = $2 RETURNING id",
        )
        .bind(request.root.as_str())
        .bind(request.task.as_str())
        .bind(encode(&Resolution::Voided)?)
        .bind(Timestamp::now().0)
        .try_map(|row: AnyRow| row.id("id"))
        .fetch_all(self.sql().await?)
        .await?;
        for pause in &voided {
            self.cards_close(pause).await?;
            self.tell_parties(pause).await?;
            self.status_changed(&request.root, aftermath).await?;
        }
        Ok(())
    }

    /// Gives `answer` to the oldest open question of a root in this conversation, or of `root` and
    /// the turn that it is queued behind. Gives the root whose question it was.
    pub(crate) async fn question_answer(
        &mut self,
        conversation: &ConversationId,
        root: Option<&TaskId>,
        answer: &[Part],
        aftermath: &mut Aftermath,
    ) -> sqlx::Result<Option<TaskId>> {
        let question = sqlx::query(AssertSqlSafe(format!(
            "{SELECT} WHERE tree_id = (SELECT root_id FROM conversation WHERE id = $1) AND resolved_at IS NULL AND kind = $2
               AND EXISTS (SELECT 1 FROM task CROSS JOIN conversation
                           WHERE task.id = COALESCE($3, pause.root_id) AND task.conversation_id = $1 AND {HOLDS_UP_TASK})
             ORDER BY number LIMIT 1"
        )))
        .bind(conversation.as_str())
        .bind(Need::QUESTION)
        .bind(root.map(TaskId::as_str))
        .try_map(record)
        .fetch_optional(self.sql().await?)
        .await?;
        // What a person types is not the result of a page's command.
        let is_for_a_page = |record: &PauseRecord| matches!(&record.pause.need, Need::Question(question) if question.command.is_some());
        let Some(question) = question.filter(|record| root.is_some() || !is_for_a_page(record))
        else {
            return Ok(None);
        };
        let closed =
            self.pause_close(&question, &Resolution::Answered(answer.to_vec()), aftermath).await?;
        Ok(closed.then_some(question.root))
    }

    async fn status_changed(
        &mut self,
        root: &TaskId,
        aftermath: &mut Aftermath,
    ) -> sqlx::Result<()> {
        if !aftermath.paused.contains(root) {
            aftermath.paused.push(root.clone());
            let has_webhooks = sqlx::query(
                "UPDATE task SET updated_at = $2 WHERE id = $1 AND state = 'working' RETURNING has_webhooks",
            )
            .bind(root.as_str())
            .bind(Timestamp::now().0)
            .try_map(|row: AnyRow| row.flag("has_webhooks"));
            if has_webhooks.fetch_optional(self.sql().await?).await? == Some(true) {
                self.webhooks_tell(root, false).await?;
            }
        }
        Ok(())
    }
}

/// What a task waits for, the oldest first. One that is overdue waits only for a sweeper.
pub(crate) async fn holding_up(
    sql: impl Executor<'_, Database = Any>,
    task: &TaskId,
) -> sqlx::Result<Vec<Arc<Pause>>> {
    sqlx::query(AssertSqlSafe(format!(
        "SELECT pause.pause FROM task CROSS JOIN conversation CROSS JOIN pause
         WHERE task.id = $1 AND {HOLDS_UP_TASK} AND COALESCE(expires_at > $2, TRUE) ORDER BY pause.number"
    )))
    .bind(task.as_str())
    .bind(Timestamp::now().0)
    .try_map(|row: AnyRow| row.json("pause"))
    .fetch_all(sql)
    .await
}

fn sign_ins(org: &str, subject: &str) -> Sql {
    let open =
        "WHERE org = $1 AND subject = $2 AND kind = 'signIn' AND resolution IS NULL ORDER BY id";
    Sql::new(SELECT).then(open).bind(org).bind(subject)
}

async fn by_id(sql: impl Executor<'_, Database = Any>, id: &PauseId) -> sqlx::Result<PauseRecord> {
    sqlx::query(AssertSqlSafe(format!("{SELECT} WHERE id = $1")))
        .bind(id.as_str())
        .try_map(record)
        .fetch_one(sql)
        .await
}

pub(crate) fn record(row: AnyRow) -> sqlx::Result<PauseRecord> {
    Ok(PauseRecord {
        pause: row.json("pause")?,
        org: row.try_get("org")?,
        requester: row.try_get("subject")?,
        root: row.id("root_id")?,
        tree: row.id("tree_id")?,
        conversation: row.id("conversation_id")?,
        resolution: row.json("resolution")?,
        resolved_at: row.time("resolved_at")?,
    })
}
