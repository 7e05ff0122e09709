//! A channel with its credentials in hand, and the listening that one node does for it.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{Origin, Result, SecretValue};
use dispatchd_net::Sockets;
use dispatchd_store::Health;
use dispatchd_workspace::{Channel, ChannelKind, Credential};
use tokio::sync::watch;

use crate::{
    Channels, failure::Kind, inbound::Arrival, pace::Pace, platform::Platform, slack::Slack,
    telegram::Telegram, webhook_url,
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// Two bots that answer each other stop after this many rounds, since the last gets no reply.
const BOT_EXCHANGES: u32 = 10;

pub(crate) struct Bot {
    pub(crate) makings: Makings,
    pub(crate) platform: Arc<dyn Platform>,
    /// By user.
    pub(crate) flood: Pace,
    /// By another bot and its thread.
    pub(crate) exchanges: Pace,
    /// For logging the webhooks that are refused, which anyone can send.
    pub(crate) refusals: Pace,
}

/// All that a bot is made from. When any of it changes, the bot is made anew.
#[derive(PartialEq)]
pub(crate) struct Makings {
    pub(crate) channel: Channel,
    pub(crate) bot_token: SecretValue,
    pub(crate) hook_secret: Option<SecretValue>,
    pub(crate) app_token: Option<SecretValue>,
    pub(crate) webhook_url: Option<String>,
    messages_per_minute: u32,
}

impl Channels {
    /// Gives `current` back if nothing has changed.
    pub(crate) async fn bot_for(
        &self,
        channel: Channel,
        current: Option<Arc<Bot>>,
    ) -> Result<Arc<Bot>> {
        let (held, api) =
            (current.as_ref().map(|bot| &bot.makings), Origin::from(&channel.api_url));
        let (name, api) = (channel.name.as_str(), Some(&api));
        let mut makings = Makings {
            bot_token: self
                .credential(name, &channel.bot_token, api, held.map(|held| &held.bot_token))
                .await?,
            hook_secret: None,
            app_token: None,
            webhook_url: self.parts.public_url.as_ref().map(|url| webhook_url(url, name)),
            messages_per_minute: self.agents().revision().workspace.limits.messages_per_minute,
            channel: channel.clone(),
        };
        if let Some(secret) = &channel.hook_secret {
            // Telegram is told its webhook's secret. Slack's is only ever checked against.
            let to = api.filter(|_| channel.kind == ChannelKind::Telegram);
            makings.hook_secret = Some(
                self.credential(name, secret, to, held.and_then(|held| held.hook_secret.as_ref()))
                    .await?,
            );
        }
        if let Some(token) = &channel.app_token {
            makings.app_token = Some(
                self.credential(name, token, api, held.and_then(|held| held.app_token.as_ref()))
                    .await?,
            );
        }
        if let Some(same) = current.filter(|bot| bot.makings == makings) {
            return Ok(same);
        }
        let http = self.parts.http.clone();
        let platform: Arc<dyn Platform> = match channel.kind {
            ChannelKind::Slack => Arc::new(Slack::new(http, &makings)?),
            ChannelKind::Telegram => Arc::new(Telegram::new(http, &makings)?),
        };
        let flood = Pace::one_in(
            Duration::from_secs(60) / makings.messages_per_minute.max(1),
            makings.messages_per_minute,
        );
        Ok(Arc::new(Bot {
            makings,
            platform,
            flood,
            exchanges: Pace::one_in(Duration::from_hours(1) / BOT_EXCHANGES, BOT_EXCHANGES),
            refusals: Pace::one_in(Duration::from_mins(1), 1),
        }))
    }

    async fn credential(
        &self,
        channel: &str,
        credential: &Credential,
        to: Option<&Origin>,
        held: Option<&SecretValue>,
    ) -> Result<SecretValue> {
        match credential {
            Credential::Given(value) => Ok(value.clone()),
            Credential::Vaulted(name) => {
                self.parts
                    .vault
                    .renew(&self.agents().revision().workspace, channel, (name, to), held)
                    .await
            }
        }
    }
}

impl Bot {
    pub(crate) fn channel(&self) -> &Channel {
        &self.makings.channel
    }
}

/// Where a platform's listener hands things in.
pub(crate) struct Ear {
    pub(crate) channels: Arc<Channels>,
    pub(crate) bot: Arc<Bot>,
    pub(crate) health: watch::Sender<Option<Health>>,
}

impl Ear {
    /// Once it returns, the arrival may be acknowledged.
    pub(crate) async fn hear(&self, arrival: Arrival) -> Result<()> {
        self.channels.receive(&self.bot.channel().name, arrival).await
    }

    pub(crate) async fn sockets(&self) -> Result<&Sockets> {
        self.channels.sockets.get_or_try_init(async || Sockets::new()).await
    }

    /// The platform is sending to us, as the bot of this name.
    pub(crate) fn is_well(&self, name: &str) {
        self.health.send_replace(Some(Health::Listening(name.to_owned())));
    }

    pub(crate) async fn listen(self) {
        let mut pause = FIRST_RETRY;
        loop {
            let Err(failure) = self.bot.platform.listen(&self).await else { continue };
            let (channel, cause) = (&self.bot.channel().name, &failure.cause);
            let failing = Some(Health::Failing(cause.clone()));
            let before = self.health.send_replace(failing.clone());
            if before != failing {
                tracing::warn!(channel, cause, "a channel is not being heard");
            }
            pause = match (failure.kind, before) {
                (Kind::Later(wait), _) => wait.max(FIRST_RETRY),
                (Kind::Permanent | Kind::Content, _) => SLOWEST_RETRY,
                (_, Some(Health::Listening(_)) | None) => FIRST_RETRY,
                (_, Some(Health::Failing(_))) => SLOWEST_RETRY.min(pause.saturating_mul(2)),
            };
            tokio::time::sleep(pause).await;
        }
    }
}
