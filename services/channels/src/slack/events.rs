//! Reading what Slack sends. Whatever is not understood is skipped.

use dispatchd_domain::{Address, Answering};
use serde_json::Value;

use super::{
    files::attachment,
    words::{attached, plain},
};
use crate::{
    inbound::{Arrival, Incoming, Quote, Said, What},
    json::text,
};

/// An event's body is JSON. A button's is a form that holds JSON, and a command's is a form.
pub(super) fn payload_of(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|_| {
        let form: Value = form_urlencoded::parse(body).collect();
        form["payload"]
            .as_str()
            .and_then(|payload| serde_json::from_str(payload).ok())
            .unwrap_or(form)
    })
}

pub(super) fn read(channel: &str, payload: &Value) -> Option<Arrival> {
    match payload["type"].as_str() {
        Some("event_callback") => event(channel, payload),
        Some("block_actions") => press(channel, payload),
        Some("app_rate_limited") => {
            tracing::warn!(
                channel,
                "Slack is dropping events, since the app is past its hourly limit"
            );
            None
        }
        Some(_) => None,
        None => command(channel, payload),
    }
}

fn event(channel: &str, envelope: &Value) -> Option<Arrival> {
    let (event, installed) = (&envelope["event"], &envelope["authorizations"][0]);
    let (chat, bot) = (text(&event["channel"])?, text(&event["bot_id"]));
    let own_user = text(&installed["user_id"]).filter(|_| installed["is_bot"] != false);
    let mut keys = Vec::from_iter(text(&envelope["event_id"]).map(|id| format!("event {id}")));
    let ts = text(&event["ts"]).or_else(|| text(&event["thread_ts"]))?;
    let thread = text(&event["thread_ts"]).unwrap_or_else(|| ts.clone());
    let shared = event["channel_type"] != "im" && !chat.starts_with('D');

    let what = match (event["type"].as_str()?, event["subtype"].as_str()) {
        ("agent_session_stopped", _) => What::Stop,
        (
            kind @ ("message" | "app_mention"),
            None | Some("file_share" | "thread_broadcast" | "bot_message"),
        ) => {
            let raw = event["text"].as_str().unwrap_or_default();
            let names = |user: &str| raw.contains(&format!("<@{user}"));
            let said = Said {
                text: plain(raw),
                quoted: attached(event)
                    .map(|text| Quote { author: "an attachment".to_owned(), text }),
                is_mention: kind == "app_mention" || own_user.as_deref().is_some_and(names),
                is_follow_up: thread != ts,
                replies_to: text(&event["parent_user_id"]),
                files: event["files"].as_array().into_iter().flatten().map(attachment).collect(),
                ..Said::default()
            };
            let may_mention = said.is_mention || (own_user.is_none() && names(""));
            let is_own = own_user.is_some() && own_user == text(&event["user"]);
            if is_own || !(may_mention || (bot.is_none() && (!shared || said.is_follow_up))) {
                return None;
            }
            keys.push(format!("message {chat} {ts}"));
            keys.extend(text(&event["client_msg_id"]).map(|id| format!("client {id}")));
            What::Message(said)
        }
        _ => return None,
    };
    let (is_from_bot, user) = (bot.is_some(), bot.or_else(|| text(&event["user"]))?);
    let team = text(&event["user_team"]).or_else(|| text(&event["team"]));
    let answering = Some(Answering { mail: None, message: ts, user, team });
    let address =
        Address { channel: channel.to_owned(), chat, thread: Some(thread), shared, answering };
    let installation = text(&installed["team_id"]).or_else(|| text(&installed["enterprise_id"]));
    Arrival::new(
        keys,
        Incoming { address, is_from_bot, installation, whisper: None, what, trace: None },
    )
}

fn press(channel: &str, payload: &Value) -> Option<Arrival> {
    let (action, container) = (&payload["actions"][0], &payload["container"]);
    let chat = text(&payload["channel"]["id"]).or_else(|| text(&container["channel_id"]))?;
    let (user, message) = (
        text(&payload["user"]["id"])?,
        text(&container["message_ts"]).or_else(|| text(&payload["message"]["ts"]))?,
    );
    let keys = Vec::from_iter(text(&action["action_ts"]).map(|at| format!("press {user} {at}")));
    let thread = text(&payload["message"]["thread_ts"]).unwrap_or_else(|| message.clone());
    let answering =
        Some(Answering { mail: None, message, user, team: text(&payload["user"]["team_id"]) });
    let address = Address {
        channel: channel.to_owned(),
        shared: !chat.starts_with('D'),
        chat,
        thread: Some(thread),
        answering,
    };
    let what = What::Press(text(&action["value"])?);
    Arrival::new(
        keys,
        Incoming {
            address,
            is_from_bot: false,
            installation: None,
            whisper: text(&payload["response_url"]),
            what,
            trace: None,
        },
    )
}

/// The manifest has one command, whose text names ours. One that is itself named `/stop` works too.
fn command(channel: &str, form: &Value) -> Option<Arrival> {
    let (name, given) = (
        form["command"].as_str()?.trim_start_matches('/'),
        plain(form["text"].as_str().unwrap_or_default()),
    );
    let is_ours = ["help", "new", "stop", "status", "link"].contains(&name);
    let (chat, user) = (text(&form["channel_id"])?, text(&form["user_id"])?);
    let keys = Vec::from_iter(text(&form["trigger_id"]).map(|id| format!("command {id}")));
    let answering = Some(Answering { mail: None, message: name.to_owned(), user, team: None });
    let address = Address {
        channel: channel.to_owned(),
        shared: !chat.starts_with('D'),
        chat,
        thread: None,
        answering,
    };
    let what = What::Command(if is_ours { format!("{name} {given}") } else { given });
    let (installation, whisper) = (text(&form["team_id"]), text(&form["response_url"]));
    Arrival::new(
        keys,
        Incoming { address, is_from_bot: false, installation, whisper, what, trace: None },
    )
}
