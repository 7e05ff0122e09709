//! The vocabulary that every other crate speaks. No I/O.

mod error;
mod event;
mod id;
mod journal;
mod message;
mod nesting;
mod principal;
mod redact;
mod reply;
mod task;
mod text;

pub use error::{Code, Error, Result};
pub use event::{Activity, Event};
pub use id::{AppName, CallId, ContextId, ConversationId, MessageId, NodeId, TaskId};
pub use journal::{CallResult, Entry, Exchange, JOURNAL_FORMAT, Notice};
pub use message::{Part, Source};
pub use nesting::{MAX_NESTING, nests_too_deep};
pub use principal::{DEFAULT_ORG, Principal, Proof};
pub use redact::Redactor;
pub use reply::{Native, Reply, ToolCall, Usage};
pub use task::{Outcome, Parent, Request, Task, TaskState, Timestamp};
pub use text::{abridge, cause_chain};
