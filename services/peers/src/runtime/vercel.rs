//! The Vercel AI SDK's stream of UI messages.

use serde_json::{Value, json};

use super::{Account, Wait, text, words};

const NOT_SHOWN: [&str; 11] = [
    "start",
    "finish-step",
    "text-",
    "reasoning-",
    "source-",
    "data-",
    "file",
    "custom",
    "message-metadata",
    "steering-message",
    "tool-input-delta",
];

pub(super) fn take(kind: &str, event: &Value, account: &mut Account) -> bool {
    let id = text(&event["toolCallId"]);
    match kind {
        "text-delta" => account.say("", text(&event["delta"])),
        "text-start" => account.begin_paragraph(),
        "start-step" => account.begin_step(),
        "reset-step" => account.take_back_step(),
        "tool-input-start" | "tool-input-available" => {
            _ = account.call(id, &event["toolName"], &event["input"])
        }
        "tool-output-available" if event["preliminary"] == true => {}
        "tool-output-available" => account.deed(id).result = Some(Ok(words(&event["output"]))),
        "tool-input-error" | "tool-output-error" => {
            account.call(id, &event["toolName"], &event["input"]).result =
                Some(Err(words(&event["errorText"])))
        }
        "tool-output-denied" | "tool-approval-response" => {}
        "tool-approval-request" if event["isAutomatic"] == true => {}
        "tool-approval-request" => {
            let mut approval = json!({ "id": text(&event["approvalId"]) });
            event["signature"]
                .as_str()
                .into_iter()
                .for_each(|signature| approval["signature"] = signature.into());
            account.deed(id).wait = Some(Wait::Approval(approval));
        }
        "error" => account.fail(text(&event["errorText"])),
        "abort" => account.fail("it was aborted"),
        "finish" => match text(&event["finishReason"]) {
            reason @ ("length" | "content-filter" | "error") => {
                account.fail(&format!("it stopped with the reason `{reason}`"))
            }
            _ => account.end(),
        },
        _ => return NOT_SHOWN.iter().any(|start| kind.starts_with(start)),
    }
    true
}
