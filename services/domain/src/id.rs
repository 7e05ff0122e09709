//! One type for each kind of id, so that they cannot be mixed up.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result, Timestamp};

const MAX_ID_BYTES: usize = 256;

/// Ids from outside go into SQL columns and logs as they are, and Postgres refuses a NUL.
pub fn check_label(what: &str, text: &str) -> Result<()> {
    if text.is_empty() || text.len() > MAX_ID_BYTES || text.contains(char::is_control) {
        let rule =
            format!("{what} must be 1 to {MAX_ID_BYTES} bytes long, with no control characters");
        return Err(Code::InvalidInput.because(rule));
    }
    Ok(())
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $what:literal $(, $generate:ident)?) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            $(
                /// A new id. Ids sort by time, which keeps index writes together.
                pub fn $generate() -> Self {
                    let mut text = uuid::Uuid::encode_buffer();
                    Self((&*uuid::Uuid::now_v7().hyphenated().encode_lower(&mut text)).into())
                }
            )?

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                check_label($what, text).map(|()| Self(text.into()))
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(
    /// An app, named by its folder.
    AppName, "an app's name"
);
id!(TaskId, "a task id", generate);
id!(
    /// Our own key for one person's thread with one app.
    ConversationId, "a conversation id", generate
);
id!(
    /// The caller's name for a conversation. It means nothing across callers or apps.
    ContextId, "contextId", generate
);
id!(
    /// The sender's key for a message or an event. A repeat gets the first one's task.
    MessageId, "messageId", generate
);
id!(
    /// One start of one process.
    NodeId, "a node id", generate
);

id!(PauseId, "an approval's id", generate);
id!(ParcelId, "a delivery's id", generate);
id!(TokenId, "a token's id", generate);
id!(AuditId, "an audit record's id", generate);

impl Timestamp {
    /// A bound that sorts after each id generated before this time, and before all the others. It
    /// lets one index on the id serve for order, paging and periods.
    pub fn first_id(self) -> String {
        let millis = self.0.clamp(0, (1 << 48) - 1).unsigned_abs();
        uuid::Uuid::from_u128(u128::from(millis) << 80).to_string()
    }
}

impl AuditId {
    pub fn generated_at(&self) -> Timestamp {
        generated_at(&self.0)
    }
}

impl ParcelId {
    pub fn generated_at(&self) -> Timestamp {
        generated_at(&self.0)
    }
}

impl TaskId {
    pub fn generated_at(&self) -> Timestamp {
        generated_at(&self.0)
    }
}

impl PauseId {
    pub fn generated_at(&self) -> Timestamp {
        generated_at(&self.0)
    }
}

fn generated_at(id: &str) -> Timestamp {
    let millis = uuid::Uuid::parse_str(id).map_or(0, |id| id.as_u128() >> 80);
    Timestamp(millis.try_into().unwrap_or_default())
}

/// Where an event came from. With the event's id, it is the key by which a duplicate is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EventSource(String);

impl EventSource {
    const OURS: &str = "dispatchd/";

    /// A source that a publisher names. It cannot pass for one of ours.
    pub fn published(name: &str) -> Result<Self> {
        check_label("an event's source", name)?;
        if name.starts_with(Self::OURS) {
            let cause = format!("An event's source cannot start with {}.", Self::OURS);
            return Err(Code::InvalidInput.because(cause));
        }
        Ok(Self(name.to_owned()))
    }

    /// One caller's messages to one app, so that nobody can use up another's ids.
    pub fn a2a(app: &AppName, subject: &str) -> Self {
        Self(format!("{}a2a/{app}/{subject}", Self::OURS))
    }

    /// All that a platform sends to one bot.
    pub fn channel(name: &str) -> Self {
        Self(format!("{}channel/{name}", Self::OURS))
    }

    /// The runs of jobs.
    pub fn jobs() -> Self {
        Self(format!("{}jobs", Self::OURS))
    }

    /// The calls of actions that jobs wait for.
    pub fn actions() -> Self {
        Self(format!("{}actions", Self::OURS))
    }

    /// The messages to one bot that are given to an agent.
    pub fn chat(channel: &str) -> Self {
        Self(format!("{}chat/{channel}", Self::OURS))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl AppName {
    pub fn dispatch() -> Self {
        Self("dispatch".into())
    }

    pub fn is_dispatch(&self) -> bool {
        self.as_str() == "dispatch"
    }
}

impl ContextId {
    /// The context in which `parent` talks to an app. Calls to one app in the same round take
    /// successive lanes, so that they run side by side.
    pub fn delegated(parent: &ConversationId, lane: usize) -> Self {
        Self(format!("{parent}.{lane}").into())
    }

    /// The context in which the same lane talks to a remote agent.
    #[must_use]
    pub fn through(&self, connection: &str) -> Self {
        Self(format!("{self}@{connection}").into())
    }

    /// The context of the sub-agent that `call` starts.
    pub fn spawned(call: &CallId) -> Self {
        Self(call.to_string().into())
    }
}

/// One tool call. It is the same after a crash, so it serves as an idempotency key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId {
    pub conversation: ConversationId,
    /// The journal position of the model's reply.
    pub position: u64,
    /// The place of the call in that reply, or after those if a program has made it.
    pub index: usize,
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.conversation, self.position, self.index)
    }
}

impl FromStr for CallId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (rest, index) = text.rsplit_once(':')?;
            let (conversation, position) = rest.rsplit_once(':')?;
            Some(Self {
                conversation: conversation.parse().ok()?,
                position: position.parse().ok()?,
                index: index.parse().ok()?,
            })
        };
        parse().ok_or_else(|| Code::InvalidInput.because(format!("{text:?} is not a call id")))
    }
}

impl From<&CallId> for MessageId {
    fn from(call: &CallId) -> Self {
        Self(call.to_string().into())
    }
}
