//! `send-platform-message`: an agent writes to a chat that the operator has saved.

use dispatchd_domain::{BuiltIn, CallId, CallResult, Destination, Letter, Result};
use dispatchd_models::Tool;
use dispatchd_store::Posting;
use serde_json::{Value, json};

use super::{Errand, invalid, object_of, text};
use crate::{Agents, outlasting};

const TOOL: BuiltIn = BuiltIn::SendPlatformMessage;

pub(super) fn tool(errand: Errand<'_>) -> Option<Tool> {
    let line = |place: &Destination| format!("\n- {}: {}", place.name, place.description);
    let places: String = errand.destinations().map(line).collect();
    let properties = json!({
        "destination": { "type": "string", "enum": names(errand) },
        "text": { "type": "string", "description": "The message, in Markdown." },
    });
    (!places.is_empty()).then(|| Tool {
        name: TOOL.to_string(),
        description: format!(
            "Posts a message in a chat. Your answer reaches the person without it. The destinations are:{places}"
        ),
        schema: object_of(properties, &["destination", "text"]),
    })
}

pub(super) fn read<'a>(errand: Errand<'a>, input: &'a Value) -> Result<(&'a Destination, &'a str)> {
    let name = text(TOOL, input, "destination")?.trim();
    let place = errand.destinations().find(|place| place.name == name).ok_or_else(|| {
        let names = Some(names(errand).join(", ")).filter(|names| !names.is_empty());
        invalid(
            TOOL,
            &format!(
                "`destination` must be a saved one ({})",
                names.as_deref().unwrap_or("there is none")
            ),
        )
    })?;
    Ok((place, text(TOOL, input, "text")?))
}

/// It is safe to repeat, since the outbox knows the call's id.
pub(super) async fn run(
    agents: &Agents,
    errand: Errand<'_>,
    call: &CallId,
    input: &Value,
) -> CallResult {
    let (place, text) = read(errand, input)?;
    let posting = Posting::new(place.address.clone(), Letter::Text(text.to_owned()));
    let posting = posting.about(&errand.request.root).once(call);
    outlasting(|| agents.store.parcels_post(vec![posting.clone()])).await?;
    Ok(format!("The message is queued for {}.", place.name))
}

fn names(errand: Errand<'_>) -> Vec<&str> {
    errand.destinations().map(|place| place.name.as_str()).collect()
}
