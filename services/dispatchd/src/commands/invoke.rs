use std::time::{Duration, Instant};

use dispatchd_a2a::{
    result_of, text_of, usage_of,
    wire::{self, StreamResponse, TaskState, methods},
};
use dispatchd_domain::{Code, Result};
use futures::StreamExt;
use serde_json::json;

use crate::{
    cli::Invoke,
    client::{Client, MAX_REPLY_BYTES},
    input, output,
};

/// How long to wait for a server that has gone away with our task.
const RECONNECT_FOR: Duration = Duration::from_secs(60);
const RECONNECT_EVERY: Duration = Duration::from_millis(500);

pub(super) fn message(invoke: &Invoke) -> Result<wire::Message> {
    let text = input::text(&invoke.prompt)?;
    if text.trim().is_empty() {
        return Err(Code::InvalidInput.because("The prompt is empty."));
    }
    Ok(wire::Message {
        context_id: invoke.context_id.clone(),
        ..wire::Message::new(wire::Role::User, vec![wire::Part::text(text)])
    })
}

/// Gives whether the task was completed.
pub(super) async fn run(
    client: &Client,
    app: &str,
    message: &wire::Message,
    as_json: bool,
) -> Result<bool> {
    let mut task = None;
    let followed = tokio::select! {
        followed = follow(client, app, message, &mut task) => Some(followed),
        Ok(()) = tokio::signal::ctrl_c() => None,
    };
    let task = match (followed, task) {
        (Some(Err(error)), _) => return Err(error),
        (Some(Ok(())), Some(task)) => task,
        (None, Some(task)) => {
            client.a2a_result(app, methods::CANCEL_TASK, &json!({ "id": task.id })).await?
        }
        (_, None) => {
            return Err(Code::Canceled.because("Interrupted before the server had answered."));
        }
    };

    let completed = task.status.state == TaskState::Completed;
    let text = task.status.message.as_ref().map(text_of).unwrap_or_default();
    if as_json {
        output::json(&client.a2a_result(app, methods::GET_TASK, &json!({ "id": task.id })).await?)?;
    } else if completed {
        output::result(text)?;
    } else {
        output::progress(format_args!("error: {text}"));
    }
    if let Some(usage) = usage_of(&task).filter(|usage| usage.input > 0 || usage.output > 0) {
        let cost = if usage.usd > 0.0 { format!(", ${:.4}", usage.usd) } else { String::new() };
        output::progress(format_args!("({} tokens in, {} out{cost})", usage.input, usage.output));
    }
    Ok(completed)
}

/// Streams until the task ends. Sending the same message again is safe, and joins the same task.
async fn follow(
    client: &Client,
    app: &str,
    message: &wire::Message,
    task: &mut Option<wire::Task>,
) -> Result<()> {
    let mut lost_at = None;
    loop {
        let Err(error) = stream(client, app, message, task, &mut lost_at).await else {
            return Ok(());
        };
        if task.is_none() || !error.code.is_transient() {
            return Err(error);
        }
        let since = lost_at.get_or_insert_with(|| {
            output::progress(
                "The server has gone away. The task is stored, so this waits for it to come back.",
            );
            Instant::now()
        });
        if since.elapsed() > RECONNECT_FOR {
            return Err(error.context("The task will go on when a server is running"));
        }
        tokio::time::sleep(RECONNECT_EVERY).await;
    }
}

async fn stream(
    client: &Client,
    app: &str,
    message: &wire::Message,
    task: &mut Option<wire::Task>,
    lost_at: &mut Option<Instant>,
) -> Result<()> {
    let params = json!({ "message": message, "configuration": { "historyLength": 0 } });
    let response = client.a2a(app, methods::SEND_STREAMING_MESSAGE, &params).await?;
    if response.header("content-type").is_none_or(|kind| !kind.starts_with("text/event-stream")) {
        result_of::<serde_json::Value>(&response.bytes(MAX_REPLY_BYTES).await?)?;
        return Err(Code::Unsupported.because("The server did not stream."));
    }
    *lost_at = None;
    let mut events = response.events(MAX_REPLY_BYTES);
    while let Some(data) = events.next().await {
        match (result_of(data?.as_bytes())?, task.as_mut()) {
            (StreamResponse::Task(opened), _) => *task = Some(opened),
            (StreamResponse::StatusUpdate(update), Some(task))
                if update.status.state.is_terminal() =>
            {
                (task.status, task.metadata) = (update.status, update.metadata);
            }
            (StreamResponse::StatusUpdate(update), _) => show(&update),
            (StreamResponse::ArtifactUpdate(_) | StreamResponse::Message(_), _) => {}
        }
        if task.as_ref().is_some_and(|task| task.status.state.is_terminal()) {
            return Ok(());
        }
    }
    Err(Code::Unreachable.because("the stream ended before the task did"))
}

fn show(update: &wire::TaskStatusUpdateEvent) {
    let depth = update
        .metadata
        .as_ref()
        .and_then(|metadata| metadata.get("depth")?.as_u64())
        .unwrap_or_default();
    if let Some(message) = &update.status.message {
        output::activity(depth, &text_of(message));
    }
}
