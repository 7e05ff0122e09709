//! AG-UI's events.

use serde_json::{Value, json};

use super::{Account, Wait, items, text, words};

const NOT_SHOWN: [&str; 9] = [
    "RUN_STARTED",
    "STEP_",
    "STATE_",
    "ACTIVITY_",
    "REASONING_",
    "THINKING_",
    "SUBAGENT_",
    "CUSTOM",
    "RAW",
];

pub(super) fn take(kind: &str, event: &Value, account: &mut Account) -> bool {
    let id = text(&event["toolCallId"]);
    match kind {
        "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK" if event["subagentRunId"].is_null() => {
            account.say(text(&event["messageId"]), text(&event["delta"]))
        }
        "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_CHUNK" => {
            account.call(id, &event["toolCallName"], &Value::Null);
            account.add_to_input(id, text(&event["delta"]));
        }
        "TOOL_CALL_RESULT" => account.deed(id).result = Some(Ok(words(&event["content"]))),
        "MESSAGES_SNAPSHOT" => {
            if let Some(last) =
                items(&event["messages"]).last().filter(|last| last["role"] == "assistant")
            {
                account.say_unless_streamed(text(&last["id"]), text(&last["content"]));
            }
        }
        "RUN_ERROR" => account.fail(text(&event["message"])),
        "RUN_FINISHED" if event["outcome"]["type"] == "cancelled" => {
            account.fail("its run was canceled")
        }
        "RUN_FINISHED" => {
            items(&event["outcome"]["interrupts"])
                .iter()
                .for_each(|interrupt| wait(interrupt, account));
            account.end();
        }
        _ => {
            return kind == "TOOL_CALL_END"
                || kind.starts_with("TEXT_MESSAGE_")
                || NOT_SHOWN.iter().any(|start| kind.starts_with(start));
        }
    }
    true
}

/// One about a call, or that says it is one, is an approval. Any other is a question.
fn wait(interrupt: &Value, account: &mut Account) {
    let (id, reason, message) =
        (text(&interrupt["id"]), text(&interrupt["reason"]), &interrupt["message"]);
    match interrupt["toolCallId"].as_str() {
        Some(call) => account.deed(call).wait = Some(Wait::Approval(id.into())),
        None if reason.contains("approv") || reason.contains("confirm") => {
            account.call(id, &reason.into(), &json!({ "message": message })).wait =
                Some(Wait::Approval(id.into()));
        }
        None => {
            account
                .call(
                    id,
                    &"ask-user".into(),
                    &json!({ "question": message.as_str().unwrap_or(reason) }),
                )
                .wait = Some(Wait::Answer(id.into()))
        }
    }
}
