use dispatchd_admin::{JobName, JobView};
use dispatchd_domain::{JobHome, RunState, Trigger};
use dispatchd_store::RunRecord;
use tonic::Request;

use super::{Api, Reply};
use crate::{
    v1::{self, JobState, job_service_server::JobService},
    wire::{given, page, paging, time},
};

#[tonic::async_trait]
impl JobService for Api {
    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> Reply<v1::ListJobsResponse> {
        self.answer(request, |session, list| async move {
            let listed = session
                .job_list(given(&list.subject), &paging(list.page_size, &list.page_token)?)
                .await?;
            let (jobs, next_page_token) = page(listed, job);
            Ok(v1::ListJobsResponse { jobs, next_page_token })
        })
        .await
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Reply<v1::Job> {
        self.answer(request, |session, get| async move {
            session.job_get(JobName { name: &get.name, owner: given(&get.owner) }).await.map(job)
        })
        .await
    }

    async fn run_job(&self, request: Request<v1::RunJobRequest>) -> Reply<v1::JobRun> {
        self.answer(request, |session, start| async move {
            session
                .job_run(JobName { name: &start.name, owner: given(&start.owner) })
                .await
                .map(run)
        })
        .await
    }

    async fn list_job_runs(
        &self,
        request: Request<v1::ListJobRunsRequest>,
    ) -> Reply<v1::ListJobRunsResponse> {
        self.answer(request, |session, list| async move {
            let name = JobName { name: &list.name, owner: given(&list.owner) };
            let (runs, next_page_token) = page(
                session.run_list(name, &paging(list.page_size, &list.page_token)?).await?,
                run,
            );
            Ok(v1::ListJobRunsResponse { runs, next_page_token })
        })
        .await
    }
}

fn job(JobView { spec, next_times, stop_reason, last_run }: JobView) -> v1::Job {
    let state = match spec.trigger {
        _ if !spec.enabled => JobState::Disabled,
        Trigger::Schedule { .. } if next_times.is_empty() => JobState::Done,
        _ if stop_reason.is_some() => JobState::Stopped,
        _ => JobState::Active,
    };
    let layer = match spec.home {
        JobHome::Files => v1::Layer::App,
        JobHome::Shared => v1::Layer::Shared,
        JobHome::Personal => v1::Layer::Personal,
    };
    let common = v1::Job {
        name: spec.to_string(),
        layer: layer.into(),
        run_as: spec.run_as,
        state: state.into(),
        stop_reason: stop_reason.unwrap_or_default(),
        deliver_to: spec.deliver_to.map(|to| to.to_string()).unwrap_or_default(),
        on_failure: spec.on_failure.map(|to| to.to_string()).unwrap_or_default(),
        prompt: spec.prompt,
        next_times: next_times.into_iter().map(time).collect(),
        last_run: last_run.map(run),
        ..v1::Job::default()
    };
    match spec.trigger {
        Trigger::Schedule { when, zone, .. } => {
            v1::Job { schedule: when, timezone: zone, ..common }
        }
        Trigger::Event { pattern, condition } => {
            v1::Job { event: pattern, condition: condition.unwrap_or_default(), ..common }
        }
    }
}

fn run(record: RunRecord) -> v1::JobRun {
    v1::JobRun {
        id: record.id.to_string(),
        state: run_state(record.state).into(),
        cause: record.cause,
        note: record.note,
        task_id: record.started_at.map(|_| record.id.to_string()).unwrap_or_default(),
        due_time: Some(time(record.due_at)),
        start_time: record.started_at.map(time),
        end_time: record.ended_at.map(time),
    }
}

pub(super) fn run_state(state: RunState) -> v1::RunState {
    match state {
        RunState::Queued => v1::RunState::Queued,
        RunState::Running => v1::RunState::Running,
        RunState::Completed => v1::RunState::Completed,
        RunState::Quiet => v1::RunState::Quiet,
        RunState::Failed => v1::RunState::Failed,
        RunState::Canceled => v1::RunState::Canceled,
        RunState::Missed => v1::RunState::Missed,
        RunState::Skipped => v1::RunState::Skipped,
        RunState::Stopped => v1::RunState::Stopped,
    }
}
