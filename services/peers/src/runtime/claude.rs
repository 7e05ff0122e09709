//! The messages of the Claude Agent SDK.

use serde_json::Value;

use super::{Account, items, text, words};

const NOT_SHOWN: [&str; 9] = [
    "assistant",
    "user",
    "stream_event",
    "system",
    "tool_progress",
    "tool_use_summary",
    "auth_status",
    "rate_limit_event",
    "prompt_suggestion",
];

pub(super) fn take(kind: &str, event: &Value, account: &mut Account) -> bool {
    let (message, is_its_own) = (&event["message"], event["parent_tool_use_id"].is_null());
    match kind {
        "stream_event" if is_its_own && event["event"]["delta"]["type"] == "text_delta" => {
            account.say("", text(&event["event"]["delta"]["text"]))
        }
        "assistant" | "user" if is_its_own => {
            for block in items(&message["content"]) {
                match text(&block["type"]) {
                    "text" if kind == "assistant" => {
                        account.say_unless_streamed(text(&event["uuid"]), text(&block["text"]))
                    }
                    "tool_use" => {
                        _ = account.call(text(&block["id"]), &block["name"], &block["input"])
                    }
                    "tool_result" => {
                        let said = words(&block["content"]);
                        account.deed(text(&block["tool_use_id"])).result =
                            Some(if block["is_error"] == true { Err(said) } else { Ok(said) });
                    }
                    _ => {}
                }
            }
        }
        "result" if event["is_error"] == true || event["subtype"] != "success" => {
            let causes =
                items(&event["errors"]).iter().chain([&event["result"], &event["subtype"]]);
            account.fail(causes.map(text).find(|cause| !cause.is_empty()).unwrap_or_default());
        }
        "result" => {
            account.say_unless_answered(text(&event["result"]));
            account.end();
        }
        _ => return NOT_SHOWN.contains(&kind),
    }
    true
}
