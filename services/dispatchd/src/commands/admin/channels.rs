//! `channels`, and `users link`.

use dispatchd_channels::{slack_manifest, webhook_url};
use dispatchd_control::{Connection, to_json, v1};
use dispatchd_domain::{Code, Result};
use dispatchd_workspace::is_plain_name;
use serde_json::json;

use super::{
    Api, EVERY, every, got, outbox,
    table::{Row, time},
};
use crate::{
    cli::channels::{self, Channels, Destinations, Manifest, Outbox},
    output,
    settings::{Settings, base_url},
};

/// What Slack takes for an app's name.
const NAME_CHARACTERS: usize = 35;

/// Gives whether it succeeded.
pub(super) async fn run(settings: &Settings, verb: Channels) -> Result<bool> {
    match verb {
        Channels::Manifest(order) => manifest(settings, order).map(|()| true),
        verb => Api::with(settings, async |api| call(api, verb).await).await,
    }
}

async fn call(api: &Api<'_>, verb: Channels) -> Result<bool> {
    let mut client = api.grpc.channels();
    match verb {
        Channels::Test { name, take_over } => return test(api, name, take_over).await,
        Channels::Manifest(order) => manifest(api.settings, order)?,
        Channels::List(_) => {
            api.list(EVERY, async |size, token| page(&api.grpc, size, token).await).await?
        }
        Channels::Add(given) => {
            let (name, settings, _) = settings_of(given)?;
            let added =
                got(client.create_channel(v1::CreateChannelRequest { name, settings }).await)?;
            api.tell(
                &added,
                format_args!(
                    "The channel {0} is added. `dispatchd channels test {0}` tries it.",
                    added.name
                ),
            )?
        }
        Channels::Change(given) => {
            let (name, settings, paths) = settings_of(given)?;
            if paths.is_empty() {
                return Err(Code::InvalidInput.because("Nothing is to be changed. `dispatchd channels change --help` lists what can be."));
            }
            let update_mask = Some(prost_types::FieldMask { paths });
            let changed = got(client
                .update_channel(v1::UpdateChannelRequest { name, settings, update_mask })
                .await)?;
            api.tell(&changed, format_args!("The channel {} is changed.", changed.name))?
        }
        Channels::Remove { name } => {
            got(client.delete_channel(v1::DeleteChannelRequest { name: name.clone() }).await)?;
            api.done(format_args!("The channel {name} is removed."))?
        }
        Channels::Identities { channel, user } => {
            api.list(EVERY, async |page_size, page_token| {
                let (channel, email) =
                    (channel.clone().unwrap_or_default(), user.clone().unwrap_or_default());
                let list = v1::ListIdentitiesRequest { page_size, page_token, channel, email };
                got(api.grpc.channels().list_identities(list).await)
                    .map(|page| (page.identities, page.next_page_token))
            })
            .await?
        }
        Channels::Unlink { channel, id } => {
            got(client
                .delete_identity(v1::DeleteIdentityRequest { channel, user_id: id.clone() })
                .await)?;
            api.done(format_args!("The account {id} is unlinked."))?
        }
        Channels::Destinations(noun) => {
            outbox::destinations(api, noun.verb(Destinations::List)?).await?
        }
        Channels::Outbox(noun) => outbox::deliveries(api, noun.verb(Outbox::List)?).await?,
    }
    Ok(true)
}

pub(super) async fn link(api: &Api<'_>, email: String) -> Result<()> {
    let issued =
        got(api.grpc.channels().create_link_code(v1::CreateLinkCodeRequest { email }).await)?;
    output::progress(format_args!(
        "Give this code to {} alone. They send it to the bot by {}: /link {}",
        issued.email,
        time(issued.expire_time),
        issued.code
    ));
    api.tell(&issued, &issued.code)
}

/// What each channel's platform says of it, or only the one that is named.
pub(crate) async fn findings(
    grpc: &Connection,
    name: Option<String>,
    take_over: bool,
) -> Result<Vec<(String, v1::Finding)>> {
    let names = match name {
        Some(name) => vec![name],
        None => every(async |size, token| page(grpc, size, token).await)
            .await?
            .into_iter()
            .map(|channel| channel.name)
            .collect(),
    };
    let tests = names.into_iter().map(async |name| {
        let tested = got(grpc
            .channels()
            .test_channel(v1::TestChannelRequest { name: name.clone(), take_over })
            .await)?;
        Ok(Vec::from_iter(tested.findings.into_iter().map(|finding| (name.clone(), finding))))
    });
    futures::future::try_join_all(tests).await.map(|found| found.concat())
}

async fn test(api: &Api<'_>, name: Option<String>, take_over: bool) -> Result<bool> {
    let found = findings(&api.grpc, name, take_over).await?;
    let is_well = found.iter().all(|(_, finding)| finding.grade() != v1::finding::Grade::Failed);
    if api.settings.json {
        let named = |(channel, finding): &(String, v1::Finding)| {
            to_json(finding).map(|mut finding| {
                finding["channel"] = channel.as_str().into();
                finding
            })
        };
        output::json(
            &json!({ "ok": is_well, "findings": found.iter().map(named).collect::<Result<Vec<_>>>()? }),
        )?;
    } else if found.is_empty() {
        output::progress("There are no channels.");
    } else {
        for (channel, finding) in &found {
            output::result(format_args!(
                "{:4}  {channel} {}: {}",
                mark(finding.grade()),
                finding.check,
                finding.detail
            ))?;
        }
    }
    Ok(is_well)
}

pub(crate) fn mark(grade: v1::finding::Grade) -> &'static str {
    match grade {
        v1::finding::Grade::Ok => "ok",
        v1::finding::Grade::Warning | v1::finding::Grade::Unspecified => "warn",
        v1::finding::Grade::Failed => "FAIL",
    }
}

/// It needs no server, since the app must exist before there is a token to run one with.
fn manifest(settings: &Settings, order: Manifest) -> Result<()> {
    if !is_plain_name(&order.channel)
        || !(1..=NAME_CHARACTERS).contains(&order.name.trim().chars().count())
    {
        return Err(Code::InvalidInput.because(format!(
            "A channel's name is up to 40 of a-z, 0-9, - and _, and a bot's is 1 to {NAME_CHARACTERS} characters."
        )));
    }
    let public_url = match &order.public_url {
        Some(url) => Some(base_url("--public-url", url)?),
        None => settings.public_url()?.filter(|_| !order.socket_mode),
    };
    let url = public_url.map(|url| webhook_url(&url, &order.channel));
    output::progress(match &url {
        Some(url) => format!(
            "This manifest has Slack send webhooks to {url}. The channel needs botToken and signingSecret."
        ),
        None => {
            "This manifest is for Socket Mode. The channel needs botToken and appToken.".to_owned()
        }
    });
    output::json(&slack_manifest(order.name.trim(), url.as_deref()))
}

async fn page(
    grpc: &Connection,
    page_size: i32,
    page_token: String,
) -> Result<(Vec<v1::Channel>, String)> {
    let list = v1::ListChannelsRequest { page_size, page_token };
    got(grpc.channels().list_channels(list).await).map(|page| (page.channels, page.next_page_token))
}

/// The channel's name, its settings, and the names of those that were given.
fn settings_of(
    given: channels::Settings,
) -> Result<(String, Option<v1::ChannelSettings>, Vec<String>)> {
    let mut paths = Vec::new();
    let listed = |list: Vec<String>| list.into_iter().filter(|item| !item.trim().is_empty());
    let pair = |text: String| {
        let pair = text.split_once('=').map(|(id, who)| (id.to_owned(), who.to_owned()));
        pair.ok_or_else(|| {
            Code::InvalidInput.because("--users takes pairs such as 12345=ana@example.com.")
        })
    };
    let settings = v1::ChannelSettings {
        kind: noted(&mut paths, "kind", given.kind),
        app: noted(&mut paths, "app", given.app),
        bot_token: noted(&mut paths, "bot_token", given.bot_token),
        signing_secret: noted(&mut paths, "signing_secret", given.signing_secret),
        app_token: noted(&mut paths, "app_token", given.app_token),
        webhook_secret: noted(&mut paths, "webhook_secret", given.webhook_secret),
        api_url: noted(&mut paths, "api_url", given.api_url),
        users: listed(noted(&mut paths, "users", given.users)).map(pair).collect::<Result<_>>()?,
        allow_teams: listed(noted(&mut paths, "allow_teams", given.allow_teams)).collect(),
        allow_guests: noted(&mut paths, "allow_guests", given.allow_guests),
    };
    Ok((given.name, Some(settings), paths))
}

fn noted<T: Default>(paths: &mut Vec<String>, path: &str, given: Option<T>) -> T {
    paths.extend(given.is_some().then(|| path.to_owned()));
    given.unwrap_or_default()
}

impl Row for v1::Channel {
    const PLURAL: &str = "channels";
    const HEAD: &[&str] =
        &["CHANNEL", "KIND", "APP", "TRANSPORT", "FROM", "PENDING", "PARKED", "HEALTH"];

    fn cells(&self) -> Vec<String> {
        let v1::ChannelSettings { kind, app, .. } = self.settings.clone().unwrap_or_default();
        let health = match self.health() {
            v1::channel::Health::Listening => format!("listening as {}", self.detail),
            v1::channel::Health::Failing => format!("failing: {}", self.detail),
            v1::channel::Health::Unspecified => "no server is listening yet".to_owned(),
        };
        let from = if self.declared { "file" } else { "added" }.to_owned();
        vec![
            self.name.clone(),
            kind,
            app,
            self.transport.clone(),
            from,
            self.pending_count.to_string(),
            self.parked_count.to_string(),
            health,
        ]
    }
}

impl Row for v1::Identity {
    const PLURAL: &str = "identities";
    const HEAD: &[&str] = &["CHANNEL", "ID", "USER", "BY", "SINCE"];

    fn cells(&self) -> Vec<String> {
        let by = if self.by_code { "code" } else { "email" }.to_owned();
        vec![
            self.channel.clone(),
            self.user_id.clone(),
            self.email.clone(),
            by,
            time(self.update_time),
        ]
    }
}
