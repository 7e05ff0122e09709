//! A draft on Telegram: its own kind in a private chat, and in a group a message that is edited.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dispatchd_domain::Address;
use dispatchd_store::Posted;
use serde_json::{Value, json};

use super::{
    Telegram,
    api::{Call, number},
    keyboard, place, posted, render,
};
use crate::{
    failure::Result,
    inbound::Press,
    live::View,
    pace::Urgency,
    platform::{Button, Draft, Platform, Status, Tone},
    text::escape,
};

/// A chat has one draft at a time, and one id makes each change glide into the next.
pub(super) const DRAFT_ID: u32 = 1;
const PRIVATE_INTERVAL: Duration = Duration::from_millis(850);
/// A group's 20 messages a minute must also carry the answer.
const GROUP_INTERVAL: Duration = Duration::from_secs(5);
/// A draft lasts 30 seconds, and "typing" five.
const DRAFT_RENEWAL: Duration = Duration::from_secs(20);
const TYPING_RENEWAL: Duration = Duration::from_secs(4);
const STEPS_SHOWN: usize = 3;

pub(super) struct Preview {
    telegram: Arc<Telegram>,
    to: Address,
    posted: Option<Posted>,
    /// The version of the view that it last showed.
    shown: Option<u64>,
    shown_at: Instant,
}

impl Preview {
    pub(super) fn new(telegram: Arc<Telegram>, to: Address) -> Self {
        Self { telegram, to, posted: None, shown: None, shown_at: Instant::now() }
    }

    async fn write(&mut self, mut arguments: Value) -> Result<()> {
        let (method, urgency) = match &self.posted {
            _ if !self.to.shared => {
                (arguments["draft_id"], arguments["can_stop"]) = (DRAFT_ID.into(), true.into());
                ("sendMessageDraft", None)
            }
            None => {
                arguments["disable_notification"] = true.into();
                ("sendMessage", Some(Urgency::Passing))
            }
            Some(Posted { message, .. }) => {
                arguments["message_id"] = number(message);
                ("editMessageText", Some(Urgency::Passing))
            }
        };
        if self.to.shared {
            arguments["reply_markup"] = keyboard(&[Button {
                label: "Stop".to_owned(),
                value: Press::Stop.to_string(),
                tone: Tone::Plain,
            }]);
            arguments["link_preview_options"] = json!({ "is_disabled": true });
        }
        if self.posted.is_none() {
            place(&mut arguments, &self.to, self.to.shared);
        }
        let result = self
            .telegram
            .api
            .call_in(&self.to.chat, Call { method, arguments, urgency, document: None })
            .await?;
        if method == "sendMessage" {
            self.posted = Some(posted(&result)?);
        }
        Ok(())
    }
}

#[async_trait]
impl Draft for Preview {
    fn lasts(&self) -> bool {
        self.to.shared
    }

    fn posted(&self) -> Option<&Posted> {
        self.posted.as_ref()
    }

    async fn show(&mut self, view: &View) -> Result<()> {
        let (interval, renewal) = if self.to.shared {
            (GROUP_INTERVAL, TYPING_RENEWAL)
        } else {
            (PRIVATE_INTERVAL, DRAFT_RENEWAL)
        };
        let age = self.shown_at.elapsed();
        if view.is_empty() {
            if age >= renewal {
                self.shown_at = Instant::now();
                self.telegram.status(&self.to, Status::Working).await?;
            }
        } else if self.shown.is_none_or(|shown| {
            if shown == view.version { !self.to.shared && age >= renewal } else { age >= interval }
        }) {
            self.write(content(view)).await?;
            (self.shown, self.shown_at) = (Some(view.version), Instant::now());
        }
        Ok(())
    }
}

/// The last steps and then the text, or as much of their end as one message holds.
fn content(view: &View) -> Value {
    let steps = &view.steps[view.steps.len().saturating_sub(STEPS_SHOWN)..];
    let steps: String = steps.iter().map(|step| format!("> {}\n", escape(step))).collect();
    let piece = render::pieces(&format!("{steps}\n{}", view.text)).pop().unwrap_or_default();
    json!({ "text": if piece.text.is_empty() { "…" } else { &piece.text }, "entities": piece.entities })
}
