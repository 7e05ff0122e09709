//! Keeps this node's bots as the files, the database and the vault have them, and listens to those
//! that no other node does.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use dashmap::DashMap;
use dispatchd_domain::{Code, Result};
use dispatchd_store::{ChannelRecord, Health};
use dispatchd_workspace::{Channel, ChannelSettings, CredentialKey};
use tokio::sync::{Mutex, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Channels, Finding, Grade,
    bot::{Bot, Ear},
    no_channel,
};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Roster {
    /// One that cannot be made has its cause here.
    bots: DashMap<String, Result<Arc<Bot>>>,
    listeners: Mutex<BTreeMap<String, Listener>>,
}

struct Listener {
    bot: Arc<Bot>,
    health: watch::Receiver<Option<Health>>,
    task: AbortOnDropHandle<()>,
}

/// A channel, from the files or from the database.
pub struct Listed {
    pub name: String,
    /// Stored settings can stop making sense, as when their app is removed.
    pub channel: Result<Channel>,
    /// `None` for one from the files.
    pub stored: Option<ChannelSettings>,
    pub record: Option<ChannelRecord>,
}

impl Roster {
    pub(crate) fn bot(&self, name: &str) -> Option<Result<Arc<Bot>>> {
        self.bots.get(name).map(|bot| bot.clone())
    }

    /// In the order of their names.
    pub(crate) fn working(&self) -> Vec<Arc<Bot>> {
        let mut bots: Vec<_> =
            self.bots.iter().filter_map(|bot| bot.as_ref().ok().cloned()).collect();
        bots.sort_by(|a, b| a.channel().name.cmp(&b.channel().name));
        bots
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bots.is_empty()
    }
}

pub(crate) async fn keep(channels: Arc<Channels>) {
    let rounds = async {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = channels.refresh().await {
                tracing::warn!(%error, "the channels were not brought up to date");
            }
        }
    };
    channels.stopping.run_until_cancelled(rounds).await;
    channels.roster.listeners.lock().await.clear();
    if !channels.roster.is_empty()
        && let Err(error) = channels.store().channels_release().await
    {
        tracing::warn!(%error, "the channels wait for this node's lease to run out");
    }
}

impl Channels {
    /// One from the files hides a stored one of the same name.
    pub async fn list(&self) -> Result<Vec<Listed>> {
        Ok(self.merge(self.store().channel_list().await?).0)
    }

    pub async fn get(&self, name: &str) -> Result<Listed> {
        self.list()
            .await?
            .into_iter()
            .find(|listed| listed.name == name)
            .ok_or_else(|| no_channel(name))
    }

    /// Another node's revision of the files may have a channel that this one's has not.
    pub(crate) async fn is_on_any_node(&self, name: &str) -> Result<bool> {
        let (listed, others) = self.merge(self.store().channel_list().await?);
        Ok(listed.iter().any(|listed| listed.name == name)
            || others.iter().any(|record| record.name == name))
    }

    /// Asks the platform whether the bot is set up as it needs to be.
    pub async fn test(&self, name: &str, take_over: bool) -> Result<Vec<Finding>> {
        let listed = self.get(name).await?;
        let bot = match async {
            self.bot_for(listed.channel?, self.roster.bot(name).and_then(Result::ok)).await
        }
        .await
        {
            Ok(bot) => bot,
            Err(error) => return Ok(vec![Finding::of("settings", Err(error.into()))]),
        };
        let mut findings = bot.platform.diagnose(take_over).await;
        findings.extend(self.twin_of(bot.channel()).await?);
        if take_over {
            // The next round starts it again, with no wait for its next try.
            self.roster.listeners.lock().await.remove(name);
        } else if let Some(Health::Failing(detail)) = listed.record.and_then(|record| record.health)
            && self.is_server()
            && findings.iter().all(|finding| finding.grade != Grade::Failed)
        {
            findings.push(Finding { check: "listener", grade: Grade::Warning, detail });
        }
        Ok(findings)
    }

    async fn twin_of(&self, channel: &Channel) -> Result<Option<Finding>> {
        let mut others = self.list().await?.into_iter().filter_map(|listed| listed.channel.ok());
        let token = |channel: &Channel| channel.credentials.get(&CredentialKey::BotToken).cloned();
        let twin = others.find(|other| {
            other.name != channel.name
                && other.link == channel.link
                && token(other).is_some_and(|token_of_other| Some(token_of_other) == token(channel))
        });
        Ok(twin.map(|twin| Finding {
            check: "botToken",
            grade: Grade::Failed,
            detail: format!(
                "{} has the same token, and each channel needs a bot of its own",
                twin.name
            ),
        }))
    }

    /// Takes up a change at once. Other nodes find it within a second.
    pub async fn refresh(self: &Arc<Self>) -> Result<()> {
        if !self.is_server() {
            return Ok(());
        }
        let mut listeners = self.roster.listeners.lock().await;
        let (listed, abandoned) = self.merge(self.store().channel_list().await?);
        let is_listed = |name: &String| listed.iter().any(|listed| listed.name == *name);
        self.roster.bots.retain(|name, _| is_listed(name));
        listeners.retain(|name, _| is_listed(name));
        for record in abandoned.iter().filter(|record| record.is_free && self.is_on_duty()) {
            self.store().channel_forget(&record.name).await?;
        }
        if !listed.is_empty() {
            self.agents().reload_destinations().await?;
        }
        for Listed { name, channel, record, .. } in listed {
            let current = self.roster.bot(&name).and_then(Result::ok);
            let bot = match async { self.bot_for(channel?, current.clone()).await }.await {
                // While the vault is out of reach, a bot goes on with the credentials that it has.
                Err(error) if error.code.is_transient() => current.ok_or(error),
                bot => bot.map_err(|error| Code::Misconfigured.because(error.message)),
            };
            self.roster.bots.insert(name.clone(), bot.clone());
            self.attend(&mut listeners, name, bot, record).await?;
        }
        Ok(())
    }

    /// Listens to one channel if it is this node's to listen to, and says how that is going.
    async fn attend(
        self: &Arc<Self>,
        listeners: &mut BTreeMap<String, Listener>,
        name: String,
        bot: Result<Arc<Bot>>,
        record: Option<ChannelRecord>,
    ) -> Result<()> {
        let listener = listeners.remove(&name);
        let is_ours = match &record {
            _ if !self.is_on_duty() => false,
            Some(record) if record.listener.as_deref() == Some(self.store().node().as_str()) => {
                true
            }
            Some(record) if !record.is_free => false,
            // Another node may have the credentials that this one is waiting for.
            _ if bot.as_ref().is_err_and(|error| error.code.is_transient()) => false,
            Some(_) | None => self.store().channel_claim(&name).await?,
        };
        let health = match bot {
            _ if !is_ours => return Ok(()),
            Err(error) => Some(Health::Failing(error.message)),
            Ok(bot) => {
                let listener = listener.filter(|listener| {
                    Arc::ptr_eq(&listener.bot, &bot) && !listener.task.is_finished()
                });
                let listener = listener.unwrap_or_else(|| self.listen_to(bot));
                listeners.entry(name.clone()).or_insert(listener).health.borrow().clone()
            }
        };
        match health
            .filter(|health| record.and_then(|record| record.health).as_ref() != Some(health))
        {
            Some(news) => self.store().channel_report(&name, &news).await,
            None => Ok(()),
        }
    }

    fn listen_to(self: &Arc<Self>, bot: Arc<Bot>) -> Listener {
        let (sender, health) = watch::channel(None);
        let ear = Ear { channels: self.clone(), bot: bot.clone(), health: sender };
        Listener { bot, health, task: AbortOnDropHandle::new(tokio::spawn(ear.listen())) }
    }

    /// Gives the channels, and the rows of those that the files no longer have.
    fn merge(&self, records: Vec<ChannelRecord>) -> (Vec<Listed>, Vec<ChannelRecord>) {
        let workspace = &self.agents().revision().workspace;
        let declared = workspace.channels.iter().map(|(name, channel)| {
            (
                name.clone(),
                Listed {
                    name: name.clone(),
                    channel: Ok(channel.clone()),
                    stored: None,
                    record: None,
                },
            )
        });
        let (mut listed, mut abandoned) = (BTreeMap::from_iter(declared), Vec::new());
        for record in records {
            let name = record.name.clone();
            match (listed.get_mut(&name), record.settings.clone()) {
                (Some(declared), _) => declared.record = Some(record),
                (None, None) => abandoned.push(record),
                (None, Some(settings)) => {
                    let stored =
                        serde_json::from_value::<ChannelSettings>(settings).map_err(|error| {
                            Code::Misconfigured
                                .because(format!("Its stored settings cannot be read: {error}"))
                        });
                    let channel = stored
                        .clone()
                        .and_then(|stored| stored.check(&name, &workspace.app_names()));
                    // It can still be changed or removed.
                    let stored = stored.unwrap_or_default();
                    listed.insert(
                        name.clone(),
                        Listed { name, channel, stored: Some(stored), record: Some(record) },
                    );
                }
            }
        }
        (listed.into_values().collect(), abandoned)
    }
}
