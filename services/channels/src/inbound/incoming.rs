//! What any platform's events are read into. It is stored until it is acted on, so these shapes are
//! a file format.

use std::fmt;

use dispatchd_domain::{Address, Letter, ParcelId, PauseId, Trace, check_label};
use serde::{Deserialize, Serialize};

use crate::failure::{Kind, Result};

#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) id: ParcelId,
    /// What must be acted on in order shares one.
    pub(crate) lane: String,
    /// A copy has at least one of them.
    pub(crate) keys: Vec<String>,
    pub(crate) incoming: Incoming,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Incoming {
    /// Where a reply goes, with the message and its sender.
    pub(crate) address: Address,
    pub(crate) is_from_bot: bool,
    /// The workspace whose installation of the app this is for.
    pub(crate) installation: Option<String>,
    /// What [`crate::platform::Platform::whisper`] takes.
    pub(crate) whisper: Option<String>,
    pub(crate) what: What,
    /// The span in which it was received.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) trace: Option<Trace>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum What {
    Message(Said),
    /// A command that the platform has taken for one, and that belongs to no thread.
    Command(String),
    /// A button's value.
    Press(String),
    /// The platform's own stop button.
    Stop,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Said {
    /// Plain text, in which a mention is `@handle`.
    pub(crate) text: String,
    /// The platform says that it mentions this bot.
    pub(crate) is_mention: bool,
    /// It is in a thread that began before it.
    pub(crate) is_follow_up: bool,
    /// The author of the message that it replies to.
    pub(crate) replies_to: Option<String>,
    pub(crate) quoted: Option<Quote>,
    pub(crate) files: Vec<Attachment>,
    pub(crate) album: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mail: Option<Box<MailText>>,
}

/// What a mail has besides its sender's own words.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct MailText {
    pub(crate) subject: String,
    /// The earlier mails that it quotes or forwards.
    pub(crate) quoted: String,
    /// How much of that may be news to a conversation that has had the thread so far.
    pub(crate) new_bytes: usize,
    /// Why it cannot be read.
    pub(crate) fault: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attachment {
    pub(crate) name: String,
    pub(crate) media_type: String,
    pub(crate) size: Option<u64>,
    /// Its address, its id, or for a mail's its bytes in base64.
    pub(crate) source: String,
    /// Whether all but its `source` must still be asked for.
    #[serde(default)]
    pub(crate) is_stub: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Quote {
    pub(crate) author: String,
    pub(crate) text: String,
}

/// What a button of ours stands for.
#[derive(Debug, PartialEq)]
pub(crate) enum Press {
    Approve(PauseId),
    Deny(PauseId),
    Option(PauseId, usize),
    Stop,
}

impl Arrival {
    /// `None` if any of its ids is not one that could be stored.
    pub(crate) fn new(keys: Vec<String>, incoming: Incoming) -> Option<Self> {
        let Address { chat, thread, answering, .. } = &incoming.address;
        let asked = answering.iter().flat_map(|asked| [&asked.message, &asked.user]);
        let is_sound = [chat]
            .into_iter()
            .chain(thread)
            .chain(asked)
            .all(|id| id.len() <= Address::MAX_ID_BYTES && check_label("an id", id).is_ok())
            && keys.iter().all(|key| check_label("an id", key).is_ok());
        // A button must be answered within moments, whatever is being fetched for a message.
        let is_press = matches!(incoming.what, What::Press(_) | What::Stop);
        let lane = format!("{}{}", incoming.address, if is_press { " buttons" } else { "" });
        is_sound.then(|| Self { id: ParcelId::generate(), lane, keys, incoming })
    }

    /// For a platform on which one person's message never decides whether another's is for the bot.
    pub(crate) fn apart_from_others(mut self) -> Self {
        self.lane
            .extend(self.incoming.address.answering.iter().flat_map(|asked| [" of ", &asked.user]));
        self
    }
}

impl Incoming {
    pub(crate) fn of(letter: &Letter) -> Result<Self> {
        let Letter::Incoming(stored) = letter else {
            return Err(Kind::Permanent.because("it did not come from a platform"));
        };
        Self::deserialize(stored)
            .map_err(|error| Kind::Permanent.because(format!("it cannot be read: {error}")))
    }
}

impl Press {
    pub(crate) fn parse(value: &str) -> Option<Self> {
        Some(match value.split(':').collect::<Vec<_>>()[..] {
            ["approve", id] => Self::Approve(id.parse().ok()?),
            ["deny", id] => Self::Deny(id.parse().ok()?),
            ["option", id, option] => Self::Option(id.parse().ok()?, option.parse().ok()?),
            ["stop"] => Self::Stop,
            _ => return None,
        })
    }
}

impl fmt::Display for Press {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approve(id) => write!(f, "approve:{id}"),
            Self::Deny(id) => write!(f, "deny:{id}"),
            Self::Option(id, option) => write!(f, "option:{id}:{option}"),
            Self::Stop => f.write_str("stop"),
        }
    }
}
