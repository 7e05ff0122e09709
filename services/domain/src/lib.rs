//! The vocabulary that every other crate speaks. No I/O.

mod agenda;
mod audit;
mod budget;
mod built_in;
mod chat;
mod error;
mod event;
mod id;
mod job;
mod journal;
mod mcp_host;
mod message;
mod nesting;
mod news;
mod page;
mod page_command;
mod pause;
mod principal;
mod redact;
mod reply;
mod request;
mod resource;
mod rights;
mod roles;
mod sandbox;
mod secret;
mod task;
mod text;
mod webhook;
mod widget;

pub use agenda::{Agenda, Arrival, Assignment, Exchange, Job, SubAgent};
pub use audit::{Audit, Trail};
pub use budget::{Budget, Shortfall, Span, Unit};
pub use built_in::BuiltIn;
pub use chat::{Address, Answering, Destination, Letter, MailThread};
pub use error::{Code, Error, Result};
pub use event::{Activity, Event};
pub use id::{
    AppName, AuditId, CallId, ContextId, ConversationId, EventSource, MessageId, NodeId, ParcelId,
    PauseId, TaskId, TokenId, check_label,
};
pub use job::{
    ACTION_EVENTS, JOB_PREFIX, JobHome, JobSpec, Recipient, RunOrder, RunState, Trigger, event_name,
};
pub use journal::{CallResult, Entry, JOURNAL_FORMAT, Notice};
pub use mcp_host::McpHost;
pub use message::{ATTACHMENTS, File, IMAGE_TYPES, Part, Source, plain_media_type, text_of};
pub use nesting::{MAX_NESTING, nests_too_deep};
pub use news::{News, Topic};
pub use page::{Page, Paging, Period};
pub use page_command::PageCommand;
pub use pause::{Approval, Need, Pause, Question, Rerun, Resolution, SignInNeed, Verdict};
pub use principal::{
    ADMINS, DEFAULT_ORG, GROUP_PREFIX, GUEST_PREFIX, Principal, Proof, SERVICE_PREFIX,
};
pub use redact::{Redactor, percent_encoded};
pub use reply::{Native, Reply, ToolCall, Usage};
pub use request::{Inlet, Parent, Performer, Request, Trace};
pub use resource::{Brief, Layer, ResourceKind, ResourcePath};
pub use rights::{Role, Scope};
pub use roles::Roles;
pub use sandbox::{Changes, ChosenNetwork, Node, Piece};
pub use secret::{Origin, SecretName, SecretNeed, SecretValue};
pub use task::{Outcome, Task, TaskState, Timestamp};
pub use text::{abridge, cause_chain, counted, is_local_path};
pub use webhook::Webhook;
pub use widget::Link;
pub use widget::{Chart, ChartStyle, Column, Series, Table, Widget};
