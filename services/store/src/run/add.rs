//! Firing a job. Each way has its own guard against doing so twice.

use std::{collections::HashSet, time::Duration};

use dispatchd_domain::{
    Audit, EventSource, JobSpec, Result, RunOrder, RunState, TaskId, Timestamp,
};
use sqlx::Row;

use super::{Closing, IS_BUSY, LOCK};
use crate::{
    Store,
    bulk::{Bulk, Json, Rows},
    sql::Sql,
    tx::Tx,
    writer::Write,
};

pub struct NewRun {
    pub id: TaskId,
    job: String,
    subject: String,
    cause: String,
    due_at: Timestamp,
    pub outset: Outset,
}

pub enum Outset {
    Queued(Box<RunOrder>),
    /// It will not run, and is only recorded.
    Closed(Box<Closing>),
}

/// A job's move from one time to its next, with the runs for the times that it passes.
pub struct Advance {
    pub org: String,
    pub job: String,
    pub from: Timestamp,
    pub to: Option<Timestamp>,
    pub runs: Vec<NewRun>,
}

impl NewRun {
    pub fn new(spec: &JobSpec, cause: String, due_at: Timestamp, outset: Outset) -> Self {
        Self {
            id: TaskId::generate(),
            job: spec.id(),
            subject: spec.run_as.clone(),
            cause,
            due_at,
            outset,
        }
    }
}

impl Store {
    /// Of any number of nodes that move a job on from the same time, one adds its runs.
    pub async fn jobs_advance(&self, advances: Vec<Advance>) -> Result<()> {
        if advances.is_empty() { Ok(()) } else { self.writer.write(Advances(advances)).await }
    }

    /// Adds the runs that an event fires, unless its id has been seen within `dedup_for`. Gives the state of each,
    /// or `None` for a duplicate. A job with `most` runs in the last hour, or waiting, gets the closing instead.
    pub async fn event_fire(
        &self,
        (org, source, id): (&str, EventSource, &str),
        runs: Vec<(NewRun, Closing)>,
        most: u32,
        dedup_for: Duration,
    ) -> Result<Option<Vec<RunState>>> {
        let since = Timestamp::now().minus(dedup_for);
        self.writer
            .write(Fire { org: org.to_owned(), source, id: id.to_owned(), runs, most, since })
            .await
    }

    /// Adds a run that the caller starts at once. Gives `false` if the job is busy.
    pub async fn run_add_started(&self, org: &str, run: NewRun, audit: Audit) -> Result<bool> {
        self.writer.write(AddStarted { org: org.to_owned(), run, audit }).await
    }
}

struct Advances(Vec<Advance>);

impl Write for Advances {
    const NAME: &'static str = "advance jobs";
    type Output = ();

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        static ADVANCE: Bulk = Bulk::new(
            "of_org, of_job, was BIGINT, next BIGINT",
            "UPDATE job SET due_at = next FROM given WHERE org = of_org AND id = of_job AND COALESCE(due_at, 0) = was RETURNING org, id",
        );
        tx.lock_name(LOCK).await?;
        let rows = Rows::of(self.0.iter().map(|step| (&step.org, &step.job, step.from, step.to)))?;
        let moved =
            tx.bulk(&ADVANCE, rows, |row| Ok((row.try_get("org")?, row.try_get("id")?))).await?;
        let (moved, mut notices) = (HashSet::<(String, String)>::from_iter(moved), Vec::new());
        for step in
            self.0.iter().filter(|step| moved.contains(&(step.org.clone(), step.job.clone())))
        {
            for run in &step.runs {
                tx.run_insert(&step.org, run, run.closing(), false).await?;
                notices.extend(run.closing().and_then(|closing| closing.notice.as_ref()));
            }
        }
        tx.post_all(notices).await
    }
}

struct Fire {
    org: String,
    source: EventSource,
    id: String,
    runs: Vec<(NewRun, Closing)>,
    most: u32,
    since: Timestamp,
}

impl Write for Fire {
    const NAME: &'static str = "fire jobs";
    const IS_URGENT: bool = true;
    type Output = Option<Vec<RunState>>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        tx.lock_name(LOCK).await?;
        if !tx.event_note(&self.org, &self.source, &self.id, self.since).await? {
            return Ok(None);
        }
        let (mut states, mut notices) = (Vec::new(), Vec::new());
        for (run, too_many) in &self.runs {
            let full = Sql::new(
                "SELECT 1 WHERE (SELECT count(*) FROM job_run WHERE org = $1 AND job_id = $2 AND state <> 'skipped' AND due_at > $3) >= $4
                    OR (SELECT count(*) FROM job_run WHERE org = $1 AND job_id = $2 AND ended_at IS NULL) >= $4",
            );
            let full = full
                .bind(self.org.as_str())
                .bind(run.job.as_str())
                .bind(run.due_at.minus(Duration::from_hours(1)).0);
            let is_full = tx.row(&full.bind(i64::from(self.most)), |_| Ok(())).await?.is_some();
            let closing = run.closing().or(is_full.then_some(too_many));
            tx.run_insert(&self.org, run, closing, false).await?;
            states.push(closing.map_or(RunState::Queued, |closing| closing.state));
            notices.extend(closing.and_then(|closing| closing.notice.as_ref()));
        }
        tx.post_all(notices).await.map(|()| Some(states))
    }
}

struct AddStarted {
    org: String,
    run: NewRun,
    audit: Audit,
}

impl Write for AddStarted {
    const NAME: &'static str = "run job";
    type Output = bool;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<bool> {
        tx.lock_name(LOCK).await?;
        let busy = Sql::new(format!(
            "SELECT 1 FROM job_run WHERE org = $1 AND job_id = $2 AND {IS_BUSY} LIMIT 1"
        ));
        if tx
            .row(&busy.bind(self.org.as_str()).bind(self.run.job.as_str()), |_| Ok(()))
            .await?
            .is_some()
        {
            return Ok(false);
        }
        tx.run_insert(&self.org, &self.run, None, true).await?;
        tx.audit(std::slice::from_ref(&self.audit)).await.map(|()| true)
    }
}

impl NewRun {
    fn closing(&self) -> Option<&Closing> {
        if let Outset::Closed(closing) = &self.outset { Some(closing) } else { None }
    }
}

impl Tx<'_> {
    async fn run_insert(
        &mut self,
        org: &str,
        run: &NewRun,
        closing: Option<&Closing>,
        is_started: bool,
    ) -> sqlx::Result<()> {
        static INSERT: Bulk = Bulk::new(
            "id, org, job_id, subject, state, cause, due_at BIGINT, started_at BIGINT, ended_at BIGINT, note, run_order",
            "INSERT INTO job_run (id, org, job_id, subject, state, cause, due_at, started_at, ended_at, note, run_order) SELECT * FROM given",
        );
        if let Some(Closing { state, note, .. }) = closing {
            tracing::warn!(job = run.job, note, "a run is {}", state.as_str());
        }
        let open = if is_started { RunState::Running } else { RunState::Queued };
        let order = match (&run.outset, closing) {
            (Outset::Queued(order), None) => Some(Json(order)),
            _ => None,
        };
        let (state, now) =
            (closing.map_or(open, |closing| closing.state).as_str(), Timestamp::now());
        let (started_at, ended_at, note) = (
            is_started.then_some(now),
            closing.map(|_| now),
            closing.map(|closing| Json(&closing.note)),
        );
        self.defer(
            &INSERT,
            (
                &run.id,
                org,
                &run.job,
                &run.subject,
                state,
                Json(&run.cause),
                run.due_at,
                started_at,
                ended_at,
                note,
                order,
            ),
        )
        .await
    }
}
