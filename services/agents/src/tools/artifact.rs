//! The result of an action with `artifact: true`, as a file in the chat.

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Address, CallId, CallResult, Code, File, Letter, TaskId, abridge, counted};
use dispatchd_store::Posting;
use serde_json::Value;

use crate::{Agents, outlasting};

const MAX_NAME_BYTES: usize = 200;

pub(super) async fn attach(
    agents: &Agents,
    chat: &Address,
    (root, call): (&TaskId, &CallId),
    result: &Value,
) -> CallResult {
    let name = abridge(result["name"].as_str().unwrap_or_default(), MAX_NAME_BYTES)
        .replace(['/', '\\'], "_");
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
    let said = format!(
        "The file {name} ({}) is being sent to the person's chat.",
        counted(bytes.len(), "byte")
    );
    let posting =
        Posting::new(chat.clone(), Letter::File(File::new(name, &bytes))).about(root).once(call);
    outlasting(|| agents.store.parcels_post(vec![posting.clone()])).await.map(|()| said)
}
