//! Jobs' definitions, and when each is next due.

use std::collections::HashMap;

use dispatchd_domain::{DEFAULT_ORG, JobHome, JobSpec, Page, Paging, Result, Timestamp};
use serde::Serialize;
use sha2::{Digest, Sha256};
use sqlx::{Row, any::AnyRow};

use crate::{
    Store,
    bulk::{Bulk, Json},
    error::OrStoreError,
    json::{Columns, encode},
    run::{IS_BUSY, LOCK},
    sql::{Order, Sql},
    tx::Tx,
    writer::Write,
};

/// A change to the prompt alone keeps a time that is due.
static PUT: Bulk = Bulk::new("org, id, subject, stored BIGINT, pattern, digest, timing, due_at BIGINT, spec",
    "INSERT INTO job (org, id, subject, stored, pattern, digest, timing, due_at, spec) SELECT * FROM given WHERE TRUE
     ON CONFLICT (org, id) DO UPDATE SET subject = excluded.subject, pattern = excluded.pattern, digest = excluded.digest,
         spec = excluded.spec, timing = excluded.timing,
         due_at = CASE WHEN job.timing = excluded.timing THEN job.due_at ELSE excluded.due_at END");

static DELETE: Bulk =
    Bulk::new("org, id", "DELETE FROM job WHERE (org, id) IN (SELECT * FROM given)");

static WITHDRAW: Bulk = Bulk::new(
    "of_org, of_job, at BIGINT",
    "UPDATE job_run SET state = 'canceled', ended_at = at, run_order = NULL FROM given
     WHERE org = of_org AND job_id = of_job AND ended_at IS NULL AND state = 'queued'",
);

/// A job with the time at which it is next due, if there is one.
pub struct Planned {
    pub spec: JobSpec,
    pub due_at: Option<Timestamp>,
}

pub struct DueJob {
    pub org: String,
    pub spec: JobSpec,
    pub due_at: Timestamp,
    /// Whether an earlier run has yet to end.
    pub is_busy: bool,
}

impl Store {
    /// Stores the jobs of the workspace's files. `first_time` is asked only about those that have changed.
    pub async fn jobs_declare(
        &self,
        jobs: Vec<&JobSpec>,
        removes_others: bool,
        first_time: impl Fn(&JobSpec) -> Option<Timestamp>,
    ) -> Result<()> {
        let known =
            Sql::new("SELECT id, digest FROM job WHERE org = $1 AND stored = 0").bind(DEFAULT_ORG);
        let known =
            self.rows(known, |row| Ok((row.try_get("id")?, row.try_get("digest")?))).await?;
        let (mut known, mut changed) = (HashMap::<String, String>::from_iter(known), Vec::new());
        for spec in jobs {
            if known.remove(&spec.id()) != Some(digest(spec).or_store_error()?) {
                changed.push(Planned { spec: spec.clone(), due_at: first_time(spec) });
            }
        }
        known.retain(|_, _| removes_others);
        if changed.is_empty() && known.is_empty() {
            return Ok(());
        }
        self.writer.write(Declare { changed, gone: known.into_keys().collect() }).await
    }

    /// A stored one.
    pub async fn job_get(&self, org: &str, id: &str) -> Result<Option<Planned>> {
        self.row(
            Sql::new("SELECT spec, due_at FROM job WHERE org = $1 AND id = $2").bind(org).bind(id),
            record,
        )
        .await
    }

    /// The stored ones, or only those that run as someone.
    pub async fn job_list(
        &self,
        org: &str,
        subject: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<Planned>> {
        let sql = Sql::new("SELECT id, spec, due_at FROM job WHERE org = $1 AND stored = 1")
            .bind(org)
            .and("subject =", subject);
        self.page(sql, Order::Rising(&["id"]), paging, record).await
    }

    /// Whether any shared one runs as this subject.
    pub async fn job_is_shared_by(&self, org: &str, subject: &str) -> Result<bool> {
        let sql = Sql::new(
            "SELECT 1 FROM job WHERE org = $1 AND subject = $2 AND id LIKE 'stored//%' LIMIT 1",
        );
        Ok(self.row(sql.bind(org).bind(subject), |_| Ok(())).await?.is_some())
    }

    /// Whom the stored jobs that wait for this event run as.
    pub async fn job_listeners(&self, org: &str, event: &str) -> Result<Vec<String>> {
        self.rows(self.awaiting("DISTINCT subject", org, event)?, |row| row.try_get("subject"))
            .await
    }

    /// The stored ones that wait for this event, and run as one of these.
    pub async fn jobs_awaiting(
        &self,
        org: &str,
        event: &str,
        subjects: &[String],
    ) -> Result<Vec<JobSpec>> {
        if subjects.is_empty() {
            return Ok(Vec::new());
        }
        let sql = self
            .awaiting("spec", org, event)?
            .then(&format!("AND subject IN ({})", self.texts_in("$3")));
        self.rows(sql.bind(encode(&subjects).or_store_error()?.as_str()), |row| row.json("spec"))
            .await
    }

    fn awaiting(&self, fields: &str, org: &str, event: &str) -> Result<Sql> {
        let starts =
            (1..=event.len()).filter_map(|end| event.get(..end)).map(|start| format!("{start}*"));
        let (each, patterns) = (
            self.texts_in("$2"),
            encode(&Vec::from_iter(starts.chain([event.to_owned()]))).or_store_error()?,
        );
        let sql = Sql::new(format!(
            "SELECT {fields} FROM job WHERE org = $1 AND pattern IS NOT NULL AND pattern IN ({each})"
        ));
        Ok(sql.bind(org).bind(patterns.as_str()))
    }

    /// Those that have been due for the longest.
    pub async fn jobs_due(&self, now: Timestamp, most: u32) -> Result<Vec<DueJob>> {
        let sql = Sql::new(format!(
            "SELECT org, spec, due_at, CAST(CASE WHEN EXISTS (SELECT 1 FROM job_run WHERE job_run.org = job.org AND job_id = job.id AND {IS_BUSY})
                 THEN 1 ELSE 0 END AS BIGINT) AS busy
             FROM job WHERE due_at <= $1 ORDER BY due_at LIMIT {most}"
        ));
        let read = |row: AnyRow| {
            Ok(DueJob {
                org: row.try_get("org")?,
                spec: row.json("spec")?,
                due_at: Timestamp(row.try_get("due_at")?),
                is_busy: row.flag("busy")?,
            })
        };
        self.rows(sql.bind(now.0), read).await
    }
}

struct Declare {
    changed: Vec<Planned>,
    gone: Vec<String>,
}

impl Write for Declare {
    const NAME: &'static str = "jobs";
    type Output = ();

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        tx.jobs_put(DEFAULT_ORG, &Vec::from_iter(&self.changed)).await?;
        tx.jobs_delete(DEFAULT_ORG, &self.gone).await
    }
}

/// A job that is disabled or deleted loses the runs that have not started.
impl Tx<'_> {
    pub(crate) async fn jobs_put(&mut self, org: &str, jobs: &[&Planned]) -> sqlx::Result<()> {
        self.lock_name(LOCK).await?;
        for Planned { spec, due_at } in jobs {
            let (id, is_stored, timing) =
                (spec.id(), spec.home != JobHome::Files, digest(&(&spec.trigger, spec.enabled))?);
            let pattern = spec.pattern().filter(|_| is_stored);
            self.defer(
                &PUT,
                (
                    org,
                    &id,
                    &spec.run_as,
                    u8::from(is_stored),
                    pattern,
                    digest(spec)?,
                    timing,
                    due_at,
                    Json(spec),
                ),
            )
            .await?;
            if !spec.enabled {
                self.defer(&WITHDRAW, (org, &id, Timestamp::now())).await?;
            }
        }
        Ok(())
    }

    pub(crate) async fn jobs_delete(&mut self, org: &str, ids: &[String]) -> sqlx::Result<()> {
        self.lock_name(LOCK).await?;
        for id in ids {
            self.defer(&DELETE, (org, id)).await?;
            self.defer(&WITHDRAW, (org, id, Timestamp::now())).await?;
        }
        Ok(())
    }
}

fn digest(value: &impl Serialize) -> sqlx::Result<String> {
    Ok(hex::encode(&Sha256::digest(encode(value)?)[..12]))
}

fn record(row: AnyRow) -> sqlx::Result<Planned> {
    Ok(Planned { spec: row.json("spec")?, due_at: row.time("due_at")? })
}
