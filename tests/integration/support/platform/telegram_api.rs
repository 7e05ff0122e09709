//! Telegram's Bot API, with its limits.

use std::time::{Duration, Instant};

use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::{
    Post, Shared, TICK, World, list, require,
    telegram::{BOT_NAME, TOKEN, WEBHOOK_SECRET, as_message, refusal},
    text,
};
use crate::support::merged;

/// A careful client can meet these too.
const FAIR_ERRORS: [&str; 3] =
    ["message is not modified", "message to delete not found", "message to edit not found"];

/// Gives the method and its arguments, or else answers a request that is no call.
pub(super) fn read(
    world: &World,
    request: &HttpRequest,
    body: &[u8],
) -> Result<(String, Value), Box<HttpResponse>> {
    if let Some(file) = request.path().strip_prefix(&format!("/file/bot{TOKEN}/files/")) {
        return Err(Box::new(HttpResponse::Ok().body(world.files[file].1.clone())));
    }
    let method = request.path().strip_prefix(&format!("/bot{TOKEN}/"));
    let method =
        method.ok_or_else(|| HttpResponse::Unauthorized().json(refusal(401, "Unauthorized")))?;
    let kind = request.headers().get("content-type").unwrap().to_str().unwrap();
    let arguments = match kind.split_once("boundary=") {
        Some((_, boundary)) => fields(body, boundary),
        None => serde_json::from_slice(body).unwrap(),
    };
    Ok((method.to_owned(), arguments))
}

/// A multipart form, in which a file is its name and its bytes.
fn fields(body: &[u8], boundary: &str) -> Value {
    let field = regex::bytes::Regex::new(&format!(
        r#"(?s-u)name="(\w+)"(?:; filename="([^"]*)")?.*?\r\n\r\n(.*?)\r\n--{boundary}"#
    ))
    .unwrap();
    let read = |found: regex::bytes::Captures<'_>| {
        let text = |group: usize| String::from_utf8(found[group].to_vec()).unwrap();
        let value = found.get(2).map_or_else(
            || serde_json::from_slice(&found[3]).unwrap(),
            |_| json!({ "name": text(2), "bytes": found[3] }),
        );
        (text(1), value)
    };
    field.captures_iter(body).map(read).collect()
}

pub(super) async fn poll(shared: &Shared, arguments: &Value) -> (u16, Value) {
    let (began, number) = (Instant::now(), {
        let mut world = shared.lock();
        world
            .queue
            .retain(|(_, update)| update["update_id"].as_i64() >= arguments["offset"].as_i64());
        world.polls += 1;
        world.polls
    });
    loop {
        {
            let mut world = shared.lock();
            if !world.webhook.is_empty() {
                return (
                    409,
                    refusal(
                        409,
                        "Conflict: can't use getUpdates method while webhook is active; use deleteWebhook to delete the webhook first",
                    ),
                );
            }
            if world.polls != number {
                world.conflicts += 1;
                return (
                    409,
                    refusal(
                        409,
                        "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running",
                    ),
                );
            }
            if !world.queue.is_empty()
                || began.elapsed().as_secs() >= arguments["timeout"].as_u64().unwrap_or(0).min(50)
            {
                let updates = world.queue.iter().take(100).map(|(_, update)| update.clone());
                return (200, json!({ "ok": true, "result": Value::from_iter(updates) }));
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

pub(super) fn answer(world: &mut World, method: &str, arguments: &Value) -> (u16, Value) {
    let chat = text(&arguments["chat_id"]);
    let has_room = match method {
        "sendMessage" | "editMessageText" | "sendDocument" => {
            (!chat.starts_with('-') || world.has_room(chat.clone(), 20, Duration::from_secs(60)))
                && world.chat_has_room(&chat)
                && world.has_room(String::new(), 30, Duration::from_secs(1))
        }
        "sendMessageDraft" | "sendChatAction" => {
            [(20, 5), (40, 30)].into_iter().all(|(most, seconds)| {
                world.has_room(
                    format!("typing {seconds} {chat}"),
                    most,
                    Duration::from_secs(seconds),
                )
            })
        }
        _ => true,
    };
    if !has_room {
        let wait = json!({ "parameters": { "retry_after": 2 } });
        return (429, merged(refusal(429, "Too Many Requests: retry after 2"), wait));
    }
    match call(world, method, &chat, arguments) {
        Ok(result) => (200, json!({ "ok": true, "result": result })),
        Err(cause) => {
            world.rejections.extend(
                (!FAIR_ERRORS.contains(&cause)).then(|| format!("{cause}: {method} {arguments}")),
            );
            (400, refusal(400, &format!("Bad Request: {cause}")))
        }
    }
}

fn call(
    world: &mut World,
    method: &str,
    chat: &str,
    arguments: &Value,
) -> Result<Value, &'static str> {
    require(arguments["message_thread_id"] != 1, "message thread not found")?;
    let id = text(&arguments["message_id"]);
    match method {
        "getMe" => {
            return Ok(
                json!({ "id": 999, "is_bot": true, "username": BOT_NAME, "can_read_all_group_messages": false }),
            );
        }
        "getWebhookInfo" => return Ok(json!({ "url": world.webhook, "pending_update_count": 0 })),
        "setWebhook" => {
            require(
                text(&arguments["url"]).starts_with("https://")
                    && arguments["secret_token"] == WEBHOOK_SECRET,
                "bad webhook",
            )?;
            world.webhook = text(&arguments["url"]);
        }
        "deleteWebhook" => world.webhook.clear(),
        "setMyCommands" | "sendChatAction" => {}
        "getFile" => {
            return Ok(json!({ "file_path": format!("files/{}", text(&arguments["file_id"])) }));
        }
        "answerCallbackQuery" => {
            require(text(&arguments["text"]).chars().count() <= 200, "MESSAGE_TOO_LONG")?;
            world.whispers.push(text(&arguments["text"]));
        }
        "sendMessageDraft" => {
            require(
                !chat.starts_with('-') && arguments["draft_id"].as_i64().is_some_and(|id| id != 0),
                "TEXTDRAFT_PEER_INVALID",
            )?;
            if arguments["text"] != "" {
                content(arguments)?;
            }
        }
        "sendMessage" => return add(world, chat, arguments, content(arguments)?),
        "sendDocument" => {
            let file = serde_json::from_value(arguments["document"]["bytes"].clone())
                .map_err(|_| "there is no document in the request")?;
            return add(
                world,
                chat,
                arguments,
                Post { text: text(&arguments["document"]["name"]), file, ..Post::default() },
            );
        }
        "editMessageText" => {
            let (new, post) = (
                content(arguments)?,
                world.own_post(chat, &id).ok_or("message to edit not found")?,
            );
            require(
                (&new.text, &new.buttons) != (&post.text, &post.buttons),
                "message is not modified",
            )?;
            *post = Post { chat: chat.to_owned(), id, under: post.under.take(), ..new };
            return Ok(as_message(post));
        }
        "deleteMessage" => {
            world.own_post(chat, &id).ok_or("message to delete not found")?;
            world.posts.retain(|post| post.chat != chat || post.id != id);
        }
        _ => return Err("method not found"),
    }
    Ok(true.into())
}

fn add(
    world: &mut World,
    chat: &str,
    arguments: &Value,
    post: Post,
) -> Result<Value, &'static str> {
    require(arguments["chat_id"].is_i64(), "chat not found")?;
    let under = arguments["reply_parameters"].get("message_id").map(text);
    let post = Post { chat: chat.to_owned(), id: world.next().to_string(), under, ..post };
    world.posts.push(post.clone());
    Ok(as_message(&post))
}

fn content(arguments: &Value) -> Result<Post, &'static str> {
    let (said, entities) = (text(&arguments["text"]), list(&arguments["entities"]));
    let units = Vec::from_iter(said.encode_utf16());
    require(!said.trim().is_empty(), "message text is empty")?;
    require(units.len() <= 4096, "message is too long")?;
    require(entities.len() <= 100 && arguments["parse_mode"].is_null(), "ENTITIES_TOO_LONG")?;
    for entity in entities {
        let [offset, length] =
            ["offset", "length"].map(|key| usize::try_from(entity[key].as_u64().unwrap()).unwrap());
        let is_whole = units
            .get(offset..offset + length)
            .is_some_and(|styled| length > 0 && String::from_utf16(styled).is_ok());
        require(is_whole, "can't parse entities")?;
    }
    let buttons = list(&arguments["reply_markup"]["inline_keyboard"]).iter().flat_map(list);
    let buttons = Vec::from_iter(
        buttons.map(|button| (text(&button["text"]), text(&button["callback_data"]))),
    );
    require(
        buttons.iter().all(|(label, data)| !label.is_empty() && (1..=64).contains(&data.len())),
        "BUTTON_DATA_INVALID",
    )?;
    Ok(Post { text: said, buttons, arguments: arguments.clone(), ..Post::default() })
}
