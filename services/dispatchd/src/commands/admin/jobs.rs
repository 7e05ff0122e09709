use dispatchd_control::v1;
use dispatchd_domain::Result;

use super::{
    Api, EVERY, got,
    resources::layer_name,
    table::{Row, aligned, time, word},
    tasks,
};
use crate::{
    cli::resources::{Job, Jobs},
    output,
};

/// Gives whether it succeeded.
pub(super) async fn run(api: &Api<'_>, verb: Jobs) -> Result<bool> {
    match verb {
        Jobs::Run(job) => return start(api, job).await,
        Jobs::Show(job) => show(api, job).await?,
        Jobs::List(filter) => {
            api.list(EVERY, async |page_size, page_token| {
                let list = v1::ListJobsRequest {
                    organization: api.org(),
                    page_size,
                    page_token,
                    subject: filter.user.clone().unwrap_or_default(),
                };
                got(api.grpc.jobs().list_jobs(list).await)
                    .map(|page| (page.jobs, page.next_page_token))
            })
            .await?;
        }
        Jobs::History { job, limit } => {
            api.list(limit.count(), async |page_size, page_token| {
                let (name, owner) = (job.name.clone(), job.user.clone().unwrap_or_default());
                let list = v1::ListJobRunsRequest {
                    organization: api.org(),
                    name,
                    owner,
                    page_size,
                    page_token,
                };
                got(api.grpc.jobs().list_job_runs(list).await)
                    .map(|page| (page.runs, page.next_page_token))
            })
            .await?;
        }
    }
    Ok(true)
}

async fn start(api: &Api<'_>, Job { name, user }: Job) -> Result<bool> {
    let start =
        v1::RunJobRequest { organization: api.org(), name, owner: user.unwrap_or_default() };
    let run = got(api.grpc.jobs().run_job(start).await)?;
    output::progress(format_args!("The run is the task {}.", run.task_id));
    let task = tasks::follow(api, run.task_id, tasks::until_paused).await?;
    if api.settings.json {
        api.tell(&task, "")?
    } else {
        tasks::conclude(api, &task)?
    }
    Ok(task.end_time.is_none() || task.state() == v1::task::State::Completed)
}

async fn show(api: &Api<'_>, Job { name, user }: Job) -> Result<()> {
    let get = v1::GetJobRequest { organization: api.org(), name, owner: user.unwrap_or_default() };
    let job = got(api.grpc.jobs().get_job(get).await)?;
    if api.settings.json {
        return api.tell(&job, "");
    }
    let later = Vec::from_iter(job.next_times.iter().skip(1).map(|at| time(Some(*at)))).join(" ");
    let more = [
        ("THEN", later),
        ("CONDITION", job.condition.clone()),
        ("DELIVERS TO", job.deliver_to.clone()),
        ("ON FAILURE", job.on_failure.clone()),
    ];
    let fields = v1::Job::HEAD.iter().copied().zip(job.cells()).chain(more);
    aligned(fields.map(|(title, value)| vec![title.to_owned(), value]))?;
    output::result(format_args!("\n{}", job.prompt))
}

pub(super) fn run_state(state: v1::RunState) -> String {
    word(state.as_str_name(), "RUN_STATE_")
}

impl Row for v1::Job {
    const PLURAL: &str = "jobs";
    const HEAD: &[&str] = &["JOB", "LAYER", "RUNS AS", "WHEN", "NEXT", "LAST RUN", "STATE"];

    fn cells(&self) -> Vec<String> {
        let when = if self.event.is_empty() {
            format!("{} {}", self.schedule, self.timezone)
        } else {
            format!("on {}", self.event)
        };
        let last = self
            .last_run
            .as_ref()
            .map(|run| format!("{} {}", time(run.due_time), run_state(run.state())));
        let state = match self.state() {
            v1::JobState::Stopped => format!("stopped: {}", self.stop_reason),
            state => word(state.as_str_name(), "JOB_STATE_"),
        };
        let next = time(self.next_times.first().copied());
        vec![
            self.name.clone(),
            layer_name(self.layer()),
            self.run_as.clone(),
            when,
            next,
            last.unwrap_or_default(),
            state,
        ]
    }
}

impl Row for v1::JobRun {
    const PLURAL: &str = "runs";
    const HEAD: &[&str] = &["DUE", "STATE", "CAUSE", "TASK", "NOTE"];

    fn cells(&self) -> Vec<String> {
        vec![
            time(self.due_time),
            run_state(self.state()),
            self.cause.clone(),
            self.task_id.clone(),
            self.note.clone(),
        ]
    }
}
