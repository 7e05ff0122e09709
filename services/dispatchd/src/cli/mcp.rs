//! The grammar of `connect` and `mcp`.

use clap::{Args, ValueEnum, builder::PossibleValuesParser};
use dispatchd_domain::McpHost;
use serde::{Deserialize, Serialize};

#[derive(Args)]
pub(crate) struct Connect {
    /// The address of the server, or of one app
    pub(crate) url: String,
    /// The clients to set up [default: those of the last time, or else those that are installed]
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true, value_parser = PossibleValuesParser::new(McpHost::ALL.map(McpHost::id)))]
    pub(crate) client: Vec<String>,
    /// Set up every client
    #[arg(long, conflicts_with = "client")]
    pub(crate) all: bool,
    /// Whose files to write [default: as the last time, or else user]
    #[arg(long, value_enum)]
    pub(crate) scope: Option<Reach>,
    /// What the clients are to call the server [default: the app's name, or dispatchd]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Give each client a token, for a machine on which it cannot open a browser
    #[arg(long)]
    pub(crate) with_token: bool,
    /// Give each client a token that only reads
    #[arg(long)]
    pub(crate) read_only: bool,
}

impl Connect {
    pub(crate) fn wants_token(&self) -> bool {
        self.with_token || self.read_only
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reach {
    /// Yours, for every project
    #[default]
    User,
    /// Those of this folder, which others may share
    Project,
}

#[derive(Args)]
pub(crate) struct Mcp {
    /// The one app to serve [default: all]
    pub(crate) app: Option<String>,
    /// List every app's actions, and not only the tools that find them
    #[arg(long, conflicts_with = "app")]
    pub(crate) full: bool,
}
