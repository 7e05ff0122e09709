//! OpenAI's Responses events, and those of its Agents SDK for JavaScript or for Python.

use serde_json::{Value, json};

use super::{Account, Wait, items, text, words};

pub(super) fn take_response(kind: &str, event: &Value, account: &mut Account) -> bool {
    let response = &event["response"];
    match kind {
        "response.output_text.delta" | "response.refusal.delta" => {
            account.say(text(&event["item_id"]), text(&event["delta"]))
        }
        "response.output_item.done" => take_item(&event["item"], account),
        "response.completed" => account.end(),
        "response.failed" => account.fail(text(&response["error"]["message"])),
        "response.incomplete" => account.fail(&format!(
            "it stopped with the reason `{}`",
            text(&response["incomplete_details"]["reason"])
        )),
        "error" => account.fail(text(event.get("message").unwrap_or(&event["error"]["message"]))),
        _ => return kind.starts_with("response.") || kind == "keepalive",
    }
    true
}

pub(super) fn take_agents(kind: &str, event: &Value, account: &mut Account) -> bool {
    let (data, item) = (&event["data"], &event["item"]);
    match kind {
        "raw_model_stream_event" | "raw_response_event" => {
            if ["output_text_delta", "response.output_text.delta"].contains(&text(&data["type"])) {
                account.say(
                    text(data.get("itemId").unwrap_or(&data["item_id"])),
                    text(&data["delta"]),
                );
            }
        }
        "run_item_stream_event" => {
            let raw = item.get("rawItem").unwrap_or(&item["raw_item"]);
            match text(&event["name"]) {
                "tool_output" => {
                    account.deed(call_id(raw)).result =
                        Some(Ok(words(item.get("output").unwrap_or(&raw["output"]))))
                }
                "tool_approval_requested" => {
                    account.call(call_id(raw), &raw["name"], &raw["arguments"]).wait =
                        Some(Wait::Approval(call_id(raw).into()))
                }
                "message_output_created" | "tool_called" | "mcp_approval_requested" => {
                    take_item(raw, account)
                }
                _ => {}
            }
        }
        "agent_updated_stream_event" => {}
        "error" => account.fail(&words(event.get("error").unwrap_or(&event["message"]))),
        _ => return false,
    }
    true
}

fn take_item(item: &Value, account: &mut Account) {
    let id = call_id(item);
    match text(&item["type"]) {
        "message" => account.say_unless_streamed(
            id,
            &String::from_iter(items(&item["content"]).iter().map(|part| text(&part["text"]))),
        ),
        "mcp_approval_request" => {
            let request = json!({ "id": id, "server_label": text(&item["server_label"]) });
            account.call(id, &item["name"], &item["arguments"]).wait =
                Some(Wait::Approval(request));
        }
        "function_call" => _ = account.call(id, &item["name"], &item["arguments"]),
        kind if kind.ends_with("_call") => {
            let name =
                item.get("name").cloned().unwrap_or_else(|| kind.trim_end_matches("_call").into());
            let id = item["approval_request_id"].as_str().unwrap_or(id);
            account.call(id, &name, item.get("arguments").unwrap_or(&item["action"])).result =
                Some(if item["error"].is_null() {
                    Ok(words(&item["output"]))
                } else {
                    Err(words(&item["error"]))
                });
        }
        _ => {}
    }
}

fn call_id(item: &Value) -> &str {
    ["callId", "call_id", "id"].into_iter().find_map(|key| item[key].as_str()).unwrap_or_default()
}
