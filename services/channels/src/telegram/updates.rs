//! Reading what Telegram sends. Whatever is not understood is skipped.

use dispatchd_domain::{Address, Answering};
use serde_json::Value;

use crate::{
    inbound::{Arrival, Attachment, Incoming, Quote, Said, What},
    json::text,
};

pub(super) const KINDS: [&str; 3] = ["message", "callback_query", "stopped_message_generation"];
/// Each kind of attachment, with its type where Telegram may not give one.
const MEDIA: [(&str, &str); 8] = [
    ("document", "application/octet-stream"),
    ("voice", "audio/ogg"),
    ("audio", "audio/mpeg"),
    ("video", "video/mp4"),
    ("video_note", "video/mp4"),
    ("sticker", "a sticker"),
    ("contact", "a contact"),
    ("poll", "a poll"),
];

/// Ids are counted for each bot, so the keys hold `bot`.
pub(super) fn read(channel: &str, bot: &str, update: &Value) -> Option<Arrival> {
    let mut keys = vec![format!("update {bot} {}", id(&update["update_id"])?)];
    let [message, press, stop] = KINDS.map(|kind| &update[kind]);
    let (place, sender, what, whisper) = if message.is_object() {
        // With `sender_chat`, `from` is a stand-in that many people share.
        let said = said(message, bot).filter(|_| message["sender_chat"].is_null())?;
        keys.push(format!(
            "message {bot} {} {}",
            id(&message["chat"]["id"])?,
            id(&message["message_id"])?
        ));
        keys.truncate(if message["message_id"] == 0 { 1 } else { 2 });
        (message, &message["from"], What::Message(said), None)
    } else if press.is_object() {
        (&press["message"], &press["from"], What::Press(text(&press["data"])?), text(&press["id"]))
    } else {
        // It names no user, but comes only from a private chat, whose id is its user's.
        (stop, &stop["chat"], What::Stop, None)
    };
    let is_topic = place["is_topic_message"] == true || matches!(what, What::Stop);
    let answering = Answering {
        mail: None,
        message: id(&place["message_id"]).unwrap_or_else(|| "0".to_owned()),
        user: id(&sender["id"])?,
        team: None,
    };
    let address = Address {
        channel: channel.to_owned(),
        chat: id(&place["chat"]["id"])?,
        thread: id(&place["message_thread_id"]).filter(|_| is_topic),
        shared: place["chat"]["type"] != "private",
        answering: Some(answering),
    };
    Arrival::new(
        keys,
        Incoming {
            address,
            is_from_bot: sender["is_bot"] == true,
            installation: None,
            whisper,
            what,
            trace: None,
        },
    )
    .map(Arrival::apart_from_others)
}

/// `None` for a service message, and for one in a group that cannot be for a bot.
fn said(message: &Value, bot: &str) -> Option<Said> {
    // In a topic, a message that replies to none "replies" to the one that made the topic.
    let earlier = Some(&message["reply_to_message"])
        .filter(|earlier| earlier.is_object() && earlier["forum_topic_created"].is_null());
    let replies_to = earlier.and_then(|earlier| id(&earlier["from"]["id"]));
    let is_to_bot = replies_to.as_deref() == Some(bot);
    let author = match earlier {
        Some(_) if is_to_bot => Some("you, the bot".to_owned()),
        Some(earlier) => text(&earlier["from"]["first_name"]),
        None => Some("someone in another chat".to_owned()),
    };
    // The part that the sender has marked, which is all that there is of a message from another chat.
    let passage = text(&message["quote"]["text"]).or_else(|| words(earlier?));
    let quoted = author.zip(passage).map(|(author, text)| Quote { author, text });
    let (words, files, album) =
        (words(message), attachments(message), text(&message["media_group_id"]));
    let may_name_bot =
        words.as_ref().is_some_and(|words| words.contains('@') || words.starts_with('/'));
    let may_be_ours =
        message["chat"]["type"] == "private" || may_name_bot || is_to_bot || album.is_some();
    (may_be_ours && (words.is_some() || !files.is_empty())).then(|| Said {
        text: words.unwrap_or_default(),
        replies_to,
        quoted,
        files,
        album,
        ..Said::default()
    })
}

/// A message's text or caption, and then the addresses that its links hide.
fn words(message: &Value) -> Option<String> {
    let place = &message["location"];
    let place = place
        .is_object()
        .then(|| format!("[A location: {}, {}]", place["latitude"], place["longitude"]));
    let rich = || Some(rich_text(&message["rich_message"])).filter(|text| !text.trim().is_empty());
    let words =
        text(&message["text"]).or_else(|| text(&message["caption"])).or_else(rich).or(place)?;
    let entities = ["entities", "caption_entities"]
        .into_iter()
        .filter_map(|key| message[key].as_array())
        .flatten();
    Some(
        entities
            .filter_map(|entity| entity["url"].as_str())
            .fold(words, |words, url| format!("{words}\n{url}")),
    )
}

/// The words of a rich message, which lie at any depth in its blocks.
fn rich_text(part: &Value) -> String {
    match part {
        Value::String(words) => words.clone(),
        Value::Array(parts) => parts.iter().map(rich_text).collect(),
        Value::Object(fields) => {
            let line = |key: &&str| {
                Some(
                    fields
                        .get(*key)?
                        .as_array()?
                        .iter()
                        .map(|part| rich_text(part) + "\n")
                        .collect::<String>(),
                )
            };
            let inline = ["summary", "text", "caption", "expression"]
                .iter()
                .filter_map(|key| fields.get(*key))
                .map(rich_text);
            inline.chain(["blocks", "items", "cells"].iter().filter_map(line)).collect()
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => String::new(),
    }
}

fn attachments(message: &Value) -> Vec<Attachment> {
    let largest = message["photo"]
        .as_array()
        .and_then(|sizes| sizes.iter().max_by_key(|size| size["width"].as_u64()));
    let media = MEDIA.iter().map(|(kind, usual)| (*kind, *usual, &message[kind]));
    let attachment = |(kind, usual, file): (&str, &str, &Value)| {
        Some(Attachment {
            name: text(&file["file_name"]).unwrap_or_else(|| match usual.contains('/') {
                true => format!("the {}", kind.replace('_', " ")),
                false => "that".to_owned(),
            }),
            media_type: text(&file["mime_type"]).unwrap_or_else(|| usual.to_owned()),
            size: file["file_size"].as_u64(),
            source: file.as_object().map(|_| text(&file["file_id"]).unwrap_or_default())?,
            is_stub: false,
        })
    };
    largest
        .map(|photo| ("photo", "image/jpeg", photo))
        .into_iter()
        .chain(media)
        .filter_map(attachment)
        .collect()
}

pub(super) fn id(value: &Value) -> Option<String> {
    value.as_i64().map(|id| id.to_string())
}
