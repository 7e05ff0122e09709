//! What a Slack app needs in order to be one of our bots.

use serde_json::{Value, json};

/// Each with what it is for.
pub(super) const SCOPES: [(&str, &str); 13] = [
    ("app_mentions:read", "mentions"),
    ("assistant:write", "the status and the stop button"),
    ("channels:history", "follow-ups in public channels"),
    ("chat:write", "replies"),
    ("commands", "the slash command"),
    ("files:read", "reading files"),
    ("files:write", "uploading files"),
    ("groups:history", "follow-ups in private channels"),
    ("im:history", "direct messages"),
    ("im:write", "asking approvers directly"),
    ("mpim:history", "follow-ups in group messages"),
    ("users:read", "knowing who is speaking"),
    ("users:read.email", "knowing who is speaking"),
];
const EVENTS: [&str; 6] = [
    "agent_session_stopped",
    "app_mention",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
];
const DESCRIPTION: &str = "Hands your request to the right agent, and brings back the answer.";

/// An app's manifest. With no `webhook_url` it is for Socket Mode.
pub fn manifest(name: &str, webhook_url: Option<&str>) -> Value {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let handle =
        Some(Vec::from_iter(words).join("-").to_lowercase()).filter(|handle| !handle.is_empty());
    let handle = handle.map_or("dispatch".to_owned(), |handle| handle.chars().take(31).collect());
    let mut manifest = json!({
        "display_information": { "name": name, "description": DESCRIPTION },
        "features": {
            "bot_user": { "display_name": handle, "always_online": true },
            "agent_view": { "agent_description": DESCRIPTION },
            "app_home": { "messages_tab_enabled": true, "messages_tab_read_only_enabled": false },
            "slash_commands": [{
                "command": format!("/{handle}"),
                "description": "Talk to the bot itself",
                "usage_hint": "help | new | stop | status | link CODE",
                "should_escape": false,
            }],
        },
        "oauth_config": { "scopes": { "bot": SCOPES.map(|(scope, _)| scope) } },
        "settings": {
            "event_subscriptions": { "bot_events": EVENTS },
            "interactivity": { "is_enabled": true },
            "socket_mode_enabled": webhook_url.is_none(),
            "org_deploy_enabled": false,
            "token_rotation_enabled": false,
        },
    });
    if let Some(url) = webhook_url {
        manifest["features"]["slash_commands"][0]["url"] = url.into();
        manifest["settings"]["event_subscriptions"]["request_url"] = url.into();
        manifest["settings"]["interactivity"]["request_url"] = url.into();
    }
    manifest
}
