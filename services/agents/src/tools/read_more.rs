//! `read-more`: the rest of a result that was too long to show whole.

use std::sync::{Arc, LazyLock};

use dispatchd_domain::{BuiltIn, CallId, CallResult, Code, Request, abridge};
use dispatchd_models::{BYTES_PER_TOKEN, Gauge, Tool};
use dispatchd_store::Excerpt;
use dispatchd_workspace::Workspace;
use serde_json::{Value, json};

use super::{Due, invalid, object_of, text};
use crate::{Agents, outage::outlasting};

const TOOL: BuiltIn = BuiltIn::ReadMore;

pub(super) fn tool() -> Tool {
    static SCHEMA: LazyLock<Arc<Value>> = LazyLock::new(|| {
        let offset = json!({ "type": "integer", "description": "In bytes." });
        object_of(
            json!({ "result": { "type": "string" }, "offset": offset }),
            &["result", "offset"],
        )
    });
    Tool {
        name: TOOL.to_string(),
        description: "Reads on in a result that ends with a note that it was cut.".to_owned(),
        schema: SCHEMA.clone(),
    }
}

/// How much of a result the model is shown. A round's results together take at most half of its window.
pub(crate) fn shown_bytes(
    workspace: &Workspace,
    request: &Request,
    calls_in_round: usize,
) -> usize {
    const LEAST: usize = 1000;
    let app = workspace.apps.get(&request.app);
    let room =
        app.and_then(|app| Gauge::of(&workspace.models, app.model_for(&request.performer))?.room);
    let share = room.map_or(usize::MAX, |room| room * BYTES_PER_TOKEN / 2 / calls_in_round.max(2));
    workspace.limits.tool_result_bytes.min(share.max(LEAST))
}

/// What the model is shown of `call`'s result, if that is not all of it.
pub(crate) fn cut(call: &CallId, whole: &str, limit: usize, can_read_more: bool) -> Option<String> {
    (whole.len() > limit).then(|| {
        let text = whole[..whole.floor_char_boundary(limit)].to_owned();
        noted(Excerpt { start: 0, text, length: whole.len() }, can_read_more.then_some(call))
    })
}

pub(super) async fn run(agents: &Agents, due: &Due, input: &Value) -> CallResult {
    let name = text(TOOL, input, "result")?;
    let offset = input["offset"].as_u64().and_then(|offset| usize::try_from(offset).ok());
    let offset = offset.ok_or_else(|| invalid(TOOL, "`offset` must be a whole number, from 0"))?;
    let missing = || {
        Code::NotFound.because(format!(
            "No result named {:?} was cut that is longer than {offset} bytes.",
            abridge(name, 80)
        ))
    };

    // The name cannot lead out of this conversation.
    let named = name
        .trim()
        .split_once(':')
        .and_then(|(position, index)| Some((position.parse().ok()?, index.parse().ok()?)));
    let (position, index) = named.ok_or_else(missing)?;
    let call = CallId { position, index, ..due.id.clone() };
    let range = offset..offset.saturating_add(due.shown_bytes);
    let excerpt = outlasting(|| agents.store.long_result_read(&call, range.clone())).await?;
    Ok(noted(excerpt.ok_or_else(missing)?, Some(&call)))
}

fn noted(Excerpt { start, text, length }: Excerpt, rest_in: Option<&CallId>) -> String {
    let end = start + text.len();
    if end == length {
        return text;
    }
    let shown = if start == 0 { format!("the first {end}") } else { format!("{start} to {end}") };
    let next = rest_in.map(
        |call| json!({ "result": format!("{}:{}", call.position, call.index), "offset": end }),
    );
    let next = next.map(|input| format!(" For more, call {TOOL} with {input}")).unwrap_or_default();
    format!(
        "{text}\n[Cut: only {shown} of {length} bytes are shown (limits.toolResultBytes).{next}]"
    )
}
