//! Slack's Web API, with its limits.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse};
use serde_json::{Value, json};

use super::{
    Post, World, list, require,
    slack::{APP_TOKEN, BOT_TOKEN},
    text,
};
use crate::support::merged;

pub(super) const SCOPES: &str = "app_mentions:read,assistant:write,channels:history,chat:write,commands,files:read,files:write,\
                                 groups:history,im:history,im:write,mpim:history,users:read,users:read.email";
/// A careful client can meet these too.
const FAIR_ERRORS: [&str; 4] =
    ["message_not_found", "message_not_in_streaming_state", "users_not_found", "thread_not_found"];
const PEOPLE: [(&str, &str); 3] =
    [("U1", "Ana@example.com"), ("U2", "ben@example.com"), ("U3", "cai@example.com")];
/// Small, so that paging is needed.
const PAGE: usize = 5;

/// Gives the method and its arguments, or else answers a request that is no call.
pub(super) fn read(
    world: &mut World,
    request: &HttpRequest,
    body: &[u8],
) -> Result<(String, Value), Box<HttpResponse>> {
    let header =
        |name: &str| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
    let token = header("authorization").trim_start_matches("Bearer ");
    let refuse = |code: &str| HttpResponse::Ok().json(json!({ "ok": false, "error": code }));
    let answer = match request.path().splitn(3, '/').collect::<Vec<_>>()[1..] {
        ["api", _] if ![BOT_TOKEN, APP_TOKEN].contains(&token) => refuse("invalid_auth"),
        ["api", method] if (method == "apps.connections.open") != (token == APP_TOKEN) => {
            refuse("not_allowed_token_type")
        }
        // Only some methods read JSON.
        ["api", method] if header("content-type").starts_with("application/json") => {
            let reads_json = method.starts_with("chat.") || method.starts_with("agents.");
            return Ok((
                method.to_owned(),
                if reads_json { serde_json::from_slice(body).unwrap() } else { json!({}) },
            ));
        }
        ["api", method] => {
            return Ok((
                method.to_owned(),
                json!(
                    form_urlencoded::parse(body)
                        .into_owned()
                        .collect::<std::collections::BTreeMap<_, _>>()
                ),
            ));
        }
        ["files", id] => match world.files.get(id).filter(|_| token == BOT_TOKEN) {
            Some((kind, bytes)) => HttpResponse::Ok().content_type(*kind).body(bytes.clone()),
            None => HttpResponse::Ok()
                .content_type("text/html; charset=utf-8")
                .body("<html>Sign in</html>"),
        },
        ["upload", id] => {
            world.files.insert(id.to_owned(), ("", body.to_vec()));
            HttpResponse::Ok().body("OK")
        }
        ["response"] => {
            let reply: Value = serde_json::from_slice(body).unwrap();
            assert_eq!(
                (&reply["response_type"], &reply["replace_original"]),
                (&json!("ephemeral"), &json!(false))
            );
            world.whispers.push(text(&reply["text"]));
            HttpResponse::Ok().body("ok")
        }
        _ => HttpResponse::NotFound().finish(),
    };
    Err(Box::new(answer))
}

pub(super) fn answer(world: &mut World, method: &str, arguments: &Value) -> (u16, Value) {
    let per_minute = match method {
        "chat.startStream" | "chat.stopStream" => 20,
        "chat.update" | "chat.delete" | "conversations.replies" | "conversations.history" => 50,
        "chat.postMessage" | "agents.sessions.setStatus" => usize::MAX,
        _ => 100,
    };
    if !world.has_room(method.to_owned(), per_minute, Duration::from_secs(60))
        || (method == "chat.postMessage" && !world.chat_has_room(&text(&arguments["channel"])))
    {
        return (429, json!({ "ok": false, "error": "ratelimited" }));
    }
    match call(world, method, arguments) {
        Ok(body) => (200, merged(body, json!({ "ok": true }))),
        Err(code) => {
            world.rejections.extend(
                (!FAIR_ERRORS.contains(&code)).then(|| format!("{code}: {method} {arguments}")),
            );
            (200, json!({ "ok": false, "error": code }))
        }
    }
}

fn call(world: &mut World, method: &str, arguments: &Value) -> Result<Value, &'static str> {
    let (chat, ts) = (text(&arguments["channel"]), text(&arguments["ts"]));
    Ok(match method {
        "auth.test" => {
            json!({ "user_id": "UBOT", "bot_id": "BBOT", "user": "dispatch", "team_id": "T1", "team": "Acme" })
        }
        "apps.connections.open" => json!({ "url": world.sockets.url }),
        "users.info" => json!({ "user": user(&text(&arguments["user"])) }),
        "users.lookupByEmail" => {
            let found = PEOPLE.iter().find(|(_, email)| email.to_lowercase() == arguments["email"]);
            json!({ "user": user(found.ok_or("users_not_found")?.0) })
        }
        "conversations.open" => {
            json!({ "channel": { "id": text(&arguments["users"]).replace('U', "D") } })
        }
        "conversations.replies" | "conversations.history" => history(world, arguments)?,
        "agents.sessions.setStatus" => {
            let is_status = ["processing", "active", "suspended", "closed"]
                .contains(&text(&arguments["status"]).as_str());
            require(
                is_status
                    && arguments["channel_id"].is_string()
                    && arguments["thread_ts"].is_string(),
                "invalid_arguments",
            )?;
            json!({})
        }
        "chat.postMessage" => {
            require(
                arguments["unfurl_links"] == false && arguments["unfurl_media"] == false,
                "it would unfurl",
            )?;
            add(world, &chat, arguments, content(arguments, 40_000)?)?
        }
        "chat.update" => {
            let (new, post) =
                (content(arguments, 4000)?, world.own_post(&chat, &ts).ok_or("message_not_found")?);
            require(!post.is_streaming, "streaming_state_conflict")?;
            *post = Post { chat, id: ts.clone(), under: post.under.take(), ..new };
            json!({ "ts": ts })
        }
        "chat.delete" => {
            world.own_post(&chat, &ts).ok_or("message_not_found")?;
            world.posts.retain(|post| post.chat != chat || post.id != ts);
            json!({})
        }
        "chat.startStream" => {
            require(arguments["thread_ts"].is_string(), "invalid_arguments")?;
            let has_recipient = arguments["recipient_user_id"].is_string()
                && arguments["recipient_team_id"].is_string();
            require(chat.starts_with('D') || has_recipient, "missing_recipient_team_id")?;
            add(
                world,
                &chat,
                arguments,
                Post { text: chunks(arguments)?, is_streaming: true, ..Post::default() },
            )?
        }
        "chat.appendStream" | "chat.stopStream" => {
            let post = world.own_post(&chat, &ts).ok_or("message_not_found")?;
            require(post.is_streaming, "message_not_in_streaming_state")?;
            post.text += &chunks(arguments)?;
            require(post.text.len() <= 10_600, "msg_too_long")?;
            post.is_streaming = method == "chat.appendStream";
            json!({ "ts": ts })
        }
        "files.info" => {
            let id = text(&arguments["file"]);
            let (kind, _) = world.files.get(&id).ok_or("file_not_found")?;
            json!({ "file": { "id": id, "name": id, "mimetype": kind, "url_private": format!("{}/files/{id}", world.url) } })
        }
        "files.getUploadURLExternal" => {
            require(
                arguments["filename"].is_string()
                    && text(&arguments["length"]).parse::<u64>().is_ok_and(|length| length > 0),
                "invalid_arguments",
            )?;
            let id = format!("F{}", world.next());
            json!({ "upload_url": format!("{}/upload/{id}", world.url), "file_id": id })
        }
        "files.completeUploadExternal" => {
            let files: Value = serde_json::from_str(&text(&arguments["files"]))
                .map_err(|_| "invalid_arguments")?;
            let (_, bytes) = world.files.remove(&text(&files[0]["id"])).ok_or("file_not_found")?;
            let post =
                Post { text: text(&files[0]["title"]), file: Some(bytes), ..Post::default() };
            add(world, &text(&arguments["channel_id"]), arguments, post)?
        }
        _ => return Err("unknown_method"),
    })
}

/// `U4` has no email. `UGUEST` is a guest of the workspace, and `UFAR` is of another.
fn user(id: &str) -> Value {
    let known = PEOPLE
        .iter()
        .chain(&[("UGUEST", "guest@example.com"), ("UFAR", "far@other.example")])
        .find(|(known, _)| *known == id);
    let team = if id == "UFAR" { "T2" } else { "T1" };
    json!({ "id": id, "team_id": team, "is_restricted": id == "UGUEST", "is_email_confirmed": true, "profile": { "email": known.map(|(_, email)| email) } })
}

fn add(
    world: &mut World,
    chat: &str,
    arguments: &Value,
    post: Post,
) -> Result<Value, &'static str> {
    let (id, under) = (world.next_ts(), arguments.get("thread_ts").map(text));
    require(chat.starts_with(['C', 'D']), "channel_not_found")?;
    require(
        !world.posts.iter().any(|reply| Some(&reply.id) == under.as_ref() && reply.under.is_some()),
        "thread_ts is a reply's",
    )?;
    world.posts.push(Post { chat: chat.to_owned(), id: id.clone(), under, ..post });
    Ok(json!({ "channel": chat, "ts": id }))
}

fn content(arguments: &Value, most_text: usize) -> Result<Post, &'static str> {
    let (blocks, length) =
        (list(&arguments["blocks"]), |value: &Value| text(value).chars().count());
    require(length(&arguments["text"]) > 0, "no_text")?;
    require(length(&arguments["text"]) <= most_text, "msg_too_long")?;
    require(!text(&arguments["text"]).contains(['<', '>']), "text is not escaped")?;
    require(
        !text(&arguments["metadata"]["event_type"]).contains('.'),
        "the metadata would be dropped",
    )?;
    require(blocks.len() <= 50, "invalid_blocks")?;
    let (mut shown, mut buttons) = (Vec::new(), Vec::new());
    for block in blocks {
        match text(&block["type"]).as_str() {
            "markdown" => shown.push(text(&block["text"])),
            "context" => shown.push(text(&block["elements"][0]["text"])),
            "section" if (1..=3000).contains(&length(&block["text"]["text"])) => {
                shown.push(text(&block["text"]["text"]))
            }
            "actions" if (1..=25).contains(&list(&block["elements"]).len()) => {
                for button in list(&block["elements"]) {
                    require(
                        (1..=75).contains(&length(&button["text"]["text"]))
                            && length(&button["value"]) <= 2000,
                        "invalid_blocks",
                    )?;
                    buttons.push((text(&button["text"]["text"]), text(&button["value"])));
                }
            }
            _ => return Err("invalid_blocks"),
        }
    }
    let text = if blocks.is_empty() { text(&arguments["text"]) } else { shown.join("\n") };
    require(blocks.is_empty() || text.chars().count() <= 12_000, "msg_blocks_too_long")?;
    Ok(Post { text, buttons, arguments: arguments.clone(), ..Post::default() })
}

fn chunks(arguments: &Value) -> Result<String, &'static str> {
    require(arguments["markdown_text"].is_null(), "streaming_mode_mismatch")?;
    let shown = |chunk: &Value| match text(&chunk["type"]).as_str() {
        "markdown_text" => Ok(text(&chunk["text"])),
        "task_update" if text(&chunk["title"]).len() <= 256 => {
            Ok(format!("({}: {})", text(&chunk["title"]), text(&chunk["status"])))
        }
        _ => Err("invalid_chunks"),
    };
    list(&arguments["chunks"]).iter().map(shown).collect()
}

/// A thread's first message comes whatever `oldest` is.
fn history(world: &World, arguments: &Value) -> Result<Value, &'static str> {
    let (thread, oldest) = (arguments.get("ts").map(text), text(&arguments["oldest"]));
    let posts = world.posts.iter().filter(|post| post.chat == arguments["channel"]);
    let posts = Vec::from_iter(posts.filter(|post| {
        Some(&post.id) == thread.as_ref() || (post.under == thread && post.id > oldest)
    }));
    require(thread.is_none() || !posts.is_empty(), "thread_not_found")?;
    let message = |post: &&Post| {
        let metadata = Some(&post.arguments["metadata"])
            .filter(|_| arguments["include_all_metadata"] == "true");
        json!({
            "ts": post.id, "text": post.text, "user": post.user.as_deref().unwrap_or("UBOT"), "metadata": metadata,
            "files": post.file.as_ref().map(|_| [json!({})]), "attachments": post.arguments["attachments"],
        })
    };
    let from = text(&arguments["cursor"]).parse().unwrap_or(0);
    let next = if from + PAGE < posts.len() { (from + PAGE).to_string() } else { String::new() };
    Ok(
        json!({ "messages": Value::from_iter(posts.iter().skip(from).take(PAGE).map(message)), "response_metadata": { "next_cursor": next } }),
    )
}
