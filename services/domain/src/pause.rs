//! Every kind of wait for a person: what is needed, and how the wait ends.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AppName, Part, PauseId, Request, Shortfall, TaskId, Timestamp, abridge};

/// How much of an input a line for people quotes. The data beside the line has all of it.
const QUOTE_BYTES: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub id: PauseId,
    /// The task that waits, at any depth.
    pub task: TaskId,
    pub app: AppName,
    /// See [`Request::agent`].
    pub agent: String,
    pub need: Need,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// Only if its call had begun to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<Box<Rerun>>,
}

/// How a call that has stopped for a person is run again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    /// The definition that had been approved for it.
    pub approved: Option<String>,
    pub repeatable: bool,
    /// What it had found out, which only it reads.
    pub memo: Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Approval(Approval),
    Question(Question),
    Budget(Shortfall),
    SignIn(SignInNeed),
}

/// The requester's sign-in at a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignInNeed {
    pub connection: String,
    /// A page that works only for them.
    pub url: String,
    /// The `WWW-Authenticate` header with which it has refused, if it has.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub challenge: String,
}

/// One call of one action, exactly as it will run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub action: String,
    /// With its defaults filled in.
    pub input: Value,
    /// A digest of the action's definition.
    pub definition: String,
    pub repeatable: bool,
    /// The emails and `group:NAME` entries that may decide. Without them, the requester does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<BTreeSet<String>>,
    /// The address or the saved destination at which they are asked. Without it, each is asked directly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deliver_to: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<String>,
    /// If it is for the person's page to answer, by running this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Box<crate::ToolCall>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Approved(Verdict),
    Denied(Verdict),
    Answered(Vec<Part>),
    Extended,
    SignedIn,
    Expired,
    /// Its task was ended from outside.
    Voided,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub by: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl Approval {
    /// Its whole input, as whoever decides must see it.
    pub fn shown_input(&self) -> String {
        visible(&format!("{:#}", self.input))
    }
}

impl Question {
    pub const MAX_OPTIONS: usize = 25;

    pub fn new(text: String, options: Vec<String>) -> Self {
        Self { text, options, command: None }
    }
}

impl Pause {
    pub fn new(request: &Request, need: Need, expires_at: Option<Timestamp>) -> Self {
        Self {
            id: PauseId::generate(),
            task: request.task.clone(),
            app: request.app.clone(),
            agent: request.agent(),
            need,
            expires_at,
            rerun: None,
        }
    }

    /// What is waited for, for people.
    pub fn line(&self) -> String {
        match &self.need {
            Need::Approval(Approval { action, input, by, .. }) => {
                let by = by.iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" or ");
                let from = if by.is_empty() { by } else { format!(" from {by}") };
                let input = abridge(&input.to_string(), QUOTE_BYTES);
                format!("{}/{action} needs approval{from} ({}): {input}", self.app, self.id)
            }
            Need::Question(Question { text, options, .. }) if options.is_empty() => text.clone(),
            Need::Question(Question { text, options, .. }) => {
                format!("{text} ({})", options.join(" / "))
            }
            Need::Budget(shortfall) => shortfall.to_string(),
            Need::SignIn(SignInNeed { connection, url, .. }) => {
                format!("To go on, sign in to {connection}: {url}")
            }
        }
    }
}

impl Need {
    pub const APPROVAL: &str = "approval";
    pub const QUESTION: &str = "question";
    pub const BUDGET: &str = "budget";
    pub const SIGN_IN: &str = "signIn";

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Approval(_) => Self::APPROVAL,
            Self::Question(_) => Self::QUESTION,
            Self::Budget(_) => Self::BUDGET,
            Self::SignIn(_) => Self::SIGN_IN,
        }
    }
}

impl Resolution {
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Approved(_) => "approved",
            Self::Denied(_) => "denied",
            Self::Answered(_) => "answered",
            Self::Extended => "extended",
            Self::SignedIn => "signed-in",
            Self::Expired => "expired",
            Self::Voided => "canceled",
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        match self {
            Self::Approved(verdict) | Self::Denied(verdict) => Some(verdict),
            Self::Answered(_) | Self::Extended | Self::SignedIn | Self::Expired | Self::Voided => {
                None
            }
        }
    }
}

/// The same JSON, with each character that cannot be seen, or that reorders others, as its escape.
fn visible(json: &str) -> String {
    let is_hidden = |c: char| {
        (c.is_control() && c != '\n')
            || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
    };
    let spell = |c: char| match is_hidden(c) {
        true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        false => c.to_string(),
    };
    json.chars().map(spell).collect()
}
