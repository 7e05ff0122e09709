//! The runs of jobs. A run is stored when its job fires, and only then becomes a task.

mod add;

use dispatchd_domain::{Outcome, Page, Paging, Result, RunOrder, RunState, TaskId, Timestamp};
use sqlx::{Row, any::AnyRow};

pub use self::add::{Advance, NewRun, Outset};
use crate::{
    Posting, Store,
    bulk::{Bulk, Json, Rows},
    json::Columns,
    sql::{Order, Sql},
    tx::Tx,
    writer::Write,
};

/// Writes to jobs and runs are few and short, so they go one at a time, as they do on SQLite anyway.
pub(crate) const LOCK: &str = "jobs";

/// Holds for a `job_run` that keeps its job from running again.
pub(crate) const IS_BUSY: &str = "ended_at IS NULL AND NOT EXISTS (SELECT 1 FROM task WHERE task.id = job_run.id AND task.state <> 'working')";

/// The oldest in its job's queue if none is running, and one whose node has made no task of it since `$1`.
const STARTABLE: &str = "SELECT id FROM job_run r WHERE ended_at IS NULL AND CASE
    WHEN state = 'running' THEN started_at < $1 AND NOT EXISTS (SELECT 1 FROM task WHERE task.id = r.id)
    ELSE NOT EXISTS (SELECT 1 FROM job_run o WHERE o.org = r.org AND o.job_id = r.job_id AND o.ended_at IS NULL AND o.state = 'running')
     AND NOT EXISTS (SELECT 1 FROM job_run o WHERE o.org = r.org AND o.job_id = r.job_id AND o.ended_at IS NULL AND o.state = 'queued' AND o.id < r.id)
    END";

const SELECT: &str = "SELECT id, state, cause, note, due_at, started_at, ended_at FROM job_run WHERE org = $1 AND job_id = $2";

/// All that an idle scheduler needs to know.
#[derive(Default)]
pub struct Pulse {
    pub next_due: Option<Timestamp>,
    pub has_open_runs: bool,
}

pub struct OpenRun {
    pub id: TaskId,
    pub org: String,
    pub due_at: Timestamp,
    pub order: RunOrder,
}

/// How a run ends, and who is told what.
pub struct Closing {
    pub state: RunState,
    pub note: String,
    pub notice: Option<Posting>,
}

#[derive(Debug)]
pub struct RunRecord {
    /// Its task has the same, if it has one.
    pub id: TaskId,
    pub state: RunState,
    pub cause: String,
    pub note: String,
    pub due_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

impl Store {
    pub async fn job_pulse(&self) -> Result<Pulse> {
        let sql = Sql::new(
            "SELECT (SELECT min(due_at) FROM job WHERE due_at IS NOT NULL) AS due,
                    (SELECT count(*) FROM (SELECT 1 FROM job_run WHERE ended_at IS NULL LIMIT 1) AS one) AS open",
        );
        let read = |row: AnyRow| {
            Ok(Pulse { next_due: row.time("due")?, has_open_runs: row.flag("open")? })
        };
        Ok(self.row(sql, read).await?.unwrap_or_default())
    }

    /// Marks runs as started, for this node to make tasks of. One that was marked before `stale` is taken over.
    pub async fn runs_start(&self, stale: Timestamp, most: u32) -> Result<Vec<OpenRun>> {
        if self
            .row(Sql::new(format!("{STARTABLE} LIMIT 1")).bind(stale.0), |_| Ok(()))
            .await?
            .is_none()
        {
            return Ok(Vec::new());
        }
        let start = Sql::new(format!(
            "UPDATE job_run SET state = 'running', started_at = $2 WHERE id IN ({STARTABLE} LIMIT {most}) RETURNING id, org, due_at, run_order"
        ));
        self.writer.write(Start(start.bind(stale.0).bind(Timestamp::now().0))).await
    }

    /// Open runs whose tasks have ended.
    pub async fn runs_over(&self, most: u32) -> Result<Vec<(OpenRun, Outcome)>> {
        let sql = Sql::new(format!(
            "SELECT id, org, due_at, run_order, (SELECT outcome FROM task WHERE task.id = job_run.id) AS outcome FROM job_run
             WHERE ended_at IS NULL AND (SELECT state FROM task WHERE task.id = job_run.id) <> 'working' LIMIT {most}"
        ));
        self.rows(sql, |row| Ok((open_run(&row)?, row.json("outcome")?))).await
    }

    /// Of any number of nodes that close a run, one posts its notice.
    pub async fn runs_close(&self, closings: Vec<(TaskId, Closing)>) -> Result<()> {
        if closings.is_empty() { Ok(()) } else { self.writer.write(Close(closings)).await }
    }

    /// The newest first.
    pub async fn run_list(&self, org: &str, job: &str, paging: &Paging) -> Result<Page<RunRecord>> {
        self.page(Sql::new(SELECT).bind(org).bind(job), Order::Falling(&["id"]), paging, record)
            .await
    }

    pub async fn run_get(&self, org: &str, job: &str, id: &TaskId) -> Result<Option<RunRecord>> {
        self.row(Sql::new(SELECT).bind(org).bind(job).and("id =", Some(id.as_str())), record).await
    }
}

struct Start(Sql);

impl Write for Start {
    const NAME: &'static str = "start runs";
    type Output = Vec<OpenRun>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        tx.lock_name(LOCK).await?;
        self.0.query().try_map(|row| open_run(&row)).fetch_all(tx.sql().await?).await
    }
}

struct Close(Vec<(TaskId, Closing)>);

impl Write for Close {
    const NAME: &'static str = "close runs";
    type Output = ();

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        static CLOSE: Bulk = Bulk::new(
            "run, last_state, why, at BIGINT",
            "UPDATE job_run SET state = last_state, note = why, ended_at = at, run_order = NULL,
                 started_at = (SELECT created_at FROM task WHERE task.id = run)
             FROM given WHERE id = run AND COALESCE(ended_at, 0) = 0 RETURNING id",
        );
        tx.lock_name(LOCK).await?;
        let rows = self.0.iter().map(|(id, closing)| {
            (id, closing.state.as_str(), Json(&closing.note), Timestamp::now())
        });
        let closed: Vec<TaskId> = tx.bulk(&CLOSE, Rows::of(rows)?, |row| row.id("id")).await?;
        let ours = self.0.iter().filter(|(id, _)| closed.contains(id));
        for (id, Closing { state, note, .. }) in
            ours.clone().filter(|(_, closing)| !closing.note.is_empty())
        {
            tracing::warn!(run = %id, note, "a run is {}", state.as_str());
        }
        tx.post_all(ours.filter_map(|(_, closing)| closing.notice.as_ref()).collect()).await
    }
}

fn open_run(row: &AnyRow) -> sqlx::Result<OpenRun> {
    Ok(OpenRun {
        id: row.id("id")?,
        org: row.try_get("org")?,
        due_at: Timestamp(row.try_get("due_at")?),
        order: row.json("run_order")?,
    })
}

fn record(row: AnyRow) -> sqlx::Result<RunRecord> {
    Ok(RunRecord {
        id: row.id("id")?,
        state: row.id("state")?,
        cause: row.json("cause")?,
        note: row.json::<Option<_>>("note")?.unwrap_or_default(),
        due_at: Timestamp(row.try_get("due_at")?),
        started_at: row.time("started_at")?,
        ended_at: row.time("ended_at")?,
    })
}
