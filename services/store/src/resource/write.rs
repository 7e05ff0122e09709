//! Adding a version to a stored resource. If that is a job, its schedule changes in the same write.

use dispatchd_domain::{
    Audit, Brief, CallId, Code, JobSpec, ResourceKind, Result, TaskId, Timestamp,
};
use sqlx::{Row, any::AnyRow};

use super::ResourceId;
use crate::{Planned, Store, json::encode, sql::Sql, tx::Tx, writer::Write};

const VERSIONS_KEPT: i64 = 50;

/// How many of one owner's deleted resources can still be restored.
const DELETED_KEPT: i64 = 100;

pub struct Revise {
    pub id: ResourceId,
    /// The version that it was derived from, if it was from one. 0 stands for none yet.
    pub follows: Option<i64>,
    /// `None` deletes the resource.
    pub version: Option<Version>,
    pub call: Option<CallId>,
    pub allowance: Allowance,
    /// Its trail names the author, and the task if there is one.
    pub audit: Audit,
}

pub struct Version {
    pub content: String,
    pub brief: Option<Brief>,
    pub job: Option<Planned>,
}

/// What one owner may have.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub resources: u32,
    pub brief_bytes: u32,
}

impl Store {
    /// Gives the number of the new version, or `None` if another has come since the one that it follows.
    pub async fn resource_revise(&self, revise: Revise) -> Result<Option<i64>> {
        self.writer.write(revise).await?
    }

    /// The version that a call has made, if it has run before.
    pub async fn resource_made_by(&self, id: &ResourceId, call: &CallId) -> Result<Option<i64>> {
        self.row(made_by(id, call), |row| row.try_get("version")).await
    }
}

fn made_by(id: &ResourceId, call: &CallId) -> Sql {
    id.keyed(
        "SELECT version FROM resource WHERE org = $1 AND owner = $2 AND path = $3 AND call_id = $4",
    )
    .bind(call.to_string().as_str())
}

impl Write for Revise {
    const NAME: &'static str = "resource";
    type Output = Result<Option<i64>>;

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<Self::Output> {
        let Self { id, version, audit, .. } = self;
        tx.lock_name(&format!("resources {} {}", id.org, id.owner)).await?;
        if let Some(call) = &self.call
            && let Some(made) = tx.row(&made_by(id, call), |row| row.try_get("version")).await?
        {
            return Ok(Ok(Some(made)));
        }
        let last = id.keyed("SELECT COALESCE(max(version), 0) FROM resource WHERE org = $1 AND owner = $2 AND path = $3");
        let last: i64 = tx.row(&last, |row| row.try_get(0)).await?.unwrap_or_default();
        if self.follows.is_some_and(|follows| follows != last) {
            return Ok(Ok(None));
        }
        let brief =
            version.as_ref().and_then(|version| version.brief.as_ref()).map(encode).transpose()?;
        if version.is_some()
            && let Err(full) = self.check_room(tx, brief.as_ref().map_or(0, String::len)).await?
        {
            return Ok(Err(full));
        }
        tx.run_each(&self.statements(last + 1, brief.as_deref())?).await?;
        match version.as_ref().and_then(|version| version.job.as_ref()) {
            Some(job) => tx.jobs_put(&id.org, &[job]).await?,
            None if id.path.kind() == ResourceKind::Job => {
                tx.jobs_delete(&id.org, &[JobSpec::stored_id(&id.owner, id.path.name())]).await?
            }
            None => {}
        }
        tx.audit(&[audit.clone().with("version", last + 1)]).await?;
        Ok(Ok(Some(last + 1)))
    }
}

impl Revise {
    async fn check_room(&self, tx: &mut Tx<'_>, brief_bytes: usize) -> sqlx::Result<Result<()>> {
        let others = self.id.keyed(
            "SELECT count(bytes), CAST(COALESCE(sum(octet_length(brief)), 0) AS BIGINT) FROM resource
             WHERE org = $1 AND owner = $2 AND replaced_at IS NULL AND path <> $3",
        );
        let read = |row: AnyRow| Ok((row.try_get::<i64, _>(0)?, row.try_get::<i64, _>(1)?));
        let (count, bytes) = tx.row(&others, read).await?.unwrap_or_default();
        let Allowance { resources, brief_bytes: most } = self.allowance;
        Ok(if count >= resources.into() {
            Err(Code::LimitReached.because(format!("This scope may hold {resources} resources (limits.storedResources). Delete one first.")))
        } else if bytes.unsigned_abs() + brief_bytes as u64 > most.into() {
            Err(Code::LimitReached.because(format!(
                "The resources of this scope may add {most} bytes to every prompt. Shorten an instruction, or move it to context/."
            )))
        } else {
            Ok(())
        })
    }

    fn statements(&self, number: i64, brief: Option<&str>) -> sqlx::Result<[Sql; 5]> {
        let Self { id, version, audit, .. } = self;
        let (task, now) =
            (audit.trail.task.as_ref().map_or("-", TaskId::as_str), Timestamp::now().0);
        let content = version.as_ref().map(|version| &version.content);
        let this = "org = $1 AND owner = $2 AND path = $3";
        Ok([
            id.keyed(&format!("UPDATE resource SET replaced_by = $4, replaced_at = $5 WHERE {this} AND version = $6"))
                .bind(task).bind(now).bind(number - 1),
            id.keyed(
                "INSERT INTO resource (org, owner, path, version, unit, made_by, call_id, author, created_at, bytes, brief, content)
                 VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
            )
            .bind(number).bind(id.path.unit()).bind(task)
            .bind(self.call.as_ref().map(CallId::to_string).as_deref())
            .bind(audit.trail.principal.subject.as_str()).bind(now)
            .bind(content.and_then(|text| i64::try_from(text.len()).ok()))
            .bind(brief)
            .bind(content.map(encode).transpose()?.as_deref()),
            id.keyed(&format!("DELETE FROM resource WHERE {this} AND version <= $4")).bind(number - VERSIONS_KEPT),
            Sql::new(
                "DELETE FROM resource WHERE org = $1 AND owner = $2 AND path IN (
                     SELECT path FROM resource WHERE org = $1 AND owner = $2 AND replaced_at IS NULL AND bytes IS NULL
                     ORDER BY created_at DESC LIMIT $3 OFFSET $3)",
            )
            .bind(id.org.as_str()).bind(id.owner.as_str()).bind(DELETED_KEPT),
            // What is written here later must not be shared by surprise.
            Sql::new(
                "DELETE FROM resource_share WHERE org = $1 AND owner = $2 AND unit = $3 AND NOT EXISTS (
                     SELECT 1 FROM resource WHERE org = $1 AND owner = $2 AND unit = $3 AND replaced_at IS NULL AND bytes IS NOT NULL)",
            )
            .bind(id.org.as_str()).bind(id.owner.as_str()).bind(id.path.unit()),
        ])
    }
}
