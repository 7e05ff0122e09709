//! Places in Slack, Telegram and mail, and what waits to go out or has come in.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AppName, Code, Error, File, Outcome, ParcelId, PauseId, Result, abridge};

/// A chat, or a thread in one, as one bot knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub channel: String,
    pub chat: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// Whether more than one person may read it.
    pub shared: bool,
    /// The message that is being answered, if one is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answering: Option<Answering>,
}

/// A message and its sender, by the platform's own ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answering {
    pub message: String,
    pub user: String,
    /// The sender's own workspace, on a platform that has those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub team: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mail: Option<Box<MailThread>>,
}

/// What makes a reply part of a mail's thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MailThread {
    pub subject: String,
    /// Message ids with no brackets, the thread's first one first and the mail's own last.
    pub references: Vec<String>,
}

/// A place that an operator has saved for agents to write to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    pub name: String,
    pub address: Address,
    pub description: String,
    /// The apps that may write to it. With none, all may.
    pub apps: BTreeSet<AppName>,
}

/// What a parcel holds. These shapes are a file format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Letter {
    /// What a platform has sent, in the channel's own form.
    Incoming(Value),
    /// Markdown, from an agent or a job to a destination.
    Text(String),
    /// Text that is shown as it is.
    Plain(String),
    /// What a task has to say before its sub-agents report.
    Interim(String),
    Answer(Outcome),
    File(File),
    /// What a pause waits for, with its buttons.
    Card(PauseId),
    /// The pause that this card shows has ended.
    Closed {
        pause: PauseId,
        card: ParcelId,
    },
    /// Becomes a card for each of an approval's approvers.
    Summons(PauseId),
    /// The status of the parcel's task, as it is when this is opened, for one of its webhooks.
    Push {
        org: String,
        webhook: String,
        is_last: bool,
    },
    /// Cancels a task that a remote agent has for us. Only `agents` reads it.
    Recall(Value),
}

impl Address {
    /// A chat can be an email address, and with its channel and thread it must still make a context's id.
    pub const MAX_ID_BYTES: usize = 128;

    /// The same for each thread of a chat.
    pub fn chat_key(&self) -> String {
        format!("{}:{}", self.channel, self.chat)
    }

    pub fn thread_key(&self) -> &str {
        self.thread.as_deref().unwrap_or_default()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.channel, self.chat)?;
        self.thread.iter().try_for_each(|thread| write!(f, ":{thread}"))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_id = |part: &&str| {
            (1..=Self::MAX_ID_BYTES).contains(&part.len())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@+".contains(c))
        };
        let parts = Vec::from_iter(text.split(':').map(str::trim));
        match parts[..] {
            [channel, chat, ref thread @ ..] if thread.len() < 2 && parts.iter().all(is_id) => {
                Ok(Self {
                    channel: channel.to_lowercase(),
                    chat: chat.to_owned(),
                    thread: thread.first().map(|thread| (*thread).to_owned()),
                    shared: true,
                    answering: None,
                })
            }
            _ => Err(Code::InvalidInput.because(format!(
                "{:?} is not CHANNEL:CHAT or CHANNEL:CHAT:THREAD. A chat is given by its id, as in slack:C0123ABC \
                 or telegram:-100123.",
                abridge(text, 80)
            ))),
        }
    }
}

impl Destination {
    pub fn is_open_to(&self, app: &AppName) -> bool {
        self.apps.is_empty() || self.apps.contains(app)
    }
}

impl Letter {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Incoming(_) => "incoming",
            Self::Text(_) | Self::Plain(_) => "text",
            Self::Interim(_) => "interim",
            Self::Answer(_) => "answer",
            Self::File(_) => "file",
            Self::Card(_) => "card",
            Self::Closed { .. } => "card-update",
            Self::Summons(_) => "summons",
            Self::Push { .. } => "push",
            Self::Recall(_) => "remote-cancel",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_address_is_refused_or_reads_back_the_same(text in "[aC1#é. -]{0,3}(:[aC1#é. -]{0,3}){0,3}") {
            if let Ok(address) = text.parse::<Address>() {
                prop_assert_eq!(address.to_string().to_lowercase(), text.replace(' ', "").to_lowercase());
                prop_assert_eq!(address.to_string().parse::<Address>(), Ok(address));
            }
        }
    }
}
