pub(super) mod files;
mod url;

use dispatchd_a2a::{
    text_of, usage_of,
    wire::{self, TaskState, methods},
};
use dispatchd_domain::{Code, Result};
use serde_json::json;

use crate::{
    cli::Invoke,
    client::{Client, Follower, Heard, Wait, waits},
    input, output,
    settings::Settings,
};

/// Gives whether the task was completed or waits for a person.
pub(super) async fn run(settings: &Settings, invoke: &Invoke) -> Result<bool> {
    let text = input::text(&invoke.prompt)?;
    if text.trim().is_empty() {
        return Err(Code::InvalidInput.because("The prompt is empty."));
    }
    if invoke.app.contains("://") {
        return url::ask(invoke, text, settings.json).await;
    }
    if invoke.app.contains([':', '/', '.']) {
        return Err(Code::InvalidInput
            .because("That is no app's name. A URL starts with http:// or https://."));
    }
    if !invoke.header.is_empty() {
        return Err(Code::InvalidInput
            .because("--header is for a URL. An app of this server takes --server-token."));
    }
    let message = wire::Message {
        context_id: invoke.context_id.clone(),
        task_id: invoke.task_id.clone(),
        ..wire::Message::new(wire::Role::User, vec![wire::Part::text(text)])
    };
    Client::with(settings, async |client| ask(client, invoke, &message, settings.json).await).await
}

async fn ask(
    client: &Client,
    invoke: &Invoke,
    message: &wire::Message,
    as_json: bool,
) -> Result<bool> {
    let app = &invoke.app;
    let mut follower = Follower::new(client, app);
    let show = |heard: Heard<'_>| {
        if let Heard::Activity { depth, line } = heard {
            output::activity(depth, line);
        }
    };
    tokio::select! {
        followed = async { follower.send(message, show).await?; await_sign_ins(client, &mut follower, show).await } => followed?,
        Ok(()) = tokio::signal::ctrl_c() => follower.cancel().await?,
    }
    let task = follower.task.ok_or_else(|| Code::Internal.because("The server named no task."))?;

    let went_well = matches!(
        task.status.state,
        TaskState::Completed | TaskState::InputRequired | TaskState::AuthRequired
    );
    let text = task.status.message.as_ref().map(text_of).unwrap_or_default();
    if as_json {
        output::json(&client.a2a_result(app, methods::GET_TASK, &json!({ "id": task.id })).await?)?;
    } else if went_well {
        output::result(files::widgets(&task).fold(text, |text, widget| text + "\n\n" + widget))?;
    } else {
        output::progress(format_args!("error: {text}"));
    }
    for wait in waits(&task) {
        output::progress(match &wait {
            Wait::Approval(_) => {
                format!("To decide: dispatchd approvals approve|deny {}", wait.id())
            }
            Wait::Question(_) => {
                format!("To answer: dispatchd invoke {app} ANSWER --context-id {}", task.context_id)
            }
            Wait::SignIn(_) => continue,
            Wait::Budget(_) => format!("To go on: dispatchd tasks extend {}", task.id),
        });
    }
    files::save(&files::of(&task), invoke.files.as_deref())?;
    spending(&task).into_iter().for_each(output::progress);
    Ok(went_well)
}

/// The provider comes back to this command's own server if there is no other, so it stays.
async fn await_sign_ins(
    client: &Client,
    follower: &mut Follower<'_>,
    show: impl FnMut(Heard<'_>) + Copy,
) -> Result<()> {
    while let Some(open) = follower
        .task
        .as_ref()
        .map(waits)
        .filter(|open| !open.is_empty() && open.iter().all(|wait| wait.connection().is_some()))
    {
        let needs = open.iter().filter_map(|wait| {
            if let Wait::SignIn(need) = wait { Some((wait.connection()?, need)) } else { None }
        });
        for (connection, need) in std::collections::BTreeMap::from_iter(needs) {
            output::progress(format_args!(
                "To go on, sign in to {connection}: {}",
                client.sign_in_link(need).await?
            ));
        }
        follower.wait(&Vec::from_iter(open.iter().map(|wait| wait.id().to_owned())), show).await?;
    }
    Ok(())
}

/// What an ended task has spent, if anything.
pub(super) fn spending(task: &wire::Task) -> Option<String> {
    let usage = usage_of(task).filter(|usage| usage.input > 0 || usage.output > 0)?;
    let cost = if usage.usd > 0.0 { format!(", ${:.4}", usage.usd) } else { String::new() };
    Some(format!("({} tokens in, {} out{cost})", usage.input, usage.output))
}
