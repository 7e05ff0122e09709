//! The grammar of `resources`, `prompt` and `jobs`.

use clap::{Args, Subcommand, ValueEnum};

use super::values::Limit;

#[derive(Subcommand)]
pub(crate) enum Resources {
    /// List those that count for you in an app
    List(ResourceFilter),
    /// Print one
    Read {
        #[command(flatten)]
        resource: Resource,
        #[command(flatten)]
        app: InApp,
        /// An earlier version
        #[arg(long, value_name = "N")]
        version: Option<i64>,
    },
    /// Show each layer's copy of one, and which is used
    Effective {
        path: String,
        #[command(flatten)]
        app: InApp,
    },
    /// Store a new version, from stdin
    Write {
        #[command(flatten)]
        resource: Resource,
        /// Add it as a last line, and keep the rest
        #[arg(long)]
        append: bool,
    },
    /// Delete one. Its versions stay
    Delete(Resource),
    /// List the versions of one
    Versions(Resource),
    /// Make an earlier version the next one
    Restore {
        #[command(flatten)]
        resource: Resource,
        version: i64,
    },
    /// Let someone read one of your own
    Share(Share),
    /// Take that back
    Unshare(Share),
}

#[derive(Args)]
pub(crate) struct Resource {
    /// Such as AGENTS.md, memory/MEMORY.md, skills/NAME/SKILL.md or jobs/NAME.md
    pub(crate) path: String,
    /// Whose [default: personal, or for reading the nearest that has it]
    #[arg(long, ignore_case = true)]
    pub(crate) scope: Option<Scope>,
}

#[derive(Args)]
pub(crate) struct Share {
    /// A file, or skills/NAME
    pub(crate) path: String,
    /// An email, service:NAME or group:NAME
    pub(crate) who: String,
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct InApp {
    /// The app whose files count [default: dispatch]
    #[arg(long)]
    pub(crate) app: Option<String>,
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct ResourceFilter {
    #[command(flatten)]
    pub(crate) app: InApp,
    /// Only this scope's, hidden ones too
    #[arg(long, ignore_case = true)]
    pub(crate) scope: Option<Scope>,
    /// Only those whose paths start with this
    #[arg(long, value_name = "PATH")]
    pub(crate) prefix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Scope {
    Personal,
    Shared,
    Workspace,
    Received,
}

#[derive(Args)]
pub(crate) struct Prompt {
    /// The app whose next turn to show [default: dispatch]
    pub(crate) app: Option<String>,
    /// As in a chat that others can read
    #[arg(long)]
    pub(crate) shared_chat: bool,
    /// Show this task's, with its history
    #[arg(long, value_name = "ID", conflicts_with_all = ["app", "shared_chat"])]
    pub(crate) task: Option<String>,
    /// Print each part's text too
    #[arg(long)]
    pub(crate) full: bool,
}

#[derive(Subcommand)]
pub(crate) enum Jobs {
    /// List them, with their next time and their last run
    List(JobFilter),
    /// Show one, with its prompt and its next times
    Show(Job),
    /// Run one now, and follow it
    Run(Job),
    /// List its runs, the newest first
    History {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        limit: Limit,
    },
}

#[derive(Args, Default, PartialEq)]
pub(crate) struct JobFilter {
    /// Only those that run as this email or service:NAME
    #[arg(long, value_name = "WHO")]
    pub(crate) user: Option<String>,
}

#[derive(Args)]
pub(crate) struct Job {
    #[arg(value_name = "APP/NAME")]
    pub(crate) name: String,
    /// The person whose own job it is
    #[arg(long, value_name = "WHO")]
    pub(crate) user: Option<String>,
}
