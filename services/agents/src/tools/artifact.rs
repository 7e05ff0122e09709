//! Files for the person: the result of an action with `artifact: true`, or what a remote agent sends.

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Address, CallResult, Code, File, Letter, Request, Result, counted};
use dispatchd_store::Posting;
use serde_json::Value;

use crate::{Agents, outlasting};

pub(super) fn read(result: &Value) -> Result<File> {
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
    let Some(chat) = &request.chat else {
        let limit = agents.revision().workspace.limits.request_bytes;
        outlasting(|| agents.store.artifact_add(&request.root, source, &file, limit)).await?;
        return Ok(format!("{what} will be given to the person with the answer."));
    };
    let posting =
        Posting::new(Address::clone(chat), Letter::File(file)).about(&request.root).once(source);
    outlasting(|| agents.store.parcels_post(vec![posting.clone()])).await?;
    Ok(format!("{what} is being sent to the person's chat."))
}
