//! Asking an agent, and following its task in the best way that the client has.

use std::{sync::Arc, time::Duration};

use dispatchd_a2a::time_to_wire;
use dispatchd_agents::{Interest, Watch};
use dispatchd_domain::{
    AppName, Code, ContextId, Event, MessageId, Need, Outcome, Part, Pause, Performer, Question,
    Request, Result, Scope, Task, TaskId, Timestamp,
};
use dispatchd_store::PauseRecord;
use dispatchd_workspace::{App, Template};
use rmcp::model::{self, *};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    Surface,
    handler::{Context, text},
    results::{failure, of_file, structured},
};

/// Clients commonly give up on a call after a minute.
const LONGEST_WAIT: Duration = Duration::from_secs(50);
/// A quick answer is not made a task, which would have to be polled.
const WAIT_BEFORE_A_TASK: Duration = Duration::from_secs(1);
const POLL_MS: u64 = 1000;

impl Surface {
    pub(super) async fn ask(
        &self,
        app: &App,
        input: &Value,
        context: &Context,
    ) -> Result<CallToolResponse> {
        let (member, parts) =
            (self.member()?, vec![Part::Text(text(input, "message")?.to_owned())]);
        let conversation =
            text(input, "contextId").map_or_else(|_| Ok(ContextId::generate()), str::parse)?;
        let request = Request::new(
            app.name.clone(),
            member.principal.clone(),
            MessageId::generate(),
            conversation,
            parts,
        );
        let mut watch = self.gateway.agents.accept(member, request, interest(context)).await?;
        // Only there does hanging up mean more than a lost connection.
        if !self.follow(&mut watch, &[], context).await
            && is_modern(context)
            && !self.gateway.agents.is_retiring()
        {
            self.task_cancel(&handle(watch.task())).await?;
        }
        self.report(watch.task(), context).await
    }

    /// A handle is no secret: only its own person finds the task.
    pub(super) async fn go_on(
        &self,
        handle: &str,
        responses: Option<&InputResponses>,
        context: &Context,
    ) -> Result<CallToolResponse> {
        let task = match responses {
            Some(responses) => self.task_answer(handle, responses).await?,
            None => self.task(handle).await?,
        };
        let mut watch = self.gateway.agents.follow(&task, interest(context)).await?;
        let known =
            Vec::from_iter(task.pauses.iter().filter(|pause| question(pause).is_none()).cloned());
        self.follow(&mut watch, &known, context).await;
        self.report(watch.task(), context).await
    }

    pub(super) async fn task_get(&self, handle: &str) -> Result<DetailedTask> {
        let task = self.task(handle).await?;
        let payload = match (&task.outcome, input_requests(&task)?) {
            (Some(Outcome::Canceled), _) => TaskPayload::Cancelled,
            _ if has_result(&task) => TaskPayload::Completed {
                result: json!(self.result(&task).await?).as_object().cloned().unwrap_or_default(),
            },
            (_, Some(input_requests)) => TaskPayload::InputRequired { input_requests },
            (_, None) => TaskPayload::Working,
        };
        Ok(DetailedTask::new(self.summary(&task), payload))
    }

    /// A response to what is no longer asked is let be.
    pub(super) async fn task_answer(
        &self,
        handle: &str,
        responses: &InputResponses,
    ) -> Result<Task> {
        self.require(Scope::McpWrite)?;
        let task = self.task(handle).await?;
        for (pause, response) in
            task.pauses.iter().filter_map(|pause| Some((pause, responses.get(pause.id.as_str())?)))
        {
            let given = Some(&response["content"]["answer"])
                .filter(|answer| response["action"] == "accept" && !answer.is_null());
            let words = given.map_or_else(
                || "Decline".to_owned(),
                |answer| Template::text_of(answer).into_owned(),
            );
            self.gateway
                .agents
                .answer(&self.member()?.principal, &pause.id, |_| Some(words))
                .await?;
        }
        Ok(task)
    }

    pub(super) async fn task_cancel(&self, handle: &str) -> Result<()> {
        self.require(Scope::McpWrite)?;
        let (app, id) = self.named(handle)?;
        match self.gateway.agents.cancel(&self.member()?.principal, app, &id).await {
            Err(error) if error.code != Code::TaskNotCancelable => Err(error),
            Ok(_) | Err(_) => Ok(()),
        }
    }

    /// Who may begin a task may read its result.
    pub(super) fn scope_for_tasks(&self) -> Scope {
        if self.scopes.contains(&Scope::McpWrite) { Scope::McpWrite } else { Scope::McpRead }
    }

    /// For a call that has become a task, and waits for its approval.
    pub(super) fn pending(&self, PauseRecord { pause, root, .. }: &PauseRecord) -> String {
        format!(
            "It has not run yet. {}\nDo not call it again: task-status gives its result, with the taskId {}/{root}.",
            self.line(pause),
            pause.app
        )
    }

    /// Until the task ends or waits for something that is not `known`, or the time is up. Gives `false` if the client has gone.
    async fn follow(&self, watch: &mut Watch, known: &[Arc<Pause>], context: &Context) -> bool {
        let (end, mut step) = (
            Instant::now() + if takes_tasks(context) { WAIT_BEFORE_A_TASK } else { LONGEST_WAIT },
            0.0,
        );
        while watch.task().pauses.iter().all(|pause| known.contains(pause)) {
            let line = match context.ct.run_until_cancelled(timeout_at(end, watch.next())).await {
                None => return false,
                Some(Err(_) | Ok(None)) => break,
                Some(Ok(Some(Event::Activity { agent, activity, .. }))) => activity.line(&agent),
                Some(Ok(Some(Event::Delayed(error)))) => error.message,
                Some(Ok(Some(Event::Text { .. } | Event::PausesChanged | Event::Ended { .. }))) => {
                    continue;
                }
            };
            let Some(token) = context.meta.get_progress_token() else { continue };
            step += 1.0;
            if context
                .peer
                .notify_progress(ProgressNotificationParam::new(token, step).with_message(line))
                .await
                .is_err()
            {
                return false;
            }
        }
        true
    }

    async fn report(&self, task: &Task, context: &Context) -> Result<CallToolResponse> {
        let can_ask = is_modern(context)
            && context.client_capabilities().is_some_and(|client| client.elicitation.is_some());
        Ok(match input_requests(task)? {
            _ if has_result(task) => self.result(task).await?.into(),
            _ if takes_tasks(context) => {
                CallToolResponse::Task(CreateTaskResult::new(self.summary(task)))
            }
            Some(requests) if can_ask => CallToolResponse::InputRequired(InputRequiredResult::new(
                Some(requests),
                Some(handle(task)),
            )),
            Some(_) | None => self.result(task).await?.into(),
        })
    }

    async fn result(&self, task: &Task) -> Result<CallToolResult> {
        let (request, handle) = (&task.request, handle(task));
        let words = match (&task.outcome, &request.performer) {
            (Some(Outcome::Completed(json)), Performer::Action(name)) => {
                let output = serde_json::from_str(json).unwrap_or_else(|_| json.as_str().into());
                let (app, input) = (
                    self.app_named(request.app.as_str())?,
                    serde_json::from_str(&dispatchd_domain::text_of(&request.parts))
                        .unwrap_or_default(),
                );
                return self.result_of(app, app.action(name)?, &input, output);
            }
            (Some(Outcome::Completed(answer)), _) => answer.clone(),
            (Some(Outcome::Failed(error)), _) => return Ok(failure(&error.message)),
            (Some(Outcome::Canceled), _) => return Ok(failure("The task was canceled.")),
            (None, _) if task.pauses.iter().any(|pause| question(pause).is_some()) => {
                format!(
                    "{}\nSend the person's answer as the next message, with the contextId {}.",
                    self.status(task),
                    request.context
                )
            }
            (None, _) => format!(
                "{}\ntask-status gives the result, with the taskId {handle}.",
                self.status(task)
            ),
        };
        let mut result = structured(
            words.clone(),
            json!({ "status": task.state().as_str(), "text": words, "taskId": handle, "contextId": request.context }),
        );
        result.content.extend(
            self.gateway
                .agents
                .files(task)
                .await?
                .iter()
                .map(of_file)
                .collect::<Result<Vec<_>>>()?,
        );
        Ok(result)
    }

    fn summary(&self, task: &Task) -> model::Task {
        let time = |at: Timestamp| Template::text_of(&time_to_wire(at)).into_owned();
        let status = if task.pauses.iter().any(|pause| question(pause).is_some()) {
            TaskStatus::InputRequired
        } else {
            TaskStatus::Working
        };
        let summary =
            model::Task::new(handle(task), status, time(task.created_at), time(task.updated_at))
                .with_poll_interval_ms(POLL_MS);
        if task.outcome.is_some() {
            summary
        } else {
            summary.with_status_message(self.status(task))
        }
    }

    fn status(&self, task: &Task) -> String {
        match Vec::from_iter(task.pauses.iter().map(|pause| self.line(pause))).join("\n") {
            none if none.is_empty() => "It is still working.".to_owned(),
            lines => lines,
        }
    }

    fn line(&self, pause: &Pause) -> String {
        match pause.need {
            Need::Approval(_) => format!(
                "{}\nA person decides at {}/approvals?id={}",
                pause.line(),
                self.root_url,
                pause.id
            ),
            Need::Question(_) | Need::Budget(_) | Need::SignIn(_) => pause.line(),
        }
    }

    async fn task(&self, handle: &str) -> Result<Task> {
        self.require(self.scope_for_tasks())?;
        let (app, id) = self.named(handle)?;
        self.gateway.agents.task(&self.member()?.principal, app, &id).await
    }

    fn named(&self, handle: &str) -> Result<(&AppName, TaskId)> {
        let (app, id) = handle
            .split_once('/')
            .ok_or_else(|| Code::TaskNotFound.because("That is not the id of a task."))?;
        Ok((&self.app_named(app)?.name, id.parse()?))
    }
}

fn handle(task: &Task) -> String {
    format!("{}/{}", task.request.app, task.id())
}

/// A link counts as one. It must come to the model, which a task's status may never do.
fn has_result(task: &Task) -> bool {
    task.outcome.is_some() || task.pauses.iter().any(|pause| question(pause).is_none())
}

fn question(pause: &Pause) -> Option<&Question> {
    if let Need::Question(question) = &pause.need { Some(question) } else { None }
}

/// A form with one field for each open question.
fn input_requests(task: &Task) -> Result<Option<InputRequests>> {
    let form = |pause: &Arc<Pause>| {
        question(pause)?;
        let schema = json!({ "type": "object", "properties": { "answer": { "type": "string", "title": "Answer" } }, "required": ["answer"] });
        Some((
            pause.id.to_string(),
            json!({ "method": "elicitation/create", "params": { "mode": "form", "message": pause.line(), "requestedSchema": schema } }),
        ))
    };
    let forms: InputRequests =
        serde_json::from_value(JsonObject::from_iter(task.pauses.iter().filter_map(form)).into())
            .map_err(|error| Code::Internal.because(format!("A question cannot be put: {error}")))?;
    Ok(Some(forms).filter(|forms| !forms.is_empty()))
}

fn interest(context: &Context) -> Interest {
    if context.meta.get_progress_token().is_some() {
        Interest::Everything
    } else {
        Interest::Outcome
    }
}

fn is_modern(context: &Context) -> bool {
    context
        .protocol_version()
        .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str())
}

fn takes_tasks(context: &Context) -> bool {
    context.client_capabilities().is_some_and(|client| client.supports_tasks())
}
