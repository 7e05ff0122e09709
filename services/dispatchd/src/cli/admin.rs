//! The grammar of the commands that use the admin API.

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use dispatchd_domain::{Code, Result, Role};

use super::{
    channels::Channels,
    resources::{JobFilter, Jobs, Prompt, ResourceFilter, Resources},
    values::{Limit, Period, amount, span},
};

#[derive(Subcommand)]
pub(crate) enum Admin {
    /// Store secrets for ${keys.NAME}, and grant them to apps
    #[command(after_help = "\
Examples:
  dispatchd secrets set PAYMENTS --origin https://pay.example.com < key.txt
  dispatchd secrets grant PAYMENTS billing

No command prints a secret's value.")]
    Secrets(Noun<Unfiltered, Secrets>),
    /// Make and revoke bearer tokens
    #[command(after_help = "\
Examples:
  dispatchd tokens create --user ana@example.com --expires 90d
  dispatchd tokens create --user service:digest --scope publish")]
    Tokens(Noun<TokenFilter, Tokens>),
    /// Add, change and disable people and service accounts
    #[command(after_help = "\
Examples:
  dispatchd users add ana@example.com --role admin
  dispatchd users add service:digest
  dispatchd users disable ben@example.com")]
    Users(Noun<Unfiltered, Users>),
    /// Put members in the groups that `allow` lists name
    #[command(after_help = "Example:\n  dispatchd groups add finance ben@example.com")]
    Groups(Noun<Unfiltered, Groups>),
    /// List and make organizations
    #[command(after_help = "\
Examples:
  dispatchd orgs create acme
  dispatchd --org acme users add ana@acme.example --role owner")]
    Orgs(Noun<Unfiltered, Orgs>),
    /// List, draw, watch, cancel and extend tasks
    #[command(after_help = "\
Examples:
  dispatchd tasks --state failed --since 1d
  dispatchd tasks show ID")]
    Tasks(Noun<TaskFilter, Tasks>),
    /// See the calls that wait for a person, and decide them
    #[command(after_help = "\
Examples:
  dispatchd approvals
  dispatchd approvals approve ID --as ben@example.com
  dispatchd approvals deny ID --note \"The order has not come back yet\"")]
    Approvals(Noun<ApprovalFilter, Approvals>),
    /// Set up Slack and Telegram bots, and see what waits to be sent
    #[command(after_help = "\
Examples:
  dispatchd channels manifest
  dispatchd channels add telegram --bot-token TELEGRAM_BOT_TOKEN
  dispatchd channels test
  dispatchd channels outbox --state parked")]
    Channels(Noun<Unfiltered, Channels>),
    /// Send an event to an app or to jobs, and see which have come twice
    #[command(after_help = "\
Examples:
  dispatchd events publish billing \"A payment failed\" --source stripe --id evt_1 --data '{\"order\": 1042}'
  dispatchd events --duplicated")]
    Events(Noun<EventFilter, Events>),
    /// Keep instructions, skills, memory, sub-agents and jobs, for one person or for all
    #[command(after_help = "\
Examples:
  dispatchd resources write skills/triage/SKILL.md --as ana@example.com < SKILL.md
  dispatchd resources write instructions/tone.md --scope shared < tone.md
  dispatchd resources effective instructions/tone.md --app billing --as ana@example.com")]
    Resources(Noun<ResourceFilter, Resources>),
    /// Show what a turn's prompt is made of, with the size of each part
    #[command(after_help = "\
Examples:
  dispatchd prompt billing --as ana@example.com
  dispatchd prompt --task ID --full")]
    Prompt(Prompt),
    /// List and run jobs, and see their history
    #[command(after_help = "\
Examples:
  dispatchd jobs
  dispatchd jobs run billing/daily-digest
  dispatchd jobs history dispatch/standup --user ana@example.com")]
    Jobs(Noun<JobFilter, Jobs>),
    /// Read who did what, through which agents
    #[command(after_help = "\
Examples:
  dispatchd audit --operation secret.use --since 2h
  dispatchd audit export --since 2026-03-01 --until 2026-04-01 > march.jsonl")]
    Audit(Audit),
    /// Add up tokens and dollars
    #[command(after_help = "Example:\n  dispatchd usage --by user --since 30d")]
    Usage(Usage),
    /// Show the running servers, the workspace's revision and the last reload's error
    Status,
    /// Let work start again, after a restore or `serve --paused`
    Resume,
}

/// A noun alone lists, and takes the filters of its `list`.
#[derive(Args)]
pub(crate) struct Noun<F: Args, V: Subcommand> {
    #[command(flatten)]
    filter: F,
    #[command(subcommand)]
    verb: Option<V>,
}

impl<F: Args + Default + PartialEq, V: Subcommand> Noun<F, V> {
    pub(crate) fn verb(self, list: fn(F) -> V) -> Result<V> {
        match self.verb {
            None => Ok(list(self.filter)),
            Some(verb) if self.filter == F::default() => Ok(verb),
            Some(_) => Err(Code::InvalidInput.because("Put the options after the subcommand.")),
        }
    }
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct Unfiltered {}

#[derive(Subcommand)]
pub(crate) enum Secrets {
    /// List them, with their origins and grants
    List(Unfiltered),
    /// Store a value from stdin, or replace one and keep its grants
    Set {
        #[command(flatten)]
        secret: Secret,
        /// An origin that it may be sent to. Give it once for each [default: as before, or any that the files name]
        #[arg(long = "origin", value_name = "URL")]
        origins: Vec<String>,
        /// Caught here, since clap's own refusal would print it.
        #[arg(hide = true)]
        value: Vec<String>,
    },
    /// Let an app's actions use one
    Grant(Grant),
    /// Take a grant back, from the next call on
    Revoke(Grant),
    /// Delete one, with its grants
    Delete(Secret),
    /// List those that agents have asked for
    Requests,
    /// Close an agent's request, and grant nothing
    Deny { name: String, app: String },
    /// Move the vault to a new key while it is in use
    RotateKey,
}

#[derive(Args)]
pub(crate) struct Secret {
    /// The NAME in ${keys.NAME}
    pub(crate) name: String,
    /// The person to whom it belongs [default: the workspace]
    #[arg(long, value_name = "EMAIL")]
    pub(crate) user: Option<String>,
}

#[derive(Args)]
pub(crate) struct Grant {
    #[command(flatten)]
    pub(crate) secret: Secret,
    pub(crate) app: String,
}

#[derive(Subcommand)]
pub(crate) enum Tokens {
    /// List them, the newest first
    List(TokenFilter),
    /// Make one, and print it this once
    Create {
        /// An email or service:NAME
        #[arg(long, value_name = "WHO")]
        user: String,
        /// What it may do besides using apps. With an mcp: scope it works for MCP alone
        #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',', ignore_case = true)]
        #[arg(value_parser = Vec::from_iter(dispatchd_domain::Scope::all().map(dispatchd_domain::Scope::as_str)))]
        scopes: Vec<String>,
        /// How long it lasts, such as 90d [default: until it is revoked]
        #[arg(long, value_name = "SPAN", value_parser = span)]
        expires: Option<Duration>,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
    },
    /// End one at once
    Revoke {
        /// Its id, or the token itself
        id: String,
    },
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct TokenFilter {
    /// Only those of this email or service:NAME
    #[arg(long, value_name = "WHO")]
    pub(crate) user: Option<String>,
}

#[derive(Subcommand)]
pub(crate) enum Users {
    /// List people and service accounts
    List(Unfiltered),
    /// Add a person, whatever auth.domains says, or a service account
    Add {
        /// An email or service:NAME
        who: String,
        /// member, admin or owner
        #[arg(long, default_value = "member")]
        role: Role,
    },
    /// Make a one-time link at which a person chooses their password for the console, and add them if they are new
    Invite {
        email: String,
        /// member, admin or owner
        #[arg(long)]
        role: Option<Role>,
    },
    /// Change someone's role
    Role {
        who: String,
        /// member, admin or owner
        role: Role,
    },
    /// Make a one-time code, which ties the chat account that sends it to this person
    Link { email: String },
    /// Refuse all their credentials, and cancel their tasks that have not ended
    Disable { who: String },
    /// Let them in again
    Enable { who: String },
    /// Print all that is stored about them, as lines of JSON
    Export { who: String },
    /// Delete them with their conversations, resources, jobs and secrets. The audit log stays
    Erase {
        who: String,
        /// Do it. It cannot be undone
        #[arg(long)]
        yes: bool,
    },
    /// Remove a service account, with its tokens
    Delete {
        #[arg(value_name = "service:NAME")]
        who: String,
    },
}

#[derive(Subcommand)]
pub(crate) enum Groups {
    /// List them, with their members
    List(Unfiltered),
    /// Put an email or service:NAME in one
    Add { group: String, who: String },
    /// Take someone out of one
    Remove { group: String, who: String },
}

#[derive(Subcommand)]
pub(crate) enum Orgs {
    /// List them
    List(Unfiltered),
    /// Make one, with no members
    Create { name: String },
}

#[derive(Subcommand)]
pub(crate) enum Tasks {
    /// List them, the newest first
    List(TaskFilter),
    /// Draw a task's whole tree, with each call, its time and its cost
    Show { id: String },
    /// Follow one to its end
    Watch { id: String },
    /// Cancel one, and all that it has delegated
    Cancel { id: String },
    /// Raise the budget that one waits on, by as much again unless an amount is given
    Extend {
        id: String,
        /// The US dollars to add
        #[arg(long, value_name = "AMOUNT", value_parser = amount::<f64>)]
        usd: Option<f64>,
        /// The tokens to add
        #[arg(long, value_name = "N", value_parser = amount::<i64>)]
        tokens: Option<i64>,
    },
}

#[derive(Subcommand)]
pub(crate) enum Approvals {
    /// List those that are pending, the newest first
    List(ApprovalFilter),
    /// Show one, with its whole input
    Show { id: String },
    /// Let the call run
    Approve(Decide),
    /// Refuse the call
    Deny(Decide),
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct ApprovalFilter {
    /// Also those that are decided, expired or canceled
    #[arg(long)]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) limit: Limit,
}

#[derive(Args)]
pub(crate) struct Decide {
    pub(crate) id: String,
    /// Why. The agent is told the note of a denial
    #[arg(long, value_name = "TEXT")]
    pub(crate) note: Option<String>,
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct TaskFilter {
    /// Only those that this email or service:NAME asked for
    #[arg(long, value_name = "WHO")]
    pub(crate) user: Option<String>,
    /// Only this app's, delegated ones included
    #[arg(long)]
    pub(crate) app: Option<String>,
    /// Only those in this state
    #[arg(long, ignore_case = true)]
    pub(crate) state: Option<State>,
    #[command(flatten)]
    pub(crate) period: Period,
    #[command(flatten)]
    pub(crate) limit: Limit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum State {
    Working,
    #[value(alias = "input_required")]
    InputRequired,
    AuthRequired,
    Completed,
    Failed,
    #[value(alias = "cancelled")]
    Canceled,
}

#[derive(Subcommand)]
pub(crate) enum Events {
    /// List those that are remembered, the newest first
    List(EventFilter),
    /// Show one, with its count of duplicates
    Show { source: String, id: String },
    /// Make a task of one, unless its source and id have been seen
    Publish(Publish),
    /// Fire the jobs that wait for one, unless its source and id have been seen
    Emit(Emit),
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct EventFilter {
    /// Only those from this source
    #[arg(long)]
    pub(crate) source: Option<String>,
    /// Only those that have had a duplicate
    #[arg(long)]
    pub(crate) duplicated: bool,
    #[command(flatten)]
    pub(crate) limit: Limit,
}

#[derive(Args)]
pub(crate) struct Publish {
    /// The app that gets it
    pub(crate) app: String,
    /// What the agent is told, or - to read that from stdin. It needs this or --data
    pub(crate) text: Option<String>,
    /// Any name for where it came from
    #[arg(long)]
    pub(crate) source: String,
    /// Its id at that source
    #[arg(long)]
    pub(crate) id: String,
    /// Its data, or - to read that from stdin
    #[arg(long, value_name = "JSON")]
    pub(crate) data: Option<String>,
    /// Any name for a conversation. Events that share one reach the model in order
    #[arg(long, value_name = "ID")]
    pub(crate) context_id: Option<String>,
}

#[derive(Args)]
pub(crate) struct Emit {
    /// What jobs wait for, such as order.paid
    pub(crate) name: String,
    /// Any name for where it came from
    #[arg(long)]
    pub(crate) source: String,
    /// Its id at that source
    #[arg(long)]
    pub(crate) id: String,
    /// Its data, or - to read that from stdin
    #[arg(long, value_name = "JSON")]
    pub(crate) data: Option<String>,
}

#[derive(Args)]
#[command(mut_args(|filter| filter.global(true)))]
pub(crate) struct Audit {
    #[command(subcommand)]
    pub(crate) verb: Option<AuditVerb>,
    /// Only what this email or service:NAME asked for
    #[arg(long, value_name = "WHO")]
    pub(crate) user: Option<String>,
    /// Only this operation, such as action.call or secret.use
    #[arg(long)]
    pub(crate) operation: Option<String>,
    /// Only what was done to this, such as billing/refund or a secret's name
    #[arg(long)]
    pub(crate) target: Option<String>,
    /// Only what happened in this task's tree
    #[arg(long, value_name = "ID")]
    pub(crate) task: Option<String>,
    /// Only what failed or was refused
    #[arg(long)]
    pub(crate) failed: bool,
    #[command(flatten)]
    pub(crate) period: Period,
    #[command(flatten)]
    pub(crate) limit: Limit,
}

#[derive(Subcommand)]
pub(crate) enum AuditVerb {
    /// List records, the newest first
    List,
    /// Print every record that matches as a line of JSON, the oldest first
    Export,
}

#[derive(Args)]
pub(crate) struct Usage {
    /// What to add up by
    #[arg(long, value_enum, default_value_t = Grouping::App, ignore_case = true)]
    pub(crate) by: Grouping,
    /// Only what this email or service:NAME asked for
    #[arg(long, value_name = "WHO")]
    pub(crate) user: Option<String>,
    /// Only this app's model calls
    #[arg(long)]
    pub(crate) app: Option<String>,
    #[command(flatten)]
    pub(crate) period: Period,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Grouping {
    App,
    User,
    Day,
}
