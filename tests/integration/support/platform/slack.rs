//! What Slack sends, and the sockets that it sends it on.

use std::{collections::BTreeSet, time::SystemTime};

use futures::{SinkExt, StreamExt};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_tungstenite::tungstenite::Message;

use super::{Person, Platform, Post, Shared, TICK, World, text, without_nulls};
use crate::support::{merged, unique};

pub(crate) const BOT_TOKEN: &str = "xoxb-token-of-the-fake-bot";
pub(crate) const APP_TOKEN: &str = "xapp-token-of-the-fake-app";
pub(crate) const SIGNING_SECRET: &str = "signing-secret-of-the-fake";
pub(crate) const GROUP: &str = "C1";

#[derive(Default)]
pub(crate) struct Sockets {
    pub(super) url: String,
    /// How many have ever been opened. The last is the one that events go to.
    pub(crate) opened: usize,
    pub(crate) open: BTreeSet<usize>,
    /// What the newest is to do next: send this frame, or for `None` go silent.
    pub(crate) order: Option<Option<Value>>,
    /// Whether there was a moment, after the first, with none open.
    pub(crate) had_gap: bool,
}

impl World {
    pub(super) fn next_ts(&mut self) -> String {
        format!("{}.{:06}", now(), self.next())
    }
}

impl Platform {
    /// Posts a message, and gives its event without sending that.
    pub(crate) fn slack_message(&self, person: Person, chat: &str, more: Value) -> Value {
        let mut world = self.world();
        let kind = if chat.starts_with('D') { "im" } else { "channel" };
        let event = json!({
            "type": "message", "channel": chat, "channel_type": kind, "user": format!("U{}", person as u8), "team": "T1",
            "ts": world.next_ts(), "client_msg_id": unique(),
        });
        let event = without_nulls(merged(event, more));
        let (id, user, under) =
            (text(&event["ts"]), Some(text(&event["user"])), event.get("thread_ts").map(text));
        world.posts.push(Post {
            chat: chat.to_owned(),
            id,
            under,
            user,
            text: text(&event["text"]),
            arguments: json!({ "attachments": event["attachments"] }),
            ..Post::default()
        });
        event
    }

    pub(crate) fn slack_say(&self, person: Person, chat: &str, more: Value) -> String {
        let event = self.slack_message(person, chat, more);
        self.send(envelope(&event));
        text(&event["ts"])
    }

    /// A mention comes twice, under two event ids.
    pub(crate) fn slack_mention(&self, person: Person, said: &str, more: Value) -> String {
        let event = self.slack_message(
            person,
            GROUP,
            merged(json!({ "text": format!("<@UBOT> {}", escaped(said)) }), more),
        );
        self.send(envelope(&event));
        self.send(envelope(&as_mention(&event)));
        text(&event["ts"])
    }

    pub(crate) fn slack_command(&self, person: Person, chat: &str, given: &str) {
        self.send(json!({
            "command": "/dispatch", "text": given, "user_id": format!("U{}", person as u8), "channel_id": chat, "team_id": "T1",
            "api_app_id": "A1", "response_url": format!("{}/response", self.url), "trigger_id": unique(),
        }));
    }
}

pub(crate) fn as_mention(message: &Value) -> Value {
    without_nulls(merged(message.clone(), json!({ "type": "app_mention", "channel_type": null })))
}

pub(crate) fn envelope(event: &Value) -> Value {
    json!({
        "type": "event_callback", "team_id": "T1", "api_app_id": "A1", "event_id": unique(), "event_time": now(), "event": event,
        "authorizations": [{ "enterprise_id": null, "team_id": "T1", "user_id": "UBOT", "is_bot": true, "is_enterprise_install": false }],
    })
}

pub(super) fn press(url: &str, person: Person, post: &Post, value: &str) -> Value {
    json!({
        "type": "block_actions", "user": { "id": format!("U{}", person as u8), "team_id": "T1" }, "team": null,
        "channel": { "id": post.chat }, "container": { "message_ts": post.id, "channel_id": post.chat },
        "message": { "ts": post.id, "thread_ts": post.under }, "response_url": format!("{url}/response"), "trigger_id": unique(),
        "actions": [{ "action_id": value, "block_id": "b", "value": value, "action_ts": unique() }],
    })
}

pub(crate) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(crate) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

pub(crate) fn body_of(payload: &Value) -> String {
    let mut form = form_urlencoded::Serializer::new(String::new());
    match payload["type"].as_str() {
        Some("block_actions") => form.append_pair("payload", &payload.to_string()).finish(),
        Some(_) => payload.to_string(),
        None => form
            .extend_pairs(
                payload.as_object().unwrap().iter().map(|(name, value)| (name, text(value))),
            )
            .finish(),
    }
}

pub(crate) fn signature(body: &str, time: u64) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(SIGNING_SECRET.as_bytes()).unwrap();
    format!(
        "v0={}",
        hex::encode(mac.chain_update(format!("v0:{time}:{body}")).finalize().into_bytes())
    )
}

pub(crate) fn signed(request: RequestBuilder, body: String, time: u64) -> RequestBuilder {
    request
        .header("x-slack-request-timestamp", time)
        .header("x-slack-signature", signature(&body, time))
        .body(body)
}

pub(super) async fn serve_sockets(shared: Shared) {
    let (listener, mut sockets) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), JoinSet::new());
    shared.lock().sockets.url = format!("ws://{}/link?ticket=1", listener.local_addr().unwrap());
    loop {
        let (shared, (stream, _)) = (shared.clone(), listener.accept().await.unwrap());
        let number = {
            let sockets = &mut shared.lock().sockets;
            sockets.had_gap |= sockets.opened > 0 && sockets.open.is_empty();
            sockets.opened += 1;
            sockets.open.insert(sockets.opened);
            assert!(sockets.open.len() <= 10, "too_many_websockets");
            sockets.opened
        };
        sockets.spawn(async move {
            serve_socket(&shared, stream, number).await;
            shared.lock().sockets.open.remove(&number);
        });
    }
}

async fn serve_socket(shared: &Shared, stream: TcpStream, number: usize) -> Option<()> {
    let (mut socket, mut sent) = (tokio_tungstenite::accept_async(stream).await.ok()?, 0);
    socket
        .send(Message::text(json!({ "type": "hello", "num_connections": 1 }).to_string()))
        .await
        .ok()?;
    loop {
        if let Ok(frame) = tokio::time::timeout(TICK, socket.next()).await
            && let Message::Text(ack) = frame?.ok()?
        {
            let ack: Value = serde_json::from_str(&ack).unwrap();
            shared
                .lock()
                .queue
                .retain(|(queued, _)| ack["envelope_id"] != format!("{number}-{queued}"));
        }
        let next = {
            let mut world = shared.lock();
            let unsent = world.queue.iter().find(|(queued, _)| *queued > sent).cloned();
            match (world.sockets.opened == number).then(|| (world.sockets.order.take(), unsent)) {
                None | Some((None, None)) => continue,
                Some((Some(order), _)) => order,
                Some((None, Some((queued, payload)))) => {
                    sent = queued;
                    let kind = match payload["type"].as_str() {
                        Some("block_actions") => "interactive",
                        Some(_) => "events_api",
                        None => "slash_commands",
                    };
                    Some(
                        json!({ "envelope_id": format!("{number}-{queued}"), "type": kind, "payload": payload }),
                    )
                }
            }
        };
        match next {
            Some(frame) => socket.send(Message::text(frame.to_string())).await.ok()?,
            // It reads below the protocol, so that no ping is answered.
            None => {
                return tokio::io::copy(socket.get_mut(), &mut tokio::io::sink())
                    .await
                    .ok()
                    .map(drop);
            }
        }
    }
}
