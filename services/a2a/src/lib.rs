//! A2A's bindings, versions and errors, to and from our own types, for server and client alike. No I/O.
//!
//! Between the two stands the JSON of A2A 1.0. A binding frames it, and a [`Dialect`] translates it.

mod binding;
mod card;
mod dialect;
pub mod envelope;
mod error;
mod message;
mod method;
mod operation;
mod pause;
mod report;
mod stream;
mod task;
mod webhook;

pub use a2a as wire;
pub use binding::{Binding, protobuf, rest, rpc};
pub use card::{Addresses, Card, CardKey, Interface, RemoteCard, Skill};
pub use dialect::{Dialect, Form};
pub use error::RpcError;
pub use message::{Outgoing, text_of};
pub use method::Method;
pub use operation::{Asked, Invocation, Listing, Operation, PageToken, Submission};
pub use pause::{pause_to_wire, time_to_wire};
pub use report::{Report, Standing};
pub use stream::{Narrator, file_chunks};
pub use task::{ANSWER, History, files_of, invoked, task_to_wire, usage_of, widgets_of};
pub use webhook::{notification, webhook_to_wire};
