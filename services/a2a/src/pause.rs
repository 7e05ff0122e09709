//! What a task waits for, as the data parts of its status message.

use std::time::SystemTime;

use dispatchd_domain::{Need, Pause, Timestamp};
use serde_json::{Value, json};

/// The fields of a pause, which go under the name of its kind.
pub fn pause_to_wire(pause: &Pause) -> Value {
    let mut wire = json!({ "id": pause.id, "app": pause.app });
    match &pause.need {
        Need::Approval(approval) => {
            (wire["action"], wire["input"]) = (json!(approval.action), approval.input.clone());
            if let Some(by) = &approval.by {
                wire["by"] = json!(by);
            }
        }
        Need::Question(question) => {
            (wire["question"], wire["options"]) = (json!(question.text), json!(question.options));
        }
        Need::SignIn(need) => {
            (wire["connection"], wire["url"]) = (json!(need.connection), json!(need.url))
        }
        Need::Budget(shortfall) => {
            (wire["budget"], wire["unit"]) =
                (shortfall.budget.span.key().into(), shortfall.budget.unit.as_str().into());
            (wire["limit"], wire["spent"]) = (shortfall.limit().into(), shortfall.spent.into());
        }
    }
    if let Some(end) = pause.expires_at {
        wire["expiresAt"] = time_to_wire(end);
    }
    wire
}

pub fn time_to_wire(at: Timestamp) -> Value {
    humantime::format_rfc3339_millis(SystemTime::from(at)).to_string().into()
}
