//! Reading a chat back.

use std::time::Duration;

use dispatchd_domain::{Address, Timestamp};
use dispatchd_store::Posted;
use serde_json::{Value, json};

use super::{Slack, render::METADATA_TYPE, words::words};
use crate::{
    failure::{Kind, Result},
    inbound::Quote,
    json::text,
    platform::{CALL_TIMEOUT, Lookup, Platform},
};

const PAGE_SIZE: u32 = 200;
const MOST_PAGES: usize = 5;
/// How far Slack's clock may be from ours.
const SKEW: Duration = Duration::from_secs(10);

impl Slack {
    pub(super) async fn look_for(
        &self,
        to: &Address,
        mark: &str,
        since: Timestamp,
    ) -> Result<Lookup> {
        let (messages, is_whole) = self.messages(to, Some(&ts_of(since))).await?;
        let me = self.me().await?;
        let is_it = |message: &&Value| {
            ours(message).is_some_and(|ours| ours["id"] == mark) && is_from(message, &me.ids)
        };
        Ok(match messages.iter().find(is_it).and_then(|found| text(&found["ts"])) {
            Some(message) => Lookup::Found(Posted { chat: to.chat.clone(), message }),
            None if is_whole => Lookup::Absent,
            None => Lookup::CannotTell,
        })
    }

    pub(super) async fn quotes(&self, thread: &Address, heard: Option<&str>) -> Result<Vec<Quote>> {
        let Some(asked) = &thread.answering else { return Ok(Vec::new()) };
        let (messages, me) = (self.messages(thread, heard).await?.0, self.me().await?);
        let quote = |message: &Value| {
            let (ts, is_mine) = (message["ts"].as_str()?, is_from(message, &me.ids));
            let is_theirs = message["user"] == asked.user
                || ours(message).is_some_and(|ours| ours["to"] == asked.user);
            // A `ts` has a fixed width, so it sorts as text.
            let is_news =
                ts < asked.message.as_str() && heard.is_none_or(|heard| ts > heard && !is_theirs);
            let author = match is_mine {
                true => ours(message).map(|_| "you, the bot".to_owned())?,
                false => text(&message["user"])
                    .map(|user| format!("@{user}"))
                    .or_else(|| text(&message["username"]))
                    .or_else(|| text(&message["bot_profile"]["name"]))
                    .or_else(|| text(&message["bot_id"]))?,
            };
            is_news
                .then(|| Quote { author, text: words(message) })
                .filter(|quote| !quote.text.is_empty())
        };
        Ok(messages.iter().filter_map(quote).collect())
    }

    /// The stream that was opened at about this time, by a node that did not live to record it.
    pub(super) async fn stray_stream(
        &self,
        to: &Address,
        opened_at: Timestamp,
    ) -> Result<Option<Posted>> {
        let window = ts_of(opened_at.minus(SKEW))..ts_of(opened_at.plus(CALL_TIMEOUT));
        let (messages, me) = (self.messages(to, Some(&window.start)).await?.0, self.me().await?);
        let unmarked = messages.iter().filter(|message| {
            is_from(message, &me.ids) && ours(message).is_none() && message["files"].is_null()
        });
        let stray =
            unmarked.filter_map(|message| text(&message["ts"])).find(|ts| window.contains(ts));
        Ok(stray.map(|message| Posted { chat: to.chat.clone(), message }))
    }

    /// The messages of a thread or a chat, and whether those are all.
    async fn messages(&self, at: &Address, oldest: Option<&str>) -> Result<(Vec<Value>, bool)> {
        let method =
            if at.thread.is_some() { "conversations.replies" } else { "conversations.history" };
        let (mut messages, mut cursor) = (Vec::new(), None);
        for _ in 0..MOST_PAGES {
            let arguments = json!({
                "channel": at.chat, "ts": at.thread, "oldest": oldest, "cursor": cursor, "limit": PAGE_SIZE, "include_all_metadata": true,
            });
            let page = match self.api.call(method, arguments).await {
                Err(failure) if failure.code == "thread_not_found" => {
                    return Ok((messages, true));
                }
                Err(failure) if failure.kind == Kind::Unknown => {
                    return Err(Kind::Transient.because(failure.cause));
                }
                page => page?,
            };
            messages.extend(page["messages"].as_array().into_iter().flatten().cloned());
            cursor = text(&page["response_metadata"]["next_cursor"]);
            if cursor.is_none() {
                break;
            }
        }
        Ok((messages, cursor.is_none()))
    }
}

/// What we put in a message's metadata.
fn ours(message: &Value) -> Option<&Value> {
    (message["metadata"]["event_type"] == METADATA_TYPE)
        .then(|| &message["metadata"]["event_payload"])
}

fn is_from(message: &Value, ids: &[String]) -> bool {
    ids.iter().any(|id| message["user"] == *id || message["bot_id"] == *id)
}

fn ts_of(time: Timestamp) -> String {
    format!("{}.{:03}000", time.0 / 1000, time.0 % 1000)
}
