//! Jobs and their runs. An admin reaches the organization's, and anyone else their own.

use dispatchd_agents::next_times;
use dispatchd_domain::{Code, JobHome, JobSpec, Layer, Page, Paging, Result, Timestamp, abridge};
use dispatchd_store::RunRecord;

use crate::{Session, listing::declared_first};

const NEXT_TIMES: usize = 5;

const LAST: Paging = Paging { size: 1, after: None };

pub struct JobView {
    pub spec: JobSpec,
    pub next_times: Vec<Timestamp>,
    /// Why whom it runs as may no longer run it.
    pub stop_reason: Option<String>,
    pub last_run: Option<RunRecord>,
}

#[derive(Clone, Copy)]
pub struct JobName<'a> {
    /// `APP/NAME`
    pub name: &'a str,
    /// Whose personal job, if not the caller's.
    pub owner: Option<&'a str>,
}

impl Session {
    pub async fn job_list(&self, subject: Option<&str>, paging: &Paging) -> Result<Page<JobView>> {
        self.permit(self.own(), "job.list", "").await?;
        let subject = self.whose(subject, "job.list").await?;
        self.parts().agents.close_runs().await?;
        let files =
            self.own_files().filter(|_| self.is_admin()).into_iter().flat_map(|files| files.jobs());
        let files =
            files.filter(|job| subject.as_ref().is_none_or(|subject| job.run_as == *subject));
        let subject = subject.as_deref();
        let stored = |paging| async move {
            Ok(self.store().job_list(self.org(), subject, &paging).await?.map(|job| job.spec))
        };
        let page = declared_first(
            paging,
            files.map(|job| (job.to_string(), job.clone())).collect(),
            stored,
        )
        .await?;
        let mut items = Vec::new();
        for spec in page.items {
            items.push(self.job_view(spec).await?);
        }
        Ok(Page { items, next: page.next })
    }

    pub async fn job_get(&self, name: JobName<'_>) -> Result<JobView> {
        self.job_view(self.job(name, "job.get").await?).await
    }

    pub async fn job_run(&self, name: JobName<'_>) -> Result<RunRecord> {
        let spec = self.job(name, "job.run").await?;
        let (job, audit) =
            (spec.id(), self.record("job.run", &spec.to_string()).with("as", &spec.run_as));
        let id = self.parts().agents.job_run(self.org(), spec, audit).await?;
        let run = self.store().run_get(self.org(), &job, &id).await?;
        run.ok_or_else(|| Code::NotFound.because(format!("The run {id} has been deleted.")))
    }

    pub async fn run_list(&self, name: JobName<'_>, paging: &Paging) -> Result<Page<RunRecord>> {
        self.store().run_list(self.org(), &self.job(name, "job.get").await?.id(), paging).await
    }

    /// The nearest of that name. With no server, nothing else would close its last run.
    async fn job(
        &self,
        JobName { name, owner }: JobName<'_>,
        operation: &'static str,
    ) -> Result<JobSpec> {
        self.permit(self.own(), operation, name).await?;
        let named = self.whose(owner, operation).await?.filter(|_| owner.is_some());
        let typed = name.trim().to_lowercase();
        let (app, own_name) = typed.split_once('/').unwrap_or(("dispatch", &typed));
        self.parts().agents.close_runs().await?;
        let mut found = Vec::new();
        for owner in [named.as_deref().unwrap_or(&self.principal().subject), Layer::EVERYONE] {
            found.extend(
                self.store()
                    .job_get(self.org(), &JobSpec::stored_id(owner, own_name))
                    .await?
                    .map(|job| job.spec),
            );
        }
        found.extend(
            self.own_files().and_then(|files| files.apps.get(app)?.jobs.get(own_name)).cloned(),
        );
        let is_meant = |job: &JobSpec| {
            job.app.as_str() == app
                && (job.home == JobHome::Personal || (self.is_admin() && named.is_none()))
        };
        found.into_iter().find(is_meant).ok_or_else(|| {
            Code::NotFound.because(format!(
                "There is no job {:?}. `dispatchd jobs` lists them, each as APP/NAME.",
                abridge(name, 100)
            ))
        })
    }

    async fn job_view(&self, spec: JobSpec) -> Result<JobView> {
        let stop_reason = match self.parts().agents.job_runner(self.org(), &spec).await {
            Err(error) if error.code.is_transient() => return Err(error),
            runner => runner.err().map(|refusal| refusal.message),
        };
        let last_run = self.store().run_list(self.org(), &spec.id(), &LAST).await?.items.pop();
        Ok(JobView { next_times: next_times(&spec, NEXT_TIMES), stop_reason, last_run, spec })
    }
}
