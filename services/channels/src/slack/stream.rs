//! A draft as one of Slack's streams: a card for each step, and the text as it is written.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dispatchd_domain::Address;
use dispatchd_store::Posted;
use serde_json::{Value, json};

use super::{
    Slack, posted,
    render::{PIECE_BYTES, defused},
};
use crate::{
    failure::Result,
    live::View,
    platform::{Draft, Platform},
};

/// All of an app's streams share 100 appends a minute.
const INTERVAL: Duration = Duration::from_millis(750);
const MOST_CARDS: usize = 12;

pub(super) struct Stream {
    slack: Arc<Slack>,
    to: Address,
    posted: Option<Posted>,
    /// What it holds, before it was defused. Nothing can be taken back.
    text: String,
    cards: usize,
    written_at: Option<Instant>,
}

impl Stream {
    pub(super) fn new(slack: Arc<Slack>, to: Address) -> Self {
        Self { slack, to, posted: None, text: String::new(), cards: 0, written_at: None }
    }

    /// What can be added of the view's text. The end is held back while it might grow into a mention. If the
    /// model has started over, or the stream is full, the rest is left to the answer.
    fn fresh<'a>(&self, view: &'a View) -> &'a str {
        let fitting = &view.text[..view.text.floor_char_boundary(PIECE_BYTES)];
        let word = fitting.trim_end_matches(|c: char| c.is_ascii_graphic()).len();
        let end = fitting[word..].find(['<', '@']).map_or(fitting.len(), |_| word);
        fitting[..end].strip_prefix(&self.text).unwrap_or_default()
    }

    async fn open(&self, chunks: Vec<Value>) -> Result<Posted> {
        let Address { chat, thread, shared, answering, .. } = &self.to;
        let asker = answering.as_ref().filter(|_| *shared);
        let own_team = self.slack.me().await?.teams.first();
        let arguments = json!({
            "channel": chat,
            "thread_ts": thread,
            "chunks": chunks,
            "task_display_mode": "timeline",
            "recipient_user_id": asker.map(|asker| &asker.user),
            "recipient_team_id": asker.and_then(|asker| asker.team.as_ref().or(own_team)),
        });
        posted(chat, &self.slack.api.call("chat.startStream", arguments).await?)
    }
}

#[async_trait]
impl Draft for Stream {
    fn lasts(&self) -> bool {
        true
    }

    fn posted(&self) -> Option<&Posted> {
        self.posted.as_ref()
    }

    async fn show(&mut self, view: &View) -> Result<()> {
        if view.is_empty() || self.written_at.is_some_and(|at| at.elapsed() < INTERVAL) {
            return Ok(());
        }
        let (steps, text) = (&view.steps[..view.steps.len().min(MOST_CARDS)], self.fresh(view));
        let card = |(place, title): (usize, &String)| {
            let status = if place + 1 == steps.len() { "in_progress" } else { "complete" };
            json!({ "type": "task_update", "id": format!("step-{place}"), "title": defused(title), "status": status })
        };
        // A new step completes the one before it.
        let changed =
            if steps.len() > self.cards { self.cards.saturating_sub(1) } else { steps.len() };
        let mut chunks = Vec::from_iter(steps.iter().enumerate().skip(changed).map(card));
        chunks.extend(
            (!text.is_empty()).then(|| json!({ "type": "markdown_text", "text": defused(text) })),
        );
        match &self.posted {
            None => self.posted = Some(self.open(chunks).await?),
            Some(_) if chunks.is_empty() => return Ok(()),
            Some(Posted { chat, message }) => {
                self.slack
                    .api
                    .call(
                        "chat.appendStream",
                        json!({ "channel": chat, "ts": message, "chunks": chunks }),
                    )
                    .await?;
            }
        }
        self.text += text;
        (self.cards, self.written_at) = (steps.len(), Some(Instant::now()));
        Ok(())
    }
}
