//! The bodies that agents send each other over the bus. Each is an ordinary A2A message.

use a2a::{JsonRpcId, SendMessageResponse, methods};
use dispatchd_domain::{CallId, Request, Task, TaskId};
use serde_json::{Value, json};

use crate::{
    Dialect, History,
    message::asked,
    rpc::{Incoming, failure, request, success},
    task_to_wire,
};

/// NATS takes 1 MiB by default. Anything near that goes by reference, since SQL holds it anyway.
const MAX_BYTES: usize = 256 << 10;

/// The key in a request's metadata by which we mark one whose task is stored already.
const STORED_AS: &str = "storedTaskId";

pub enum Body {
    Request(Box<Incoming>),
    /// One of our own `SendMessage`s. It is no duplicate, but the delivery of this task.
    Stored(TaskId),
    /// The response to the request that this call made.
    Answer(CallId),
}

impl Body {
    pub fn parse(body: &[u8]) -> Self {
        let Ok(message) = serde_json::from_slice::<Value>(body) else {
            return Self::Request(Incoming::parse(Ok(Dialect::Current), body).into());
        };
        let stored = message["params"]["metadata"][STORED_AS].as_str();
        if let Some(task) = stored.and_then(|id| id.parse().ok()) {
            return Self::Stored(task);
        }
        match message["id"].as_str().and_then(|id| id.parse().ok()) {
            Some(call) if message.get("result").is_some() => Self::Answer(call),
            _ => Self::Request(Incoming::read(Ok(Dialect::Current), message).into()),
        }
    }
}

/// `SendMessage`, or for a big message `GetTask`, which names the stored task in its place.
pub fn ask(asking: &Request) -> Vec<u8> {
    let message = a2a::Message { task_id: None, ..asked(asking) };
    let params = json!({
        "message": message,
        "configuration": { "returnImmediately": true },
        "metadata": { STORED_AS: asking.task },
    });
    let whole = request(asking.message.as_str(), methods::SEND_MESSAGE, &params);
    if whole.len() <= MAX_BYTES { whole } else { look_at(asking) }
}

/// `GetTask`, for a stored task that has something to do.
pub fn look_at(stored: &Request) -> Vec<u8> {
    request(stored.message.as_str(), methods::GET_TASK, &json!({ "id": stored.task }))
}

/// The response to [`ask`], once the task has ended.
pub fn answer(task: &Task) -> Vec<u8> {
    let id = JsonRpcId::String(task.request.message.to_string());
    let mut wire = match task_to_wire(task, History::NONE, &[]) {
        Ok(wire) => wire,
        Err(error) => return failure(&id, &error.into()),
    };
    let whole = success(&id, &SendMessageResponse::Task(wire.clone()));
    if whole.len() <= MAX_BYTES {
        return whole;
    }
    (wire.artifacts, wire.status.message) = (None, None);
    success(&id, &SendMessageResponse::Task(wire))
}

pub fn cancel(canceled: &Request) -> Vec<u8> {
    request(canceled.task.as_str(), methods::CANCEL_TASK, &json!({ "id": canceled.task }))
}
