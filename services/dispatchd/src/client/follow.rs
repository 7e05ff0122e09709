//! Following a task over A2A's streams, across a server's restart.

use std::time::{Duration, Instant};

use dispatchd_a2a::{
    ANSWER,
    rpc::result_of,
    text_of,
    wire::{self, PartContent, StreamResponse, TaskState, methods},
};
use dispatchd_domain::{Code, Need, Result};
use futures::StreamExt;
use serde_json::{Value, json};

use super::{Client, MAX_REPLY_BYTES};
use crate::output;

/// How long to wait for a server that has gone away with our task.
const RECONNECT_FOR: Duration = Duration::from_secs(60);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);

pub(crate) struct Follower<'a> {
    client: &'a Client,
    app: &'a str,
    /// As it was last heard of.
    pub(crate) task: Option<wire::Task>,
}

pub(crate) enum Heard<'a> {
    /// A stream has opened, which may begin with text that was heard before.
    Opened,
    /// A piece of the answer. Unless it is `appended`, it starts the answer anew.
    Text {
        text: &'a str,
        appended: bool,
    },
    Activity {
        depth: u64,
        line: &'a str,
    },
}

/// Something that a task waits for, with the fields of its data part.
#[derive(Clone)]
pub(crate) enum Wait {
    Approval(Value),
    Question(Value),
    Budget(Value),
    SignIn(Value),
}

impl Wait {
    /// The same for all the calls that one sign-in lets go on.
    pub(crate) fn connection(&self) -> Option<&str> {
        if let Self::SignIn(need) = self { need["connection"].as_str() } else { None }
    }

    pub(crate) fn id(&self) -> &str {
        let (Self::Approval(fields)
        | Self::Question(fields)
        | Self::Budget(fields)
        | Self::SignIn(fields)) = self;
        fields["id"].as_str().unwrap_or_default()
    }
}

pub(crate) fn waits(task: &wire::Task) -> Vec<Wait> {
    let wait = |part: &wire::Part| {
        let PartContent::Data(data) = &part.content else { return None };
        let (kind, fields) = data.as_object()?.iter().next()?;
        match kind.as_str() {
            Need::APPROVAL => Some(Wait::Approval(fields.clone())),
            Need::QUESTION => Some(Wait::Question(fields.clone())),
            Need::BUDGET => Some(Wait::Budget(fields.clone())),
            Need::SIGN_IN => Some(Wait::SignIn(fields.clone())),
            _ => None,
        }
    };
    task.status.message.iter().flat_map(|message| &message.parts).filter_map(wait).collect()
}

impl<'a> Follower<'a> {
    pub(crate) fn new(client: &'a Client, app: &'a str) -> Self {
        Self { client, app, task: None }
    }

    /// Until the task ends or waits for a person. Sending the same message again is safe, and joins the same task.
    pub(crate) async fn send(
        &mut self,
        message: &wire::Message,
        hear: impl FnMut(Heard<'_>),
    ) -> Result<()> {
        let params = json!({ "message": message, "configuration": { "historyLength": 0 } });
        let is_paused = |task: &wire::Task| {
            matches!(task.status.state, TaskState::InputRequired | TaskState::AuthRequired)
        };
        self.follow(methods::SEND_STREAMING_MESSAGE, &params, is_paused, hear).await
    }

    /// Until the task ends, or waits for something that is not among `known`.
    pub(crate) async fn wait(
        &mut self,
        known: &[String],
        hear: impl FnMut(Heard<'_>),
    ) -> Result<()> {
        let has_news = |task: &wire::Task| {
            waits(task).iter().any(|wait| !known.iter().any(|id| id == wait.id()))
        };
        match self.follow(methods::SUBSCRIBE_TO_TASK, &self.id(), has_news, hear).await {
            // It had ended before we asked.
            Err(error) if error.code == Code::Unsupported => self.call(methods::GET_TASK).await,
            followed => followed,
        }
    }

    /// A task that has just ended stays as it is.
    pub(crate) async fn cancel(&mut self) -> Result<()> {
        if self.task.is_none() {
            return Err(Code::Canceled.because("Interrupted before the server had answered."));
        }
        match self.call(methods::CANCEL_TASK).await {
            Err(error) if error.code == Code::TaskNotCancelable => {
                self.call(methods::GET_TASK).await
            }
            canceled => canceled,
        }
    }

    fn id(&self) -> Value {
        json!({ "id": self.task.as_ref().map(|task| &task.id) })
    }

    async fn call(&mut self, method: &str) -> Result<()> {
        self.task = Some(self.client.a2a_result(self.app, method, &self.id()).await?);
        Ok(())
    }

    async fn follow(
        &mut self,
        method: &str,
        params: &Value,
        stops: impl Fn(&wire::Task) -> bool,
        mut hear: impl FnMut(Heard<'_>),
    ) -> Result<()> {
        let mut lost_at = None;
        loop {
            let hear = |heard: Heard<'_>| {
                lost_at = None;
                hear(heard);
            };
            let Err(error) = self.stream(method, params, &stops, hear).await else { return Ok(()) };
            if self.task.is_none() || !error.code.is_transient() {
                return Err(error);
            }
            let since = lost_at.get_or_insert_with(|| {
                output::progress("The server has gone away. The task is stored, so this waits for it to come back.");
                Instant::now()
            });
            if since.elapsed() > RECONNECT_FOR {
                return Err(error.context("The task will go on when a server is running"));
            }
            tokio::time::sleep(RECONNECT_EVERY).await;
        }
    }

    async fn stream(
        &mut self,
        method: &str,
        params: &Value,
        stops: impl Fn(&wire::Task) -> bool,
        mut hear: impl FnMut(Heard<'_>),
    ) -> Result<()> {
        let response = self.client.a2a(self.app, method, params).await?;
        if response.header("content-type").is_none_or(|kind| !kind.starts_with("text/event-stream"))
        {
            result_of::<Value>(&response.bytes(MAX_REPLY_BYTES).await?)?;
            return Err(Code::Unsupported.because("The server did not stream."));
        }
        hear(Heard::Opened);
        let mut events = response.events(MAX_REPLY_BYTES);
        while let Some(data) = events.next().await {
            self.take(result_of(data?.as_bytes())?, &mut hear);
            if self.task.as_ref().is_some_and(|task| task.status.state.is_terminal() || stops(task))
            {
                return Ok(());
            }
        }
        Err(Code::Unreachable.because("the stream ended before the task did"))
    }

    fn take(&mut self, item: StreamResponse, hear: &mut impl FnMut(Heard<'_>)) {
        match (item, self.task.as_mut()) {
            (StreamResponse::Task(opened), _) => self.task = Some(opened),
            (StreamResponse::StatusUpdate(update), Some(task)) => {
                let metadata = update.metadata.as_ref();
                match (
                    &update.status.message,
                    metadata.filter(|metadata| metadata.contains_key("activity")),
                ) {
                    (Some(message), Some(metadata)) => {
                        let depth =
                            metadata.get("depth").and_then(Value::as_u64).unwrap_or_default();
                        hear(Heard::Activity { depth, line: &text_of(message) });
                    }
                    _ => (task.status, task.metadata) = (update.status, update.metadata),
                }
            }
            (StreamResponse::ArtifactUpdate(update), Some(task))
                if update.artifact.artifact_id != ANSWER =>
            {
                let artifacts = task.artifacts.get_or_insert_default();
                match artifacts.last_mut().filter(|_| update.append == Some(true)) {
                    Some(file) => file.parts.extend(update.artifact.parts),
                    None => artifacts.push(update.artifact),
                }
            }
            (StreamResponse::ArtifactUpdate(update), _) => {
                let text: String =
                    update.artifact.parts.iter().filter_map(wire::Part::as_text).collect();
                hear(Heard::Text { text: &text, appended: update.append == Some(true) });
            }
            (StreamResponse::StatusUpdate(_) | StreamResponse::Message(_), _) => {}
        }
    }
}
