//! A channel as it is written.

use std::collections::BTreeMap;

use dispatchd_domain::{Code, Principal, Result, SecretValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    Channel, ChannelKind, Credential, CredentialKey, Flaws, Link, mail::MailSettings, secret_named,
    webhook::WebhookSettings,
};
use crate::{
    Allow, People,
    access::subject,
    app::check_name,
    document::{Document, pointer},
    problem::{Flaw, flaw, unknown},
};

/// One channel: a map, with at least `botToken` for a bot.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct ChannelSettings {
    /// slack, telegram, mail or webhook. The default is the channel's name.
    pub kind: Option<String>,
    /// The app that gets its messages. The default is dispatch.
    pub app: Option<String>,
    /// The bot's token, such as ${keys.SLACK_BOT_TOKEN}.
    pub bot_token: Option<String>,
    /// Slack's signing secret, for webhooks.
    pub signing_secret: Option<String>,
    /// Slack's app-level token, for Socket Mode.
    pub app_token: Option<String>,
    /// Any 1 to 256 of A-Z, a-z, 0-9, _ and -, for Telegram's webhook. Without it, the bot polls.
    pub webhook_secret: Option<String>,
    /// The address of the platform's API, if it is not the usual one.
    pub api_url: Option<String>,
    /// A map of the platform's user ids to emails. A bot is let in by mapping its id to service:NAME.
    pub users: Option<BTreeMap<String, String>>,
    /// A list of the ids of the other Slack workspaces whose people may use the bot.
    pub allow_teams: Option<Vec<String>>,
    /// true lets in people who are not members, each as a guest.
    pub allow_guests: Option<bool>,
    /// What only `dispatchd.yaml` can say.
    #[serde(flatten, skip_serializing)]
    pub from_file: FileSettings,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct FileSettings {
    #[serde(flatten)]
    mail: MailSettings,
    #[serde(flatten)]
    webhook: WebhookSettings,
}

impl ChannelSettings {
    /// For settings that are kept in the database, where no credential's value may be.
    pub fn check(&self, name: &str, apps: &[&str]) -> Result<Channel> {
        if let Ok(kind @ (ChannelKind::Mail | ChannelKind::Webhook)) = self.kind(name) {
            return Err(Code::InvalidInput.because(format!(
                "A {} channel is set up under `channels` in dispatchd.yaml.",
                kind.as_str()
            )));
        }
        let mut flaws = Flaws::default();
        let channel = self.read(name, apps, None, &mut flaws);
        let written = self.credentials().any(|(_, text)| secret_named(text).is_none());
        match (channel, flaws.0.pop()) {
            _ if written => Err(Code::InvalidInput.because(
                "A channel's credentials are given as the names of secrets. Store each with `dispatchd secrets set NAME`.",
            )),
            (Some(channel), None) => Ok(channel),
            (_, flaw) => {
                let cause = flaw.map(|(_, flaw)| format!(": {}. {}", flaw.message, flaw.remedy));
                Err(Code::InvalidInput.because(format!("The channel cannot be used{}", cause.unwrap_or_default())))
            }
        }
    }

    pub(crate) fn resolve(
        &self,
        document: &mut Document<'_>,
        name: &str,
        apps: &[&str],
        people: &People,
    ) -> Option<Channel> {
        let (mut flaws, place) = (Flaws::default(), pointer("/channels", name));
        let allow = self
            .from_file
            .webhook
            .allow
            .as_ref()
            .map(|list| Allow::listed(document, &format!("{place}/allow"), list, Some(people)));
        let channel = self.read(name, apps, allow, &mut flaws);
        for (below, flaw) in flaws.0 {
            document.error(&format!("{place}{below}"), flaw);
        }
        channel
    }

    fn credentials(&self) -> impl Iterator<Item = (CredentialKey, &str)> {
        let FileSettings { mail, webhook } = &self.from_file;
        CredentialKey::ALL.into_iter().filter_map(|key| {
            let text = match key {
                CredentialKey::BotToken => &self.bot_token,
                CredentialKey::SigningSecret => &self.signing_secret,
                CredentialKey::AppToken => &self.app_token,
                CredentialKey::WebhookSecret => &self.webhook_secret,
                CredentialKey::VerifySecret => &webhook.verify.as_ref()?.secret,
                CredentialKey::SmtpPassword => &mail.smtp.as_ref()?.password,
                CredentialKey::ImapPassword => &mail.imap.as_ref()?.password,
            };
            Some((key, text.as_deref()?))
        })
    }

    fn read(
        &self,
        name: &str,
        apps: &[&str],
        allow: Option<Allow>,
        flaws: &mut Flaws,
    ) -> Option<Channel> {
        flaws.check("", check_name("channel", name));
        let kind = flaws.check("/kind", self.kind(name))?;
        let app = self.app.as_deref().unwrap_or("dispatch").trim();
        let app = app
            .parse()
            .ok()
            .filter(|_| apps.contains(&app))
            .ok_or_else(|| unknown("app", app, apps.iter().copied()));
        let app = flaws.check("/app", app);
        self.check_keys(kind, flaws);
        let FileSettings { mail, webhook } = &self.from_file;
        let link = match kind {
            ChannelKind::Slack => self.api(kind, flaws).map(Link::Slack),
            ChannelKind::Telegram => self.api(kind, flaws).map(Link::Telegram),
            ChannelKind::Mail => {
                mail.read(webhook, flaws).map(|mailbox| Link::Mail(Box::new(mailbox)))
            }
            ChannelKind::Webhook => webhook.read(name, allow, flaws).map(Link::Webhook),
        };
        let credentials = self
            .credentials()
            .filter_map(|(key, text)| Some((key, flaws.check(&key.place(), credential(text))?)));
        let credentials = credentials.collect();
        let users = self.users.iter().flatten().filter_map(|(id, who)| {
            let place = pointer("/users", id);
            flaws.check(&place, user_id(kind, id)).zip(flaws.check(&place, subject(who)))
        });
        let users = users.collect();
        let teams = self.allow_teams.iter().flatten();
        let allow_teams =
            teams.filter_map(|team| flaws.check("/allowTeams", team_id(team))).collect();
        let allow_guests = self.allow_guests.unwrap_or_default();
        Some(Channel {
            name: name.to_owned(),
            app: app?,
            link: link?,
            credentials,
            users,
            allow_teams,
            allow_guests,
        })
    }

    fn kind(&self, name: &str) -> Result<ChannelKind, Flaw> {
        let given = self.kind.as_deref().unwrap_or(name).trim();
        let kind =
            ChannelKind::ALL.into_iter().find(|kind| kind.as_str().eq_ignore_ascii_case(given));
        kind.ok_or_else(|| match self.kind {
            Some(_) => unknown("kind", given, ChannelKind::ALL.map(ChannelKind::as_str)),
            None => flaw(
                format!("`{name}` does not say which platform it is for"),
                "Give it the `kind` slack, telegram, mail or webhook.",
            ),
        })
    }

    /// That it has none of another kind's keys.
    fn check_keys(&self, kind: ChannelKind, flaws: &mut Flaws) {
        use ChannelKind::{Mail, Slack, Telegram, Webhook};
        let FileSettings { mail, webhook } = &self.from_file;
        let only_for: [(&[ChannelKind], _, _); 20] = [
            (&[Slack, Telegram, Mail], "app", self.app.is_some()),
            (&[Slack, Telegram, Mail], "users", self.users.is_some()),
            (&[Slack, Telegram, Mail], "allowGuests", self.allow_guests.is_some()),
            (&[Slack, Telegram], "botToken", self.bot_token.is_some()),
            (&[Slack, Telegram], "apiUrl", self.api_url.is_some()),
            (&[Slack], "signingSecret", self.signing_secret.is_some()),
            (&[Slack], "appToken", self.app_token.is_some()),
            (&[Slack], "allowTeams", self.allow_teams.is_some()),
            (&[Telegram], "webhookSecret", self.webhook_secret.is_some()),
            (&[Mail], "address", mail.address.is_some()),
            (&[Mail], "aliases", mail.aliases.is_some()),
            (&[Mail], "authHeaders", mail.auth_headers.is_some()),
            (&[Mail], "smtp", mail.smtp.is_some()),
            (&[Mail], "imap", mail.imap.is_some()),
            (&[Mail], "authServer", mail.auth_server.is_some()),
            (&[Mail, Webhook], "verify", webhook.verify.is_some()),
            (&[Mail, Webhook], "preset", webhook.preset.is_some()),
            (&[Webhook], "eventName", webhook.event_name.is_some()),
            (&[Webhook], "dedupKey", webhook.dedup_key.is_some()),
            (&[Webhook], "allow", webhook.allow.is_some()),
        ];
        for (owners, key, _) in
            only_for.into_iter().filter(|(owners, _, given)| *given && !owners.contains(&kind))
        {
            let owners = Vec::from_iter(owners.iter().map(|owner| owner.as_str())).join(" and ");
            flaws.add(
                &format!("/{key}"),
                flaw(format!("`{key}` is only for {owners}"), "Remove it."),
            );
        }
    }

    /// For a bot, which must have a token and a way to hear.
    fn api(&self, kind: ChannelKind, flaws: &mut Flaws) -> Option<Url> {
        let usual = kind.usual_api()?;
        let url =
            Url::parse(self.api_url.as_deref().unwrap_or(usual).trim().trim_end_matches('/')).ok();
        let url =
            url.filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
        if url.is_none() {
            flaws.add(
                "/apiUrl",
                flaw(
                    "`apiUrl` is not an HTTP address",
                    format!("Write it like {usual}, or remove the key."),
                ),
            );
        }
        if kind == ChannelKind::Slack && self.signing_secret.is_none() && self.app_token.is_none() {
            let remedy = "Give `appToken` for Socket Mode, or `signingSecret` for webhooks.";
            flaws.add("/appToken", flaw("the bot has no way to hear from Slack", remedy));
        }
        if self.bot_token.is_none() {
            flaws.add("/botToken", flaw("`botToken` is missing", "Give the bot's token."));
        }
        url
    }
}

fn credential(text: &str) -> Result<Credential, Flaw> {
    let given = || SecretValue::from_bytes(text.as_bytes()).map(Credential::Given);
    secret_named(text)
        .map_or_else(given, |name| Ok(Credential::Vaulted(name)))
        .map_err(|error| flaw(error.message, "Give the credential, or remove the key."))
}

/// A name in an id's place would match nobody.
fn user_id(kind: ChannelKind, text: &str) -> Result<String, Flaw> {
    let (id, example) = match kind {
        ChannelKind::Slack => (slack_id(text, "UWB"), "U0123ABC"),
        ChannelKind::Mail | ChannelKind::Webhook => (
            Some(text.trim().to_lowercase()).filter(|id| Principal::is_email(id)),
            "ana@example.org",
        ),
        ChannelKind::Telegram => {
            (text.trim().parse::<u64>().ok().map(|id| id.to_string()), "12345")
        }
    };
    let remedy = format!("An id looks like {example}, and the bot tells a stranger theirs.");
    id.ok_or_else(|| flaw(format!("`{text}` is not a user's id"), remedy))
}

fn team_id(text: &str) -> Result<String, Flaw> {
    let remedy = "An id looks like T0123ABC, and the bot tells another workspace's people theirs.";
    slack_id(text, "TE").ok_or_else(|| flaw(format!("`{text}` is not a workspace's id"), remedy))
}

fn slack_id(text: &str, initials: &str) -> Option<String> {
    let id = text.trim().to_uppercase();
    let is_id =
        id.starts_with(|c| initials.contains(c)) && id.chars().all(|c| c.is_ascii_alphanumeric());
    is_id.then_some(id)
}
