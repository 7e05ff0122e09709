//! Draining a lane: one node claims it, and is handed its parcels in order.
//!
//! A parcel is marked unsure as it is handed out, and stays so until its node says what became of
//! it. So whoever takes over knows that its last call may have arrived.

use std::collections::BTreeSet;

use dispatchd_domain::{Address, Letter, NodeId, ParcelId, Result, TaskId, Timestamp, abridge};
use serde::{Deserialize, Serialize};
use sqlx::{AssertSqlSafe, Row, any::AnyRow};

use crate::{
    Store,
    json::{Columns, encode},
    lease::owner_is_dead,
    sql::Sql,
    tx::Tx,
    writer::Write,
};

const SELECT: &str = "SELECT id, address, letter, task_id, tries, unsure, progress FROM parcel
                      WHERE lane = $1 AND state = 'pending' ORDER BY id";
const MAX_ERROR_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    FromChats,
    ToChats,
    /// To callers' webhooks and to remote agents.
    ToPeers,
}

#[derive(Clone, Debug)]
pub struct LaneClaim {
    lane: String,
    claim: ParcelId,
}

#[derive(Clone, Debug)]
pub struct Parcel {
    pub id: ParcelId,
    pub address: Option<Address>,
    pub letter: Letter,
    pub task: Option<TaskId>,
    /// Those before this one. A wait for a rate limit is none.
    pub tries: i64,
    /// Whether the piece after those that are sent may have arrived too.
    pub unsure: bool,
    pub progress: Progress,
}

/// How much of a parcel has gone out. A long text goes in several pieces.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub sent: Vec<Posted>,
    /// The pieces that were sent again with no way to tell whether their first copy had arrived.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub doubted: BTreeSet<usize>,
}

/// A message of ours, by the platform's ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Posted {
    pub chat: String,
    pub message: String,
}

/// What has become of the parcel in hand.
#[derive(Clone, Debug)]
pub enum Fate {
    /// A piece has gone, and more are to follow.
    UnderWay,
    /// It is done, and so are the others that were handled with it.
    Done(Vec<ParcelId>),
    /// The lane waits until then. With no error, it is only keeping to a rate.
    Wait { until: Timestamp, error: Option<String> },
    /// It is set aside for an operator, and the lane goes on.
    Parked(String),
}

#[derive(Debug)]
pub enum Settled {
    Held,
    Next(Box<Parcel>),
    /// The lane is empty, or waits, or is another node's.
    Released,
}

impl Store {
    /// Resolves once this node has committed a parcel since the last call.
    pub async fn parcel_posted(&self) {
        self.writer.posted().await;
    }

    /// Has [`Self::parcel_posted`] resolve, for a parcel that another node has committed.
    pub fn parcel_note_posted(&self) {
        self.writer.note_posted();
    }

    /// The lanes that this node could claim, and those that it holds, the longest due first.
    pub async fn lanes_due(&self, way: Way, limit: usize) -> Result<Vec<String>> {
        const TO_PEERS: &str = "(name LIKE 'push %' OR name LIKE 'remote-cancel %')";
        let sql = self.as_claimant(format!(
            "SELECT name FROM lane WHERE inbound = $3 AND due_at <= $4 AND {} AND {} {TO_PEERS} ORDER BY due_at LIMIT {limit}",
            is_free(self.database.is_postgres()),
            if way == Way::ToPeers { "" } else { "NOT" }
        ));
        let sql = sql.bind(i64::from(way == Way::FromChats)).bind(Timestamp::now().0);
        self.rows(sql, |row| row.try_get("name")).await
    }

    /// The caller must not be draining this lane already.
    pub async fn lane_claim(&self, lane: String) -> Result<Option<(LaneClaim, Parcel)>> {
        let claim = LaneClaim { lane, claim: ParcelId::generate() };
        let take = Take {
            claim: claim.clone(),
            node: self.node.clone(),
            may_take_over: self.lease.may_take_over(),
        };
        Ok(self.writer.write(take).await?.map(|parcel| (claim, parcel)))
    }

    /// The first few that wait in the lane.
    pub async fn lane_peek(&self, claim: &LaneClaim, limit: u32) -> Result<Vec<Parcel>> {
        self.rows(Sql::new(format!("{SELECT} LIMIT {limit}")).bind(claim.lane.as_str()), parcel)
            .await
    }

    /// Records the parcel as it now stands. With `go_on`, the lane is kept for its next one. After an
    /// error it is safe to send the same again.
    pub async fn parcel_settle(
        &self,
        claim: &LaneClaim,
        parcel: &Parcel,
        fate: Fate,
        go_on: bool,
    ) -> Result<Settled> {
        let Parcel { id, task, tries, unsure, progress, letter, .. } = parcel;
        let replaces_draft =
            matches!(letter, Letter::Answer(_) | Letter::Interim(_) | Letter::Card(_))
                && !progress.sent.is_empty()
                && parcel.address.as_ref().is_some_and(|to| to.answering.is_some());
        let settle = Settle {
            claim: claim.clone(),
            id: id.clone(),
            is_inbound: matches!(letter, Letter::Incoming(_)),
            tries: *tries,
            unsure: *unsure,
            progress: progress.clone(),
            spent_draft: task.clone().filter(|_| replaces_draft),
            fate,
            go_on,
        };
        self.writer.write(settle).await
    }
}

/// Holds for a row that the node `$1` may claim. `$2` is whether it may judge others dead.
pub(crate) fn is_free(postgres: bool) -> String {
    format!("(owner IS NULL OR owner = $1 OR ($2 = 1 AND {}))", owner_is_dead(postgres))
}

struct Take {
    claim: LaneClaim,
    node: NodeId,
    may_take_over: bool,
}

impl Write for Take {
    const NAME: &'static str = "claim lane";
    type Output = Option<Parcel>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let taken = sqlx::query(AssertSqlSafe(format!(
            "UPDATE lane SET owner = $1, claim = $4 WHERE name = $3 AND due_at <= $5 AND {}",
            is_free(tx.postgres)
        )))
        .bind(self.node.as_str())
        .bind(i64::from(self.may_take_over))
        .bind(&self.claim.lane)
        .bind(self.claim.claim.as_str())
        .bind(Timestamp::now().0)
        .execute(tx.sql().await?)
        .await?;
        if taken.rows_affected() == 0 { Ok(None) } else { tx.hand_out(&self.claim.lane).await }
    }
}

struct Settle {
    claim: LaneClaim,
    id: ParcelId,
    is_inbound: bool,
    tries: i64,
    unsure: bool,
    progress: Progress,
    spent_draft: Option<TaskId>,
    fate: Fate,
    go_on: bool,
}

impl Write for Settle {
    const NAME: &'static str = "settle";
    type Output = Settled;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Settled> {
        let LaneClaim { lane, claim } = &self.claim;
        let fence = sqlx::query(
            "UPDATE lane SET waiting = waiting WHERE name = $1 AND claim = $2 RETURNING waiting",
        );
        let Some(row) =
            fence.bind(lane).bind(claim.as_str()).fetch_optional(tx.sql().await?).await?
        else {
            return Ok(Settled::Released);
        };
        let waiting = row.try_get::<i64, _>("waiting")? - self.record(tx).await?.cast_signed();
        if let Some(task) = &self.spent_draft {
            sqlx::query("DELETE FROM draft WHERE task_id = $1")
                .bind(task.as_str())
                .execute(tx.sql().await?)
                .await?;
        }
        let (due_at, keep) = match self.fate {
            Fate::UnderWay => return Ok(Settled::Held),
            Fate::Wait { until, .. } => (until, false),
            Fate::Done(_) | Fate::Parked(_) => (Timestamp::now(), self.go_on),
        };
        if waiting <= 0 {
            return tx.lane_delete(lane).await.map(|()| Settled::Released);
        }
        sqlx::query(
            "UPDATE lane SET waiting = $2, due_at = $3, owner = CASE WHEN $4 = 1 THEN owner END,
                             claim = CASE WHEN $4 = 1 THEN claim END
             WHERE name = $1",
        )
        .bind(lane)
        .bind(waiting)
        .bind(due_at.0)
        .bind(i64::from(keep))
        .execute(tx.sql().await?)
        .await?;
        let next = if keep { tx.hand_out(lane).await? } else { None };
        Ok(next.map_or(Settled::Released, |next| Settled::Next(Box::new(next))))
    }
}

impl Settle {
    /// Gives the number of parcels that have left the lane.
    async fn record(&self, tx: &mut Tx<'_>) -> sqlx::Result<u64> {
        let (state, error, is_a_try) = match &self.fate {
            Fate::UnderWay => ("pending", None, true),
            Fate::Wait { error, .. } => ("pending", error.as_ref(), error.is_some()),
            Fate::Parked(error) => ("parked", Some(error), true),
            Fate::Done(_) => ("sent", None, true),
        };
        // What came in has become a task, a reply or nothing, and needs no record of its own.
        if let Fate::Done(others) = &self.fate
            && self.is_inbound
        {
            let mut left = 0;
            for id in others.iter().chain([&self.id]) {
                let delete = sqlx::query(
                    "DELETE FROM parcel WHERE id = $1 AND COALESCE(state, '') = 'pending'",
                );
                left += delete.bind(id.as_str()).execute(tx.sql().await?).await?.rows_affected();
            }
            return Ok(left);
        }
        let changed = sqlx::query(
            "UPDATE parcel SET state = $2, error = COALESCE($3, error), tries = $4, unsure = $5, progress = $6, updated_at = $7,
                               letter = CASE WHEN $2 = 'sent' THEN NULL ELSE letter END
             WHERE id = $1 AND COALESCE(state, '') = 'pending'",
        )
        .bind(self.id.as_str())
        .bind(state)
        .bind(error.map(|error| abridge(error, MAX_ERROR_BYTES)))
        .bind(self.tries + i64::from(is_a_try))
        .bind(i64::from(self.unsure || matches!(self.fate, Fate::UnderWay)))
        .bind(encode(&self.progress)?)
        .bind(Timestamp::now().0)
        .execute(tx.sql().await?)
        .await?;
        Ok(if state == "pending" { 0 } else { changed.rows_affected() })
    }
}

impl Tx<'_> {
    /// The lane must be locked.
    async fn hand_out(&mut self, lane: &str) -> sqlx::Result<Option<Parcel>> {
        let first = sqlx::query(AssertSqlSafe(format!("{SELECT} LIMIT 1"))).bind(lane);
        let Some(first) = first.try_map(parcel).fetch_optional(self.sql().await?).await? else {
            return self.lane_delete(lane).await.map(|()| None);
        };
        let mark = sqlx::query("UPDATE parcel SET unsure = 1, tries = tries + 1 WHERE id = $1");
        mark.bind(first.id.as_str()).execute(self.sql().await?).await.map(|_| Some(first))
    }

    async fn lane_delete(&mut self, lane: &str) -> sqlx::Result<()> {
        sqlx::query("DELETE FROM lane WHERE name = $1")
            .bind(lane)
            .execute(self.sql().await?)
            .await
            .map(drop)
    }
}

fn parcel(row: AnyRow) -> sqlx::Result<Parcel> {
    Ok(Parcel {
        id: row.id("id")?,
        address: row.json("address")?,
        letter: row.json("letter")?,
        task: row.optional_id("task_id")?,
        tries: row.try_get("tries")?,
        unsure: row.flag("unsure")?,
        progress: row.json::<Option<_>>("progress")?.unwrap_or_default(),
    })
}
