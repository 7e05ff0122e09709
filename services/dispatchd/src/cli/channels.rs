//! The grammar of `channels`.

use clap::{Args, Subcommand, ValueEnum, builder::NonEmptyStringValueParser};

use super::{
    admin::{Noun, Unfiltered},
    values::Limit,
};

#[derive(Subcommand)]
pub(crate) enum Channels {
    /// List them, with their health
    List(Unfiltered),
    /// Add a bot while the server runs
    Add(Settings),
    /// Change one that was added. An empty value unsets
    Change(Settings),
    /// Remove one that was added
    Remove { name: String },
    /// Ask the platform whether a bot is set up as it needs to be
    Test {
        /// [default: all]
        name: Option<String>,
        /// First replace or remove a Telegram webhook that is in the bot's way
        #[arg(long, requires = "name")]
        take_over: bool,
    },
    /// Print a Slack app's manifest, to paste at api.slack.com/apps
    Manifest(Manifest),
    /// List the accounts that are known to be members'
    Identities {
        /// Only this channel's
        #[arg(long)]
        channel: Option<String>,
        /// Only this member's
        #[arg(long, value_name = "EMAIL")]
        user: Option<String>,
    },
    /// Untie an account from its member
    Unlink {
        channel: String,
        /// The platform's id for the account
        id: String,
    },
    /// Save the places that agents may write to
    Destinations(Noun<Unfiltered, Destinations>),
    /// See what is on its way, and retry what is parked
    Outbox(Noun<DeliveryFilter, Outbox>),
}

#[derive(Args)]
pub(crate) struct Settings {
    pub(crate) name: String,
    /// slack or telegram [default: its name]
    #[arg(long)]
    pub(crate) kind: Option<String>,
    /// The app that gets its messages [default: dispatch]
    #[arg(long)]
    pub(crate) app: Option<String>,
    /// The secret that holds the bot's token
    #[arg(long, value_name = "SECRET")]
    pub(crate) bot_token: Option<String>,
    /// For Slack's Socket Mode, the secret that holds the app-level token
    #[arg(long, value_name = "SECRET")]
    pub(crate) app_token: Option<String>,
    /// For Slack's webhooks, the secret that holds the signing secret
    #[arg(long, value_name = "SECRET")]
    pub(crate) signing_secret: Option<String>,
    /// For Telegram's webhook, the secret that proves it [default: it polls]
    #[arg(long, value_name = "SECRET")]
    pub(crate) webhook_secret: Option<String>,
    /// The platform's API, if it is not the usual one
    #[arg(long, value_name = "URL")]
    pub(crate) api_url: Option<String>,
    /// All the accounts that are given their members here, with commas between them
    #[arg(long, value_name = "ID=EMAIL", value_delimiter = ',')]
    pub(crate) users: Option<Vec<String>>,
    /// All the other Slack workspaces whose people may use it, with commas between them
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub(crate) allow_teams: Option<Vec<String>>,
    /// Whether people who are not members may use it, each as a guest
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub(crate) allow_guests: Option<bool>,
}

#[derive(Args)]
pub(crate) struct Manifest {
    /// The channel's name, for its webhook's path
    #[arg(default_value = "slack")]
    pub(crate) channel: String,
    /// What the bot is called in Slack
    #[arg(long, default_value = "Dispatch")]
    pub(crate) name: String,
    /// The server's address, for webhooks [default: DISPATCHD_PUBLIC_URL, or else Socket Mode]
    #[arg(long, value_name = "URL")]
    pub(crate) public_url: Option<String>,
    /// Use Socket Mode, though the server has a public address
    #[arg(long, conflicts_with = "public_url")]
    pub(crate) socket_mode: bool,
}

#[derive(Subcommand)]
pub(crate) enum Destinations {
    /// List them
    List(Unfiltered),
    /// Save one, or replace it
    Set {
        name: String,
        /// CHANNEL:CHAT or CHANNEL:CHAT:THREAD, such as slack:C0123ABC
        address: String,
        /// What belongs there. The model chooses by it
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// An app that may write to it. Give it once for each [default: all]
        #[arg(long = "app", value_name = "APP")]
        apps: Vec<String>,
    },
    /// Remove one
    Remove { name: String },
}

#[derive(Subcommand)]
pub(crate) enum Outbox {
    /// List deliveries, the newest first
    List(DeliveryFilter),
    /// Try parked ones again
    Retry(Parked),
    /// Give parked ones up
    Discard(Parked),
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct DeliveryFilter {
    /// Only this channel's
    #[arg(long)]
    pub(crate) channel: Option<String>,
    /// Only those in this state
    #[arg(long, ignore_case = true)]
    pub(crate) state: Option<DeliveryState>,
    #[command(flatten)]
    pub(crate) limit: Limit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum DeliveryState {
    Pending,
    Sent,
    Parked,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Parked {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub(crate) id: Option<String>,
    /// All of this channel's
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub(crate) channel: Option<String>,
    /// All of every channel's
    #[arg(long)]
    pub(crate) all: bool,
}
