//! A bot's settings, from `channels` in `dispatchd.yaml` or from the admin API.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::{AppName, Code, Principal, Result, SERVICE_PREFIX, SecretName, SecretValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    Template,
    app::check_name,
    document::{Document, pointer},
    problem::{Flaw, flaw, unknown},
};

/// The keys that hold a credential.
pub(crate) const CREDENTIALS: [&str; 4] =
    ["botToken", "signingSecret", "appToken", "webhookSecret"];

#[derive(Clone, Debug, PartialEq)]
pub struct Channel {
    pub name: String,
    pub kind: ChannelKind,
    pub app: AppName,
    /// With no slash at its end.
    pub api_url: Url,
    pub bot_token: Credential,
    /// What proves a webhook: Slack's signing secret, or Telegram's secret token.
    pub hook_secret: Option<Credential>,
    /// Slack's, for Socket Mode.
    pub app_token: Option<Credential>,
    /// Each platform id with its subject.
    pub users: BTreeMap<String, String>,
    pub allow_teams: BTreeSet<String>,
    pub allow_guests: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    Slack,
    Telegram,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Credential {
    Vaulted(SecretName),
    Given(SecretValue),
}

/// One bot: a map with at least `botToken`.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct ChannelSettings {
    /// slack or telegram. The default is the channel's name.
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
}

impl ChannelKind {
    const ALL: [Self; 2] = [Self::Slack, Self::Telegram];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Telegram => "telegram",
        }
    }

    fn usual_api(self) -> &'static str {
        match self {
            Self::Slack => "https://slack.com/api",
            Self::Telegram => "https://api.telegram.org",
        }
    }
}

impl Channel {
    /// Each with the key that names it.
    pub fn secrets(&self) -> impl Iterator<Item = (&'static str, &SecretName)> {
        let hook_key = match self.kind {
            ChannelKind::Slack => "signingSecret",
            ChannelKind::Telegram => "webhookSecret",
        };
        let credentials = [
            ("botToken", Some(&self.bot_token)),
            (hook_key, self.hook_secret.as_ref()),
            ("appToken", self.app_token.as_ref()),
        ];
        credentials.into_iter().filter_map(|(key, credential)| match credential? {
            Credential::Vaulted(name) => Some((key, name)),
            Credential::Given(_) => None,
        })
    }

    pub fn has_usual_api(&self) -> bool {
        self.api_url.as_str().trim_end_matches('/') == self.kind.usual_api()
    }

    pub fn transport(&self) -> &'static str {
        match (self.kind, &self.app_token, &self.hook_secret) {
            (ChannelKind::Slack, Some(_), _) => "socket",
            (ChannelKind::Telegram, _, None) => "polling",
            _ => "webhook",
        }
    }
}

/// Each with its place below the channel's key.
#[derive(Default)]
struct Flaws(Vec<(String, Flaw)>);

impl Flaws {
    fn check<T>(&mut self, place: &str, result: Result<T, Flaw>) -> Option<T> {
        result.map_err(|flaw| self.0.push((place.to_owned(), flaw))).ok()
    }
}

impl ChannelSettings {
    /// For settings that are kept in the database, where no credential's value may be.
    pub fn check(&self, name: &str, apps: &[&str]) -> Result<Channel> {
        let mut flaws = Flaws::default();
        let channel = self.read(name, apps, &mut flaws);
        let written =
            self.credentials().into_iter().flatten().any(|text| secret_named(text).is_none());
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
    ) -> Option<Channel> {
        let mut flaws = Flaws::default();
        let channel = self.read(name, apps, &mut flaws);
        for (place, flaw) in flaws.0 {
            document.error(&(pointer("/channels", name) + &place), flaw);
        }
        channel
    }

    /// In the order of [`CREDENTIALS`].
    fn credentials(&self) -> [Option<&str>; 4] {
        [&self.bot_token, &self.signing_secret, &self.app_token, &self.webhook_secret]
            .map(Option::as_deref)
    }

    fn read(&self, name: &str, apps: &[&str], flaws: &mut Flaws) -> Option<Channel> {
        flaws.check("", check_name("channel", name));
        let kind = flaws.check("/kind", self.kind(name))?;
        let app = self.app.as_deref().unwrap_or("dispatch").trim();
        let app = app
            .parse()
            .ok()
            .filter(|_| apps.contains(&app))
            .ok_or_else(|| unknown("app", app, apps.iter().copied()));
        let app = flaws.check("/app", app);
        let api_url = flaws.check("/apiUrl", api_url(kind, self.api_url.as_deref()));
        self.check_keys(kind, flaws);

        let mut keys = CREDENTIALS.iter().map(|key| format!("/{key}"));
        let [bot_token, signing_secret, app_token, webhook_secret] =
            self.credentials().map(|text| {
                let place = keys.next().unwrap_or_default();
                flaws.check(&place, credential(text?))
            });
        let users = self.users.iter().flatten().filter_map(|(id, who)| {
            let place = pointer("/users", id);
            flaws.check(&place, user_id(kind, id)).zip(flaws.check(&place, subject(who)))
        });
        let users = users.collect();
        let teams = self.allow_teams.iter().flatten();
        let allow_teams =
            teams.filter_map(|team| flaws.check("/allowTeams", team_id(team))).collect();
        Some(Channel {
            name: name.to_owned(),
            kind,
            users,
            app: app?,
            api_url: api_url?,
            bot_token: bot_token?,
            hook_secret: signing_secret.or(webhook_secret),
            app_token,
            allow_teams,
            allow_guests: self.allow_guests.unwrap_or_default(),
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
                "Give it the `kind` slack or telegram.",
            ),
        })
    }

    /// That it has the keys which its kind needs, and none of the other's.
    fn check_keys(&self, kind: ChannelKind, flaws: &mut Flaws) {
        let only_for = [
            (ChannelKind::Slack, "signingSecret", self.signing_secret.is_some()),
            (ChannelKind::Slack, "appToken", self.app_token.is_some()),
            (ChannelKind::Slack, "allowTeams", self.allow_teams.is_some()),
            (ChannelKind::Telegram, "webhookSecret", self.webhook_secret.is_some()),
        ];
        for (owner, key, _) in
            only_for.into_iter().filter(|(owner, _, given)| *given && *owner != kind)
        {
            flaws.0.push((
                format!("/{key}"),
                flaw(format!("`{key}` is only for {}", owner.as_str()), "Remove it."),
            ));
        }
        if kind == ChannelKind::Slack && self.signing_secret.is_none() && self.app_token.is_none() {
            let remedy = "Give `appToken` for Socket Mode, or `signingSecret` for webhooks.";
            flaws.0.push((
                "/appToken".to_owned(),
                flaw("the bot has no way to hear from Slack", remedy),
            ));
        }
        if self.bot_token.is_none() {
            flaws.0.push((
                "/botToken".to_owned(),
                flaw("`botToken` is missing", "Give the bot's token."),
            ));
        }
    }
}

/// The NAME of a text that is `${keys.NAME}`.
pub fn secret_named(text: &str) -> Option<SecretName> {
    Template::parse(text.trim()).ok()?.lone_secret()
}

fn credential(text: &str) -> Result<Credential, Flaw> {
    let given = || SecretValue::from_bytes(text.as_bytes()).map(Credential::Given);
    secret_named(text)
        .map_or_else(given, |name| Ok(Credential::Vaulted(name)))
        .map_err(|error| flaw(error.message, "Give the credential, or remove the key."))
}

fn api_url(kind: ChannelKind, text: Option<&str>) -> Result<Url, Flaw> {
    let usual = kind.usual_api();
    let url = Url::parse(text.unwrap_or(usual).trim().trim_end_matches('/')).ok();
    let remedy = format!("Write it like {usual}, or remove the key.");
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
        .ok_or_else(|| flaw("`apiUrl` is not an HTTP address", remedy))
}

/// A name in an id's place would match nobody.
fn user_id(kind: ChannelKind, text: &str) -> Result<String, Flaw> {
    let (id, example) = match kind {
        ChannelKind::Slack => (slack_id(text, "UWB"), "U0123ABC"),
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

fn subject(text: &str) -> Result<String, Flaw> {
    let subject = text.trim().to_lowercase();
    match subject.strip_prefix(SERVICE_PREFIX) {
        Some(name) => check_name("service account", name).map(|()| subject.clone()),
        None if Principal::is_email(&subject) => Ok(subject),
        None => Err(flaw(
            format!("`{text}` is not an email address"),
            "Map each of the platform's user ids to an email, or to service:NAME.",
        )),
    }
}
