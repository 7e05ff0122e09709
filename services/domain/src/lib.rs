//! The vocabulary that every other crate speaks. No I/O.

mod audit;
mod error;
mod event;
mod id;
mod journal;
mod message;
mod nesting;
mod page;
mod principal;
mod redact;
mod reply;
mod rights;
mod secret;
mod task;
mod text;

pub use audit::{Audit, Trail};
pub use error::{Code, Error, Result};
pub use event::{Activity, Event};
pub use id::{
    AppName, AuditId, CallId, ContextId, ConversationId, EventSource, MessageId, NodeId, TaskId,
    TokenId, check_label,
};
pub use journal::{CallResult, Entry, Exchange, JOURNAL_FORMAT, Notice};
pub use message::{Part, Source};
pub use nesting::{MAX_NESTING, nests_too_deep};
pub use page::{Page, Paging, Period};
pub use principal::{DEFAULT_ORG, Principal, Proof, SERVICE_PREFIX};
pub use redact::{Redactor, percent_encoded};
pub use reply::{Native, Reply, ToolCall, Usage};
pub use rights::{Role, Scope};
pub use secret::{Origin, SecretName, SecretNeed, SecretValue};
pub use task::{Outcome, Parent, Request, Task, TaskState, Timestamp};
pub use text::{abridge, cause_chain, counted};
