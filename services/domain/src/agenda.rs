//! What a conversation knows between two steps. A compaction stores it in the journal, so these
//! shapes are a file format too.

use std::{collections::VecDeque, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{CallId, CallResult, Code, ContextId, Part, Performer, Reply, Request, TaskId, Usage};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Agenda {
    pub history: Vec<Exchange>,
    /// The one turn that is under way.
    pub working: Option<Job>,
    /// Tasks that have said all they can until a sub-agent reports.
    pub aside: Vec<Job>,
    /// What the model has not been given yet, in the order of its coming.
    pub queue: VecDeque<Arrival>,
    pub team: Vec<SubAgent>,
}

/// One item of the history that a model is shown.
///
/// A reply and its results are one value, so no history can hold a call without its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exchange {
    /// Stands for all that was compacted. The `kept` exchanges after it are older than it is.
    Summary {
        text: Arc<str>,
        kept: usize,
    },
    Asked(Arc<Request>),
    /// Something that came for the model and is nobody's request, such as a sub-agent's report.
    Noted(Arc<[Part]>),
    Round {
        reply: Arc<Reply>,
        results: Arc<[CallResult]>,
    },
}

/// A task that the model has been given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub request: Arc<Request>,
    /// The messages that came during its turn, and share its answer.
    pub joined: Vec<Arc<Request>>,
    pub usage: Usage,
    pub own_usage: Usage,
    pub model_calls: u32,
    /// How many prompts in a row the provider has found too long.
    pub overflows: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arrival {
    Message(Arc<Request>),
    Note { task: TaskId, parts: Arc<[Part]> },
}

/// A sub-agent, as the conversation that spawned it knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubAgent {
    /// Its first task, by whose id the model names it.
    pub id: TaskId,
    pub context: ContextId,
    pub performer: Performer,
    /// How its first task began.
    pub brief: String,
    pub open: Vec<Assignment>,
    /// What it has last given, since it was last asked.
    pub result: Option<CallResult>,
}

/// A sub-agent's task that has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub call: CallId,
    pub task: TaskId,
    /// The task that made the call, which does not end before this one.
    pub owner: TaskId,
}

impl Exchange {
    /// How many exchanges of a history, from the first, were there at its last compaction.
    pub fn compacted_in(history: &[Self]) -> usize {
        match history.first() {
            Some(Self::Summary { kept, .. }) => 1 + kept,
            Some(_) | None => 0,
        }
    }
}

impl Job {
    pub fn new(request: Arc<Request>) -> Self {
        let (usage, own_usage) = Default::default();
        Self { request, joined: Vec::new(), usage, own_usage, model_calls: 0, overflows: 0 }
    }

    pub fn requests(&self) -> impl Iterator<Item = &Arc<Request>> {
        [&self.request].into_iter().chain(&self.joined)
    }

    /// Whether it was sent to this job in particular.
    pub fn is_addressed_by(&self, arrival: &Arrival) -> bool {
        let addressee = match arrival {
            Arrival::Message(request) => request.continues.as_ref(),
            Arrival::Note { task, .. } => Some(task),
        };
        self.requests().any(|request| Some(&request.task) == addressee)
    }
}

impl SubAgent {
    pub fn is_working(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn status(&self) -> &'static str {
        match &self.result {
            _ if self.is_working() => "working",
            Some(Ok(_)) => "completed",
            Some(Err(error)) if error.code != Code::Canceled => "failed",
            Some(Err(_)) | None => "canceled",
        }
    }

    /// Its result, marked so that the model cannot take it for the person's words.
    pub fn report(&self) -> String {
        let who = format!("The sub-agent with the taskId {}", self.id);
        match &self.result {
            Some(Ok(answer)) => format!("[{who} reports:]\n{answer}"),
            Some(Err(error)) => format!("[{who} gave no answer. {error}]"),
            None => format!("[{who} has not reported yet.]"),
        }
    }
}
