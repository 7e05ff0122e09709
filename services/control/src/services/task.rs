use dispatchd_admin::{Branch, Tree};
use dispatchd_agents::{Extension, Watch};
use dispatchd_domain::{Event, Need, Outcome, Pause, Result, Task, TaskState, Usage, text_of};
use dispatchd_store::{Grouping, TaskSearch, UsageTotal};
use dispatchd_turn::Deed;
use futures::{Stream, StreamExt, stream};
use tonic::Request;

use super::{Api, Replies, Reply};
use crate::{
    v1::{self, list_usage_request, task::State, task_service_server::TaskService, task_update},
    wire::{failure, number, owned, page, paging, period, time, unknown_value},
};

/// How much of each text a list or a tree holds. Clients take 4 MiB in a message by default.
const EXCERPT_BYTES: usize = 2000;

#[tonic::async_trait]
impl TaskService for Api {
    type WatchTaskStream = Replies<v1::TaskUpdate>;

    async fn list_tasks(
        &self,
        request: Request<v1::ListTasksRequest>,
    ) -> Reply<v1::ListTasksResponse> {
        self.answer(request, |session, list| async move {
            let search = TaskSearch {
                subject: owned(&list.subject),
                app: owned(&list.app),
                state: state(list.state)?,
                period: period(list.start_time, list.end_time)?,
            };
            let listed =
                session.task_list(search, &paging(list.page_size, &list.page_token)?).await?;
            let (tasks, next_page_token) = page(listed, |task| brief_task(&task));
            Ok(v1::ListTasksResponse { tasks, next_page_token })
        })
        .await
    }

    async fn get_task_tree(&self, request: Request<v1::GetTaskTreeRequest>) -> Reply<v1::TaskTree> {
        self.answer(
            request,
            |session, get| async move { session.task_tree(&get.id).await.map(tree) },
        )
        .await
    }

    async fn watch_task(
        &self,
        request: Request<v1::WatchTaskRequest>,
    ) -> Reply<Replies<v1::TaskUpdate>> {
        self.answer(request, |session, watch| async move {
            Ok(self.replies(updates(session.task_watch(&watch.id).await?).map(Ok)))
        })
        .await
    }

    async fn cancel_task(&self, request: Request<v1::CancelTaskRequest>) -> Reply<v1::Task> {
        self.answer(request, |session, cancel| async move {
            Ok(whole_task(&session.task_cancel(&cancel.id).await?))
        })
        .await
    }

    async fn extend_task(&self, request: Request<v1::ExtendTaskRequest>) -> Reply<v1::Task> {
        self.answer(request, |session, extend| async move {
            let extension =
                Extension { usd: extend.usd, tokens: extend.tokens.map(|tokens| tokens as f64) };
            Ok(whole_task(&session.task_extend(&extend.id, extension).await?))
        })
        .await
    }

    async fn list_usage(
        &self,
        request: Request<v1::ListUsageRequest>,
    ) -> Reply<v1::ListUsageResponse> {
        self.answer(request, |session, list| async move {
            let search = TaskSearch {
                subject: owned(&list.subject),
                app: owned(&list.app),
                state: None,
                period: period(list.start_time, list.end_time)?,
            };
            let paging = paging(list.page_size, &list.page_token)?;
            let listed = session.usage_list(search, grouping(list.group_by)?, &paging).await?;
            let (totals, next_page_token) = page(listed, total);
            Ok(v1::ListUsageResponse { totals, next_page_token })
        })
        .await
    }
}

fn state(number: i32) -> Result<Option<TaskState>> {
    Ok(match number.try_into().map_err(|_| unknown_value("state"))? {
        State::Unspecified => None,
        State::Working => Some(TaskState::Working),
        State::InputRequired => Some(TaskState::InputRequired),
        State::AuthRequired => Some(TaskState::AuthRequired),
        State::Completed => Some(TaskState::Completed),
        State::Failed => Some(TaskState::Failed),
        State::Canceled => Some(TaskState::Canceled),
    })
}

fn grouping(number: i32) -> Result<Grouping> {
    use list_usage_request::Grouping as Wire;
    Ok(match number.try_into().map_err(|_| unknown_value("group_by"))? {
        Wire::Unspecified | Wire::App => Grouping::App,
        Wire::Subject => Grouping::Subject,
        Wire::Day => Grouping::Day,
    })
}

fn updates(watch: Watch) -> impl Stream<Item = v1::TaskUpdate> {
    use task_update::{Activity, Kind, Text};
    let first = Kind::Task(whole_task(watch.task()));
    let rest = stream::unfold(watch, async |mut watch| {
        let kind = match watch.next().await? {
            Event::Text { offset, text, .. } => Kind::Text(Text { text, restart: offset == 0 }),
            Event::Activity { app, agent, depth, activity } => Kind::Activity(Activity {
                text: activity.line(&agent),
                app: app.to_string(),
                depth: depth.try_into().unwrap_or(i32::MAX),
            }),
            Event::Delayed(error) => Kind::Delay(failure(&error)),
            Event::PausesChanged | Event::Ended { .. } => Kind::Task(whole_task(watch.task())),
        };
        Some((kind, watch))
    });
    stream::iter([first]).chain(rest).map(|kind| v1::TaskUpdate { kind: Some(kind) })
}

pub(super) fn whole_task(task: &Task) -> v1::Task {
    let request = &task.request;
    let (state, answer, failure) = match &task.outcome {
        None if task.pauses.is_empty() => (State::Working, "", None),
        None if task.state() == TaskState::AuthRequired => (State::AuthRequired, "", None),
        None => (State::InputRequired, "", None),
        Some(Outcome::Completed(answer)) => (State::Completed, answer.as_str(), None),
        Some(Outcome::Failed(error)) => (State::Failed, "", Some(failure(error))),
        Some(Outcome::Canceled) => (State::Canceled, "", None),
    };
    v1::Task {
        id: task.id().to_string(),
        app: request.app.to_string(),
        subject: request.principal.subject.clone(),
        context_id: request.context.to_string(),
        parent_id: request
            .parent
            .as_ref()
            .map(|parent| parent.task.to_string())
            .unwrap_or_default(),
        state: state.into(),
        prompt: text_of(&request.parts),
        answer: answer.to_owned(),
        failure,
        usage: Some(usage(task.usage)),
        create_time: Some(time(task.created_at)),
        end_time: task.outcome.as_ref().map(|_| time(task.updated_at)),
        pauses: task.pauses.iter().map(|open| pause(open)).collect(),
        agent: request.agent(),
    }
}

fn pause(pause: &Pause) -> v1::Pause {
    let kind = match pause.need {
        Need::Approval(_) => v1::pause::Kind::Approval,
        Need::Question(_) => v1::pause::Kind::Question,
        Need::Budget(_) => v1::pause::Kind::Budget,
        Need::SignIn(_) => v1::pause::Kind::SignIn,
    };
    v1::Pause {
        id: pause.id.to_string(),
        kind: kind.into(),
        task_id: pause.task.to_string(),
        text: pause.line(),
    }
}

fn brief_task(task: &Task) -> v1::Task {
    let whole = whole_task(task);
    v1::Task { prompt: excerpt(&whole.prompt), answer: excerpt(&whole.answer), ..whole }
}

fn excerpt(text: &str) -> String {
    text[..text.floor_char_boundary(EXCERPT_BYTES)].to_owned()
}

fn tree(Tree { task, branches, .. }: Tree) -> v1::TaskTree {
    v1::TaskTree { task: Some(brief_task(&task)), steps: branches.into_iter().map(step).collect() }
}

fn step(Branch { start, end, deed, child, .. }: Branch) -> v1::Step {
    let kind = match deed {
        Deed::Model(spent) => v1::step::Kind::ModelCall(usage(spent)),
        Deed::Call { call, result, .. } => v1::step::Kind::ToolCall(v1::ToolCall {
            tool: excerpt(&call.name),
            input: excerpt(&call.input.to_string()),
            result: result.iter().flatten().map(|text| excerpt(text)).collect(),
            failure: result.and_then(Result::err).as_ref().map(failure),
            child: child.map(tree),
        }),
    };
    v1::Step { start_time: Some(time(start)), end_time: end.map(time), kind: Some(kind) }
}

fn total(total: UsageTotal) -> v1::UsageTotal {
    v1::UsageTotal { key: total.key, task_count: total.tasks, usage: Some(usage(total.usage)) }
}

fn usage(usage: Usage) -> v1::Usage {
    v1::Usage {
        input_tokens: number(usage.input),
        output_tokens: number(usage.output),
        cache_read_tokens: number(usage.cache_read),
        cache_write_tokens: number(usage.cache_write),
        usd: usage.usd,
    }
}
