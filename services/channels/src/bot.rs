//! A channel with its credentials in hand, and the listening that one node does for it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use dispatchd_domain::{Code, Result, SecretValue};
use dispatchd_net::Sockets;
use dispatchd_store::Health;
use dispatchd_workspace::{Channel, Credential, CredentialKey, Limits, Link};
use tokio::sync::watch;

use crate::{
    Channels, failure::Kind, inbound::Arrival, mail::Mail, pace::Pace, platform::Platform,
    slack::Slack, telegram::Telegram, webhook::Webhook, webhook_url,
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// Two bots that answer each other stop after this many rounds, since the last gets no reply.
const BOT_EXCHANGES: u32 = 10;

/// The same for an autoresponder that does not say what it is.
pub(crate) const MAILS_AT_ONCE: u32 = 20;

pub(crate) struct Bot {
    pub(crate) makings: Makings,
    pub(crate) platform: Arc<dyn Platform>,
    /// By user.
    pub(crate) flood: Pace,
    /// By another bot and its thread.
    pub(crate) exchanges: Pace,
    /// By sender.
    pub(crate) mails: Pace,
    /// For logging the webhooks that are refused, which anyone can send.
    pub(crate) refusals: Pace,
}

/// All that a bot is made from. When any of it changes, the bot is made anew.
#[derive(PartialEq)]
pub(crate) struct Makings {
    pub(crate) channel: Channel,
    secrets: BTreeMap<CredentialKey, SecretValue>,
    pub(crate) webhook_url: Option<String>,
    pub(crate) limits: Limits,
}

impl Makings {
    pub(crate) fn secret(&self, key: CredentialKey) -> Option<&SecretValue> {
        self.secrets.get(&key)
    }

    pub(crate) fn required(&self, key: CredentialKey) -> Result<&SecretValue> {
        self.secret(key)
            .ok_or_else(|| Code::Misconfigured.because(format!("`{}` is missing.", key.as_str())))
    }
}

impl Channels {
    /// Gives `current` back if nothing has changed.
    pub(crate) async fn bot_for(
        &self,
        channel: Channel,
        current: Option<Arc<Bot>>,
    ) -> Result<Arc<Bot>> {
        let (name, workspace) = (&channel.name, &self.agents().revision().workspace);
        let mut secrets = BTreeMap::new();
        for (key, credential) in &channel.credentials {
            let value = match credential {
                Credential::Given(value) => value.clone(),
                Credential::Vaulted(secret) => {
                    let (to, held) = (
                        channel.recipient_of(*key),
                        current.as_ref().and_then(|bot| bot.makings.secret(*key)),
                    );
                    self.parts.vault.renew(workspace, name, (secret, to.as_ref()), held).await?
                }
            };
            secrets.insert(*key, value);
        }
        let makings = Makings {
            secrets,
            webhook_url: self.parts.public_url.as_ref().map(|url| webhook_url(url, name)),
            limits: workspace.limits,
            channel,
        };
        if let Some(same) = current.filter(|bot| bot.makings == makings) {
            return Ok(same);
        }
        let http = self.parts.http.clone();
        let platform: Arc<dyn Platform> = match &makings.channel.link {
            Link::Slack(api) => Arc::new(Slack::new(http, api, &makings)?),
            Link::Telegram(api) => Arc::new(Telegram::new(http, api, &makings)?),
            Link::Mail(mailbox) => Arc::new(Mail::new(mailbox, &makings)?),
            Link::Webhook(inlet) => Arc::new(Webhook::new(inlet, &makings)?),
        };
        let flood = Pace::one_in(
            Duration::from_secs(60) / makings.limits.messages_per_minute.max(1),
            makings.limits.messages_per_minute,
        );
        Ok(Arc::new(Bot {
            makings,
            platform,
            flood,
            exchanges: Pace::one_in(Duration::from_hours(1) / BOT_EXCHANGES, BOT_EXCHANGES),
            mails: Pace::one_in(Duration::from_mins(15), MAILS_AT_ONCE),
            refusals: Pace::one_in(Duration::from_mins(1), 1),
        }))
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
