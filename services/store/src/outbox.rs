//! The parcels as an operator sees them.

use std::collections::BTreeMap;

use dispatchd_domain::{Address, Audit, Page, Paging, ParcelId, Result, TaskId, Timestamp};
use sqlx::{Row, any::AnyRow};

use crate::{
    Progress, Store,
    json::Columns,
    sql::{Order, Sql},
    tx::Tx,
    writer::Write,
};

const SELECT: &str = "SELECT id, address, kind, task_id, state, tries, progress, error, updated_at FROM parcel WHERE TRUE";
const BACKLOG: &str = "count(CASE WHEN state = 'pending' THEN 1 END) AS pending, count(CASE WHEN state = 'parked' THEN 1 END) AS parked";

#[derive(Debug)]
pub struct ParcelRecord {
    pub id: ParcelId,
    pub address: Option<Address>,
    pub kind: String,
    pub task: Option<TaskId>,
    pub state: String,
    pub tries: i64,
    pub progress: Progress,
    /// Why the last try that failed did so.
    pub error: Option<String>,
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParcelState {
    Pending,
    Sent,
    Parked,
}

/// Which parked parcels. With neither, all.
#[derive(Clone, Debug)]
pub struct Parked {
    pub id: Option<String>,
    pub channel: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub pending: i64,
    pub parked: i64,
}

impl Store {
    pub async fn parcel_get(&self, id: &ParcelId) -> Result<Option<ParcelRecord>> {
        self.row(Sql::new(SELECT).and("id =", Some(id.as_str())), record).await
    }

    /// The newest first.
    pub async fn parcel_list(
        &self,
        channel: Option<&str>,
        state: Option<ParcelState>,
        paging: &Paging,
    ) -> Result<Page<ParcelRecord>> {
        // Spelt out, or the index that leaves out those that are sent could not be chosen.
        let sql = Sql::new(SELECT).and("channel =", channel).then(match state {
            None => "",
            Some(ParcelState::Sent) => "AND state = 'sent'",
            Some(ParcelState::Pending) => "AND state = 'pending' AND state <> 'sent'",
            Some(ParcelState::Parked) => "AND state = 'parked' AND state <> 'sent'",
        });
        self.page(sql, Order::Falling(&["id"]), paging, record).await
    }

    /// By channel.
    pub async fn parcel_backlogs(&self) -> Result<BTreeMap<String, Backlog>> {
        let sql = Sql::new(format!(
            "SELECT channel, {BACKLOG} FROM parcel WHERE state <> 'sent' AND channel IS NOT NULL GROUP BY channel"
        ));
        let read = |row: AnyRow| Ok((row.try_get("channel")?, backlog(&row)?));
        self.rows(sql, read).await.map(BTreeMap::from_iter)
    }

    /// All that are not sent, and when the oldest pending one was made.
    pub async fn parcel_backlog(&self) -> Result<(Backlog, Option<Timestamp>)> {
        let sql = Sql::new(format!(
            "SELECT {BACKLOG}, min(CASE WHEN state = 'pending' THEN id END) AS oldest FROM parcel WHERE state <> 'sent'"
        ));
        let read = |row: AnyRow| {
            let oldest: Option<ParcelId> = row.optional_id("oldest")?;
            Ok((backlog(&row)?, oldest.map(|id| id.generated_at())))
        };
        Ok(self.row(sql, read).await?.unwrap_or_default())
    }

    /// Puts parked parcels back in their lanes, each to go on from where it stopped. Gives how many.
    pub async fn parcels_retry(&self, which: Parked, audit: Audit) -> Result<usize> {
        let retry = "UPDATE parcel SET state = 'pending', tries = 0";
        let retry = which.among(retry).then("RETURNING lane, inbound");
        retry.check()?;
        self.writer.write(Retry { retry, audit }).await
    }

    /// While work is paused, one that is named may be pending too. Gives whether there were any.
    pub async fn parcels_discard(&self, which: Parked, audit: Audit) -> Result<bool> {
        // A lane that finds fewer parcels than it has counted is deleted all the same.
        let named = "DELETE FROM parcel WHERE (state = 'parked' OR state = 'pending' AND EXISTS (SELECT 1 FROM hold))";
        let delete = match which.id {
            Some(_) => which.narrow(Sql::new(named)),
            None => which.among("DELETE FROM parcel"),
        };
        self.change(delete, [], audit).await
    }
}

impl Parked {
    fn among(&self, statement: &str) -> Sql {
        self.narrow(Sql::new(format!("{statement} WHERE state = 'parked' AND state <> 'sent'")))
    }

    fn narrow(&self, sql: Sql) -> Sql {
        sql.and("id =", self.id.as_deref()).and("channel =", self.channel.as_deref())
    }
}

struct Retry {
    retry: Sql,
    audit: Audit,
}

impl Write for Retry {
    const NAME: &'static str = "retry";
    type Output = usize;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<usize> {
        let read = |row: AnyRow| Ok((row.try_get::<String, _>("lane")?, row.try_get("inbound")?));
        let mut lanes = self.retry.query().try_map(read).fetch_all(tx.sql().await?).await?;
        lanes.sort_unstable();
        for (lane, inbound) in &lanes {
            tx.lane_lengthen(lane, *inbound).await?;
        }
        tx.audit(&[self.audit.clone().with("count", lanes.len())]).await.map(|()| lanes.len())
    }
}

fn record(row: AnyRow) -> sqlx::Result<ParcelRecord> {
    Ok(ParcelRecord {
        id: row.id("id")?,
        address: row.json("address")?,
        kind: row.try_get("kind")?,
        task: row.optional_id("task_id")?,
        state: row.try_get("state")?,
        tries: row.try_get("tries")?,
        progress: row.json::<Option<_>>("progress")?.unwrap_or_default(),
        error: row.try_get("error")?,
        updated_at: Timestamp(row.try_get("updated_at")?),
    })
}

fn backlog(row: &AnyRow) -> sqlx::Result<Backlog> {
    Ok(Backlog { pending: row.try_get("pending")?, parked: row.try_get("parked")? })
}
