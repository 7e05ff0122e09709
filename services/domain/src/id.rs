//! One type for each kind of id, so that they cannot be mixed up.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result};

const MAX_ID_BYTES: usize = 256;

/// Ids from outside go into SQL columns and logs as they are, and Postgres refuses a NUL.
pub(crate) fn check_label(what: &str, text: &str) -> Result<()> {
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
                    Self(uuid::Uuid::now_v7().to_string().into())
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
    /// The sender's key for a message. A repeat gets the first one's task.
    MessageId, "messageId", generate
);
id!(
    /// One start of one process.
    NodeId, "a node id", generate
);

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
}

/// One tool call. It is the same after a crash, so it serves as an idempotency key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId {
    pub conversation: ConversationId,
    /// The journal position of the model's reply.
    pub position: u64,
    /// The place of the call in that reply.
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
