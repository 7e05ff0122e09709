//! `tasks` and `usage`.

use std::ops::ControlFlow;

use dispatchd_control::{
    error_of, to_json,
    v1::{self, list_usage_request, task::State, task_update::Kind},
};
use dispatchd_domain::{Code, Result, abridge};

use super::{
    Api, EVERY, got, status,
    table::{Row, dollars, time, took, word},
    tree,
};
use crate::{
    cli::admin::{self as cli, Grouping, TaskFilter, Tasks, Usage},
    output,
};

/// Gives whether it succeeded.
pub(super) async fn run(api: &Api<'_>, verb: Tasks) -> Result<bool> {
    let (mut tasks, organization) = (api.grpc.tasks(), api.org());
    match verb {
        Tasks::List(filter) => list(api, &filter).await?,
        Tasks::Show { id } => {
            let tree = got(tasks.get_task_tree(v1::GetTaskTreeRequest { organization, id }).await)?;
            api.tell(&tree, tree::draw(&tree))?;
        }
        Tasks::Watch { id } => return watch(api, id).await,
        Tasks::Cancel { id } => {
            let task = got(tasks.cancel_task(v1::CancelTaskRequest { organization, id }).await)?;
            api.tell(&task, format_args!("The task {} is canceled.", task.id))?;
        }
        Tasks::Extend { id, usd, tokens } => {
            let task = got(tasks
                .extend_task(v1::ExtendTaskRequest { organization, id, usd, tokens })
                .await)?;
            api.tell(
                &task,
                format_args!("The budget is extended, and the task {} tries again.", task.id),
            )?;
            see_through(api, task.id).await?;
        }
    }
    Ok(true)
}

async fn list(api: &Api<'_>, filter: &TaskFilter) -> Result<()> {
    let state = match filter.state {
        None => State::Unspecified,
        Some(cli::State::Working) => State::Working,
        Some(cli::State::InputRequired) => State::InputRequired,
        Some(cli::State::AuthRequired) => State::AuthRequired,
        Some(cli::State::Completed) => State::Completed,
        Some(cli::State::Failed) => State::Failed,
        Some(cli::State::Canceled) => State::Canceled,
    };
    api.list(filter.limit.count(), async |page_size, page_token| {
        let list = v1::ListTasksRequest {
            organization: api.org(),
            page_size,
            page_token,
            subject: filter.user.clone().unwrap_or_default(),
            app: filter.app.clone().unwrap_or_default(),
            state: state.into(),
            start_time: filter.period.since,
            end_time: filter.period.until,
        };
        got(api.grpc.tasks().list_tasks(list).await).map(|page| (page.tasks, page.next_page_token))
    })
    .await
}

/// Gives whether the task was completed. With `--json`, each update is a line.
async fn watch(api: &Api<'_>, id: String) -> Result<bool> {
    // Waiting would hold the data folder against the very server that could finish the task.
    let is_alone =
        api.is_own && api.settings.act_as.is_none() && status::nodes(api).await?.is_empty();
    let task = follow(api, id, |update| {
        if api.settings.json {
            output::result(to_json(update)?)?;
        }
        match &update.kind {
            Some(Kind::Task(task)) if is_alone && task.end_time.is_none() => Err(Code::Unreachable
                .because("No server is running, so the task is not moving. It goes on with `dispatchd serve`.")),
            _ => Ok(ControlFlow::Continue(())),
        }
    });
    let task = task.await?;
    conclude(api, &task).map(|()| task.state() == State::Completed)
}

/// With no server, this command does the work that it has set going, and so shows what comes of it.
pub(super) async fn see_through(api: &Api<'_>, id: String) -> Result<()> {
    if !api.is_own {
        return Ok(());
    }
    match follow(api, id, until_paused).await {
        // An approver need not be allowed to read the task.
        Err(error) if error.code == Code::TaskNotFound => Ok(()),
        followed => conclude(api, &followed?),
    }
}

pub(super) fn until_paused(update: &v1::TaskUpdate) -> Result<ControlFlow<()>> {
    let is_paused = matches!(&update.kind, Some(Kind::Task(task)) if !task.pauses.is_empty());
    Ok(if is_paused { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
}

pub(super) fn conclude(api: &Api<'_>, task: &v1::Task) -> Result<()> {
    match (task.state(), &task.failure) {
        _ if api.settings.json || task.end_time.is_none() => {}
        (State::Completed, _) => output::result(&task.answer)?,
        (_, Some(failure)) => output::progress(format_args!("error: {}", failure.message)),
        (_, None) => output::progress("error: The task was canceled."),
    }
    Ok(())
}

/// Shows a task's progress until it ends. `each` sees every update, and may stop at one that holds the task.
pub(super) async fn follow(
    api: &Api<'_>,
    id: String,
    each: impl Fn(&v1::TaskUpdate) -> Result<ControlFlow<()>>,
) -> Result<v1::Task> {
    let watch = v1::WatchTaskRequest { organization: api.org(), id };
    let (mut updates, mut shown) = (got(api.grpc.tasks().watch_task(watch).await)?, Vec::new());
    while let Some(update) = updates.message().await.map_err(error_of)? {
        match &update.kind {
            Some(Kind::Task(task)) => {
                let new = task.pauses.iter().filter(|pause| !shown.contains(*pause));
                new.for_each(|pause| output::progress(format_args!("Waiting: {}", pause.text)));
                shown.clone_from(&task.pauses);
            }
            Some(Kind::Activity(activity)) => {
                output::activity(activity.depth.unsigned_abs().into(), &activity.text)
            }
            Some(Kind::Delay(delay)) => output::activity(0, &delay.message),
            Some(Kind::Text(_)) | None => {}
        }
        if let (flow, Some(Kind::Task(task))) = (each(&update)?, update.kind)
            && (flow.is_break() || task.end_time.is_some())
        {
            return Ok(task);
        }
    }
    Err(Code::Unreachable.because("The stream ended before the task did."))
}

pub(super) fn state(task: &v1::Task) -> String {
    word(task.state().as_str_name(), "")
}

pub(super) async fn usage(api: &Api<'_>, usage: Usage) -> Result<()> {
    let group_by = match usage.by {
        Grouping::App => list_usage_request::Grouping::App,
        Grouping::User => list_usage_request::Grouping::Subject,
        Grouping::Day => list_usage_request::Grouping::Day,
    };
    api.list(EVERY, async |page_size, page_token| {
        let list = v1::ListUsageRequest {
            organization: api.org(),
            page_size,
            page_token,
            group_by: group_by.into(),
            subject: usage.user.clone().unwrap_or_default(),
            app: usage.app.clone().unwrap_or_default(),
            start_time: usage.period.since,
            end_time: usage.period.until,
        };
        got(api.grpc.tasks().list_usage(list).await).map(|page| (page.totals, page.next_page_token))
    })
    .await
}

impl Row for v1::Task {
    const PLURAL: &str = "tasks";
    const HEAD: &[&str] = &["ID", "APP", "USER", "STATE", "STARTED", "TOOK", "COST", "PROMPT"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.clone(),
            self.agent.clone(),
            self.subject.clone(),
            state(self),
            time(self.create_time),
            took(self.create_time, self.end_time),
            dollars(self.usage.unwrap_or_default().usd),
            abridge(&self.prompt, 50),
        ]
    }
}

impl Row for v1::UsageTotal {
    const PLURAL: &str = "tasks";
    const HEAD: &[&str] = &["FOR", "TASKS", "TOKENS IN", "OF THOSE CACHED", "TOKENS OUT", "COST"];

    fn cells(&self) -> Vec<String> {
        let usage = self.usage.unwrap_or_default();
        let counts =
            [self.task_count, usage.input_tokens, usage.cache_read_tokens, usage.output_tokens];
        [self.key.clone()]
            .into_iter()
            .chain(counts.map(|count| count.to_string()))
            .chain([dollars(usage.usd)])
            .collect()
    }
}
