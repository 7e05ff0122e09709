//! A2A 1.0 over JSON-RPC, to and from our own types. No I/O.

mod card;
pub mod envelope;
mod error;
mod message;
mod operation;
mod pause;
mod rpc;
mod stream;
mod task;

pub use a2a as wire;
pub use card::{Card, Skill};
pub use error::RpcError;
pub use message::text_of;
pub use operation::{Listing, Operation, PageToken, Submission};
pub use pause::{pause_to_wire, time_to_wire};
pub use rpc::{Incoming, check_version, failure, request, result_of, success};
pub use stream::Narrator;
pub use task::{History, task_to_wire, usage_of};
