//! The plain form, which is agent-native's.

use serde_json::{Value, json};

use super::{Account, Wait, items, text, words};

pub(super) fn take(kind: &str, event: &Value, account: &mut Account) -> bool {
    let (id, delta) = (text(&event["toolCallId"]), &event["delta"]);
    match kind {
        "message-start" => {
            for part in
                items(&event["message"]["content"]).iter().filter(|part| part["type"] == "text")
            {
                account.say(text(&event["message"]["id"]), text(&part["text"]));
            }
        }
        "message-delta" if delta["type"].is_null() || delta["type"] == "text" => {
            let said = delta.as_str().or(delta["text"].as_str()).unwrap_or(text(&event["text"]));
            account.say(text(&event["messageId"]), said);
        }
        "tool-start" => {
            let call = &event["toolCall"];
            account.call(
                text(&call["id"]),
                &call["name"],
                call.get("input").unwrap_or(&call["inputText"]),
            );
        }
        "tool-delta" if event["inputTextDelta"].is_string() => {
            account.add_to_input(id, text(&event["inputTextDelta"]))
        }
        "tool-done" => {
            let said = words(event.get("resultText").unwrap_or(&event["result"]));
            account.call(id, &event["toolName"], &Value::Null).result = match text(&event["status"])
            {
                "pending" | "running" => None,
                "failed" | "cancelled" => {
                    Some(Err(event["error"].as_str().map_or(said, str::to_owned)))
                }
                _ => Some(Ok(said)),
            };
        }
        "approval-request" => {
            let approval = text(&event["approvalId"]);
            let deed = account.call(
                if id.is_empty() { approval } else { id },
                &event["toolName"],
                &event["input"],
            );
            if deed.input.is_null() {
                deed.input = json!({ "message": event["message"] });
            }
            deed.wait = Some(Wait::Approval(approval.into()));
        }
        "error" if event["recoverable"] != true => {
            account.fail(&words(event.get("error").unwrap_or(&event["message"])))
        }
        "done" => match text(&event["reason"]) {
            "interrupted" if account.waits() => account.end(),
            reason @ ("cancelled" | "error" | "interrupted" | "length") => {
                account.fail(&format!("it stopped with the reason `{reason}`"))
            }
            _ => account.end(),
        },
        "message-delta" | "message-done" | "tool-delta" | "error" | "approval-resolved"
        | "status" | "artifact" | "file" | "usage" => {}
        _ => return false,
    }
    true
}
