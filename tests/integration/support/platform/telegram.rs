//! What Telegram sends.

use serde_json::{Value, json};

use super::{Person, Platform, Post, text};
use crate::support::{merged, unique};

pub(crate) const TOKEN: &str = "999:token-of-the-fake_bot";
pub(crate) const WEBHOOK_SECRET: &str = "secret-of-the-fake-webhook";
pub(crate) const BOT_NAME: &str = "Acme_bot";
/// It needs more than 32 bits.
pub(crate) const GROUP: &str = "-1001234567890";

impl Platform {
    /// Posts a message, and gives its update without sending that.
    pub(crate) fn telegram_message(&self, person: Person, place: &str, more: Value) -> Value {
        let mut world = self.world();
        let id = world.next();
        let message = merged(
            json!({ "message_id": id, "date": 1, "chat": chat(place), "from": user(person) }),
            more,
        );
        let (user, said) = (Some(text(&message["from"]["id"])), text(&message["text"]));
        world.posts.push(Post {
            chat: place.to_owned(),
            id: id.to_string(),
            user,
            text: said,
            ..Post::default()
        });
        json!({ "update_id": id, "message": message })
    }

    pub(crate) fn telegram_say(&self, person: Person, chat: &str, more: Value) -> String {
        let update = self.telegram_message(person, chat, more);
        self.send(update.clone());
        text(&update["update_id"])
    }

    /// An update of another kind than a message.
    pub(crate) fn telegram_update(&self, kind: &str, body: Value) {
        let id = self.world().next();
        self.send(json!({ "update_id": id, kind: body }));
    }
}

pub(super) fn press(update: u64, person: Person, post: &Post, data: &str) -> Value {
    let query = json!({ "id": unique(), "from": user(person), "message": as_message(post), "chat_instance": "1", "data": data });
    json!({ "update_id": update, "callback_query": query })
}

/// One of the bot's.
pub(crate) fn as_message(post: &Post) -> Value {
    let from = json!({ "id": 999, "is_bot": true, "first_name": "Acme", "username": BOT_NAME });
    json!({ "message_id": post.id.parse::<u64>().unwrap(), "date": 1, "chat": chat(&post.chat), "from": from, "text": post.text })
}

pub(crate) fn chat(id: &str) -> Value {
    json!({ "id": id.parse::<i64>().unwrap(), "type": if id.starts_with('-') { "supergroup" } else { "private" } })
}

pub(crate) fn refusal(status: u16, description: &str) -> Value {
    json!({ "ok": false, "error_code": status, "description": description })
}

fn user(person: Person) -> Value {
    json!({ "id": person as u8, "is_bot": false, "first_name": format!("{person:?}") })
}
