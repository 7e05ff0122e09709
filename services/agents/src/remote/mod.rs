//! A task that a remote agent answers.
//!
//! It is a conversation like any other, in which [`reflex`] stands in for the model. Each [`Step`]
//! is a tool call whose result says what is [`Next`], so the journal holds the remote task's id,
//! and a restart goes on from there. These shapes are a file format.

mod directory;
mod link;
mod pace;
mod recall;
pub(crate) mod reflex;
mod steps;

use dispatchd_a2a::Interface;
use dispatchd_domain::{CallResult, Code, Question, Result, Timestamp, ToolCall};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use self::{directory::Directory, link::Tokens, steps::run};

/// Where things stand with the remote agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Pursuit {
    interface: Interface,
    /// The remote agent's own ids.
    context: Option<String>,
    task: Option<String>,
    /// The messages that it has taken.
    sent: u32,
    /// When it last began to work.
    since: Timestamp,
    /// Since when it has not answered.
    lost: Option<Timestamp>,
    /// A digest of the question that the last message answered, which it may go on showing for a moment.
    answered: Option<String>,
    /// The approval or budget of its own that it waits for, in its words.
    held: Option<String>,
    /// Whether it has taken our webhook, once it has been asked to.
    is_pushed: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    /// Read its card. `context` is that of the last task here.
    Meet {
        context: Option<String>,
    },
    /// Send the request, or else this answer to its question.
    Send {
        pursuit: Pursuit,
        answer: Option<String>,
    },
    Wait(Pursuit),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Next {
    Take(Step),
    Ask(Pursuit, Question),
    Answer { context: Option<String>, text: String },
}

impl Step {
    fn read(input: &Value) -> Result<Self> {
        Self::deserialize(input).map_err(damaged)
    }

    fn is_repeatable(&self) -> bool {
        match self {
            Self::Send { pursuit, .. } => pursuit.interface.sends_once,
            Self::Meet { .. } | Self::Wait(_) => true,
        }
    }
}

/// Turns a step and its result into what a person wants to know of them.
pub fn retell_remote_step(call: &mut ToolCall, result: Option<&mut CallResult>) {
    call.input = match Step::read(&call.input) {
        Ok(Step::Meet { .. }) => json!({}),
        Ok(Step::Send { pursuit: Pursuit { interface, .. }, .. }) => {
            json!({ "to": interface.url, "over": interface.binding.name(), "version": interface.dialect.version() })
        }
        Ok(Step::Wait(Pursuit { task, lost: Some(_), .. })) => {
            json!({ "task": task, "for": "it to answer again" })
        }
        Ok(Step::Wait(Pursuit { task, held, .. })) => {
            json!({ "task": task, "for": held.as_deref().unwrap_or("its work") })
        }
        // A question is an ordinary call.
        Err(_) => return,
    };
    if let Some(Ok(said)) = result {
        *said = match serde_json::from_str(said) {
            Ok(Next::Answer { text, .. } | Next::Ask(_, Question { text, .. })) => text,
            Ok(Next::Take(_)) | Err(_) => String::new(),
        };
    }
}

fn damaged(error: serde_json::Error) -> dispatchd_domain::Error {
    Code::Internal.because(format!("What is stored of a remote task cannot be read: {error}"))
}
