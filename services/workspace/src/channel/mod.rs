//! A channel, from `channels` in `dispatchd.yaml` or from the admin API.

mod mail;
mod settings;
mod webhook;

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::{AppName, Origin, SecretName, SecretValue};
use url::Url;

pub use self::{
    mail::{MailServer, Mailbox},
    settings::{ChannelSettings, FileSettings},
    webhook::{EventReader, Inlet, Signing},
};
use crate::{Template, problem::Flaw};

#[derive(Clone, Debug, PartialEq)]
pub struct Channel {
    pub name: String,
    pub app: AppName,
    pub link: Link,
    pub credentials: BTreeMap<CredentialKey, Credential>,
    /// Each platform id with its subject.
    pub users: BTreeMap<String, String>,
    pub allow_teams: BTreeSet<String>,
    pub allow_guests: bool,
}

/// What is at its other end. A platform's API has no slash at its end.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Slack(Url),
    Telegram(Url),
    Mail(Box<Mailbox>),
    Webhook(Inlet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    Slack,
    Telegram,
    Mail,
    Webhook,
}

/// A key that holds a credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CredentialKey {
    BotToken,
    SigningSecret,
    AppToken,
    WebhookSecret,
    VerifySecret,
    SmtpPassword,
    ImapPassword,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    Vaulted(SecretName),
    Given(SecretValue),
}

impl ChannelKind {
    const ALL: [Self; 4] = [Self::Slack, Self::Telegram, Self::Mail, Self::Webhook];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Telegram => "telegram",
            Self::Mail => "mail",
            Self::Webhook => "webhook",
        }
    }

    fn usual_api(self) -> Option<&'static str> {
        match self {
            Self::Slack => Some("https://slack.com/api"),
            Self::Telegram => Some("https://api.telegram.org"),
            Self::Mail | Self::Webhook => None,
        }
    }
}

impl CredentialKey {
    pub(crate) const ALL: [Self; 7] = [
        Self::BotToken,
        Self::SigningSecret,
        Self::AppToken,
        Self::WebhookSecret,
        Self::VerifySecret,
        Self::SmtpPassword,
        Self::ImapPassword,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::BotToken => "botToken",
            Self::SigningSecret => "signingSecret",
            Self::AppToken => "appToken",
            Self::WebhookSecret => "webhookSecret",
            Self::VerifySecret => "verify.secret",
            Self::SmtpPassword => "smtp.password",
            Self::ImapPassword => "imap.password",
        }
    }

    /// Below the channel's key.
    pub(crate) fn place(self) -> String {
        format!("/{}", self.as_str().replace('.', "/"))
    }
}

impl Channel {
    pub fn kind(&self) -> ChannelKind {
        match self.link {
            Link::Slack(_) => ChannelKind::Slack,
            Link::Telegram(_) => ChannelKind::Telegram,
            Link::Mail(_) => ChannelKind::Mail,
            Link::Webhook(_) => ChannelKind::Webhook,
        }
    }

    pub fn api_url(&self) -> Option<&str> {
        match &self.link {
            Link::Slack(url) | Link::Telegram(url) => Some(url.as_str().trim_end_matches('/')),
            Link::Mail(_) | Link::Webhook(_) => None,
        }
    }

    pub fn has_usual_api(&self) -> bool {
        self.api_url() == self.kind().usual_api()
    }

    /// Each with the key that names it.
    pub fn secrets(&self) -> impl Iterator<Item = (CredentialKey, &SecretName)> {
        self.credentials.iter().filter_map(|(key, credential)| match credential {
            Credential::Vaulted(name) => Some((*key, name)),
            Credential::Given(_) => None,
        })
    }

    /// Where a credential is sent. One that only checks signatures goes nowhere, but Telegram is told its webhook's.
    pub fn recipient_of(&self, key: CredentialKey) -> Option<Origin> {
        match (&self.link, key) {
            (_, CredentialKey::SigningSecret | CredentialKey::VerifySecret)
            | (Link::Webhook(_), _) => None,
            (Link::Slack(url) | Link::Telegram(url), _) => Some(url.into()),
            (Link::Mail(mailbox), CredentialKey::ImapPassword) => {
                mailbox.imap.as_ref().map(|imap| (&imap.url).into())
            }
            (Link::Mail(mailbox), _) => Some((&mailbox.smtp.url).into()),
        }
    }

    pub fn transport(&self) -> &'static str {
        let has = |key| self.credentials.contains_key(&key);
        match &self.link {
            Link::Slack(_) if has(CredentialKey::AppToken) => "socket",
            Link::Telegram(_) if !has(CredentialKey::WebhookSecret) => "polling",
            Link::Mail(mailbox) if mailbox.imap.is_some() => "imap",
            _ => "webhook",
        }
    }
}

/// The NAME of a text that is `${keys.NAME}`.
pub fn secret_named(text: &str) -> Option<SecretName> {
    Template::parse(text.trim()).ok()?.lone_secret()
}

/// Each with its place below the channel's key.
#[derive(Default)]
struct Flaws(Vec<(String, Flaw)>);

impl Flaws {
    fn check<T>(&mut self, place: &str, result: Result<T, Flaw>) -> Option<T> {
        result.map_err(|flaw| self.0.push((place.to_owned(), flaw))).ok()
    }

    fn add(&mut self, place: &str, flaw: Flaw) {
        self.0.push((place.to_owned(), flaw));
    }
}
