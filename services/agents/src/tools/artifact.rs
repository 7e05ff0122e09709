//! Files for the person: the result of an action with `artifact: true` or `chatUI`, or what a remote agent sends.

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Address, CallResult, Code, File, Letter, Request, Result, Widget, counted};
use dispatchd_store::Posting;
use serde_json::Value;

use crate::{Agents, outlasting};

pub fn read(result: &Value) -> Result<File> {
    let name = result["name"].as_str().unwrap_or_default();
    let bytes = match (result["text"].as_str(), result["base64"].as_str()) {
        (Some(text), None) => Some(text.as_bytes().to_vec()),
        (None, Some(encoded)) => STANDARD.decode(encoded.replace(char::is_whitespace, "")).ok(),
        _ => None,
    };
    let bytes = bytes.filter(|bytes| !bytes.is_empty() && !name.is_empty()).ok_or_else(|| {
        Code::ActionFailed.because(
            "The action ran, but its result is not a file: that takes `name`, and `text` or `base64` that is not empty.",
        )
    })?;
    Ok(File::new(name, &bytes))
}

/// Sends it to the chat, or else keeps it with the root task, once for each `source`. Gives what the model is told.
pub(crate) async fn hand_over(
    agents: &Agents,
    request: &Request,
    source: &str,
    file: File,
) -> CallResult {
    let what = format!("The file {} ({})", file.name, counted(file.bytes()?.len(), "byte"));
    Ok(match &request.chat {
        None => keep(agents, request, source, &file)
            .await
            .map(|()| format!("{what} will be given to the person with the answer."))?,
        Some(chat) => post(agents, request, chat, source, file)
            .await
            .map(|()| format!("{what} is being sent to the person's chat."))?,
    })
}

/// A chat gets its text, and the console can still draw it. The action has run, so its call does not fail for this.
pub(super) async fn show(
    agents: &Agents,
    request: &Request,
    source: &str,
    action: &str,
    widget: Widget,
) {
    let showing = async {
        let file = File::of_widget(action, widget)?;
        keep(agents, request, source, &file).await?;
        let Some(chat) = &request.chat else { return Ok(()) };
        post(agents, request, chat, source, file).await
    };
    if let Err(error) = showing.await {
        tracing::warn!(action, %error, "a result is not shown to the person");
    }
}

async fn keep(agents: &Agents, request: &Request, source: &str, file: &File) -> Result<()> {
    let limit = agents.revision().workspace.limits.request_bytes;
    outlasting(|| agents.store.artifact_add(&request.root, source, file, limit)).await
}

async fn post(
    agents: &Agents,
    request: &Request,
    chat: &Address,
    source: &str,
    file: File,
) -> Result<()> {
    let posting = Posting::new(chat.clone(), Letter::File(file)).about(&request.root).once(source);
    outlasting(|| agents.store.parcels_post(vec![posting.clone()])).await
}
