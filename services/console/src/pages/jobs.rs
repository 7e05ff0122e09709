//! Jobs, with their next runs and their past ones.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::{JobName, JobView};
use dispatchd_domain::{JobHome, JobSpec, Page, Result, RunState, Trigger};
use dispatchd_store::RunRecord;

use super::workspace::editor_link;
use crate::{
    fields::with_query,
    shell::Shell,
    visit::{Visit, page},
};

#[derive(Template)]
#[template(path = "jobs.html")]
struct JobsPage<'a> {
    v: &'a Visit,
    shell: Shell,
    jobs: Page<JobView>,
}

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    v: &'a Visit,
    shell: Shell,
    job: JobView,
    runs: Page<RunRecord>,
    editor: Option<String>,
}

pub(crate) async fn list(v: &Visit) -> Result<HttpResponse> {
    page(&JobsPage {
        v,
        shell: v.shell("/jobs", "Jobs").await?,
        jobs: v.session()?.job_list(None, &v.paging()).await?,
    })
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, name) = (v.session()?, name_of(v));
    let named = JobName { name: &name, owner: v.query.given("owner") };
    let (shell, job) = (v.shell("/jobs", &name).await?, session.job_get(named).await?);
    let layer = match job.spec.home {
        JobHome::Shared => Some("shared"),
        JobHome::Personal if job.spec.run_as == shell.email => Some("personal"),
        JobHome::Personal | JobHome::Files => None,
    };
    let editor = layer.map(|layer| {
        editor_link(job.spec.app.as_str(), &format!("jobs/{}.md", job.spec.name), layer)
    });
    page(&JobPage { v, shell, job, runs: session.run_list(named, &v.paging()).await?, editor })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let run =
        v.session()?.job_run(JobName { name: &name_of(v), owner: v.query.given("owner") }).await?;
    Ok(v.done(format!("A run was made, and is {}. {}", run.state.as_str(), run.note)))
}

fn name_of(v: &Visit) -> String {
    format!("{}/{}", v.segment("app"), v.segment("name"))
}

fn link(job: &JobSpec) -> String {
    with_query(
        &format!("/jobs/{job}"),
        (job.home == JobHome::Personal).then_some(("owner", job.run_as.as_str())),
    )
}

fn trigger(job: &JobSpec) -> String {
    match &job.trigger {
        Trigger::Schedule { when, zone, .. } => format!("{when} ({zone})"),
        Trigger::Event { pattern, .. } => format!("on {pattern}"),
    }
}

fn has_task(run: &RunRecord) -> bool {
    run.started_at.is_some()
        && !matches!(
            run.state,
            RunState::Queued | RunState::Missed | RunState::Skipped | RunState::Stopped
        )
}
