//! Slack, Telegram, mail and webhooks, in and out.
//!
//! What a platform sends is verified, stored as a parcel and only then acknowledged. What is owed to a
//! chat is stored as a parcel by the write that causes it. The courier drains both, and all that a
//! platform supplies is behind the `Platform` trait.

mod apology;
mod bot;
mod courier;
mod failure;
mod inbound;
mod json;
mod live;
mod mail;
mod outbound;
mod pace;
mod platform;
mod roster;
mod signature;
mod slack;
mod telegram;
mod text;
mod webhook;

use std::{sync::Arc, time::Duration};

use dispatchd_agents::{Agents, Reach};
use dispatchd_domain::{Code, Error, Result, abridge};
use dispatchd_net::{Http, Sockets};
use dispatchd_store::Store;
use dispatchd_vault::Vault;
use dispatchd_workspace::Link;
use serde_json::Value;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use crate::{
    inbound::{LINK_CODE_LIFE, LinkCode},
    platform::{Finding, Grade, Hook},
    roster::Listed,
    slack::manifest as slack_manifest,
};
use crate::{live::Followers, platform::MAX_EVENT_BYTES, roster::Roster};

/// One node's bots.
pub struct Channels {
    parts: Parts,
    roster: Roster,
    followers: Followers,
    sockets: tokio::sync::OnceCell<Sockets>,
    /// Only a node that reaches everything listens and delivers, and a command takes no webhooks either.
    reach: Reach,
    work: TaskTracker,
    stopping: CancellationToken,
}

pub struct Parts {
    pub agents: Arc<Agents>,
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
    pub http: Http,
    /// With no slash at its end.
    pub public_url: Option<String>,
}

impl Channels {
    /// Once it returns, webhooks can be verified. It does not wait for any platform.
    pub async fn start(parts: Parts, reach: Reach) -> Result<Arc<Self>> {
        let channels = Arc::new(Self {
            parts,
            roster: Roster::default(),
            followers: Followers::default(),
            sockets: tokio::sync::OnceCell::new(),
            reach,
            work: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        channels.refresh().await?;
        match reach {
            Reach::Everything => channels.work.spawn(courier::run(channels.clone())),
            Reach::Nothing => channels.work.spawn(courier::call_others(channels.clone())),
            Reach::OwnTrees => return Ok(channels),
        };
        channels.work.spawn(roster::keep(channels.clone()));
        Ok(channels)
    }

    /// Gives the body of the answer, once what the request holds is committed.
    pub async fn webhook(&self, name: &str, hook: Hook<'_>) -> Result<Option<Value>> {
        let bot = self.roster.bot(name).unwrap_or_else(|| Err(no_channel(name)))?;
        let hooked = bot.platform.hook(hook).inspect_err(|error| {
            if bot.refusals.take("").is_ok() {
                tracing::warn!(channel = name, %error, "a webhook is refused");
            }
        })?;
        if let Some(arrival) = hooked.arrival {
            self.receive(name, arrival).await?;
        }
        if let Some((event, Link::Webhook(inlet))) = hooked.event.zip(Some(&bot.channel().link)) {
            return self.fire(name, inlet, &event).await.map(Some);
        }
        Ok(hooked.answer)
    }

    /// The size that a request to a channel's webhook may have, and that limit's name.
    pub fn webhook_limit(&self, name: &str) -> (usize, &'static str) {
        let workspace = &self.agents().revision().workspace;
        match workspace.channels.get(name).map(|channel| &channel.link) {
            Some(Link::Mail(_)) => (workspace.limits.request_bytes, "limits.requestBytes"),
            _ => (MAX_EVENT_BYTES, "the limit for a webhook"),
        }
    }

    /// Takes no more, and gives the parcels in hand `patience` to be settled.
    pub async fn stop(&self, patience: Duration) {
        self.stopping.cancel();
        self.work.close();
        if tokio::time::timeout(patience, self.work.wait()).await.is_err() {
            tracing::warn!(
                "some deliveries are still under way; the next server will take them over"
            );
        }
    }

    fn is_server(&self) -> bool {
        self.reach != Reach::OwnTrees
    }

    /// Whether this node listens to platforms and delivers to them, just now.
    fn is_on_duty(&self) -> bool {
        self.reach == Reach::Everything
            && !self.stopping.is_cancelled()
            && !self.agents().is_paused()
    }

    fn store(&self) -> &Store {
        &self.parts.store
    }

    fn agents(&self) -> &Arc<Agents> {
        &self.parts.agents
    }
}

/// Where a channel's platform sends its webhooks.
pub fn webhook_url(public_url: &str, channel: &str) -> String {
    format!("{public_url}/channels/{channel}/webhook")
}

fn no_channel(name: &str) -> Error {
    Code::NotFound.because(format!("There is no channel named {:?}.", abridge(name, 80)))
}
