//! What another server says of a task, in the terms that a client acts on.

use a2a::{Message, PartContent, SendMessageResponse, TaskState};
use dispatchd_domain::{Code, File, Need, Question, Result, abridge, check_label};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Method, files_of, operation::given};

const QUOTE_BYTES: usize = 4000;
/// agent-native's progress, which it keeps beside the answer.
const ACTIVITY: &str = "agent-native/agent-activity";

#[derive(Debug)]
pub struct Report {
    /// `None` if the answer was a bare message.
    pub task: Option<String>,
    pub context: Option<String>,
    pub standing: Standing,
    /// The task or the message, as 1.0 has it.
    pub wire: Value,
}

#[derive(Debug, PartialEq)]
pub enum Standing {
    Working,
    /// It waits for an approval or a budget over there, which no message of ours can give.
    Held(String),
    Asks {
        question: Question,
        /// Tells it from the same words asked again.
        id: String,
    },
    Answered {
        text: String,
        files: Vec<File>,
    },
    /// It has ended without an answer. The text ends a sentence that begins with the agent's name.
    Failed(String),
    /// The same, where the task stays open.
    Stuck(String),
}

impl Report {
    /// `result` is that of 1.0.
    pub fn read(method: Method, mut result: Value) -> Result<Self> {
        let response = match method {
            Method::Send => typed(&result)?,
            _ => SendMessageResponse::Task(typed(&result)?),
        };
        let (task, context, standing) = match response {
            SendMessageResponse::Task(task) => {
                check_label("its task's id", &task.id).map_err(|error| off_spec(&error.message))?;
                (Some(task.id.clone()), Some(task.context_id.clone()), standing(&task))
            }
            SendMessageResponse::Message(message) => {
                let standing = answer(None, &[as_artifact(&message)]);
                (None, message.context_id, standing)
            }
        };
        let context = given(context).filter(|id| check_label("", id).is_ok());
        let inner =
            result.get_mut(if task.is_some() { "task" } else { "message" }).map(Value::take);
        Ok(Self { task, context, standing, wire: inner.unwrap_or(result) })
    }

    /// Whether a stream's item says that the task has stopped working.
    pub fn is_news(item: &Value) -> bool {
        let state = ["task", "statusUpdate"]
            .into_iter()
            .find_map(|key| item[key]["status"]["state"].as_str());
        state.is_some_and(|state| !matches!(state, "TASK_STATE_WORKING" | "TASK_STATE_SUBMITTED"))
    }
}

fn typed<T: DeserializeOwned>(result: &Value) -> Result<T> {
    serde_path_to_error::deserialize(result).map_err(|error| off_spec(&error.to_string()))
}

fn off_spec(cause: &str) -> dispatchd_domain::Error {
    Code::RemoteFailed.because(format!("its answer is not A2A: {}", abridge(cause, 300)))
}

fn standing(task: &a2a::Task) -> Standing {
    let message = task.status.message.as_ref();
    let words = || abridge(message.map(crate::text_of).unwrap_or_default().trim(), QUOTE_BYTES);
    let saying = |what: &str| match words() {
        words if words.is_empty() => format!("{what}."),
        words => format!("{what}: {words}"),
    };
    match task.status.state {
        TaskState::Unspecified | TaskState::Submitted | TaskState::Working => Standing::Working,
        TaskState::Completed => {
            let artifacts = task.artifacts.as_deref().unwrap_or_default();
            let mut history = task.history.iter().flatten().rev();
            let last =
                history.next().filter(|last| last.role == a2a::Role::Agent && artifacts.is_empty());
            answer(message.or(last), artifacts)
        }
        TaskState::InputRequired => waiting(message, words()),
        TaskState::AuthRequired => {
            Standing::Stuck(saying("needs a sign-in that cannot be given from here"))
        }
        TaskState::Failed => Standing::Failed(saying("failed")),
        TaskState::Rejected => Standing::Failed(saying("rejected the request")),
        TaskState::Canceled => Standing::Failed("says that the task is canceled.".to_owned()),
    }
}

/// A dispatchd says in data parts what it waits for. Any other server's text is its question.
fn waiting(message: Option<&Message>, words: String) -> Standing {
    let parts = message.into_iter().flat_map(|message| &message.parts);
    let data = parts.filter_map(|part| {
        if let PartContent::Data(data) = &part.content { Some(data) } else { None }
    });
    let wait =
        |kind| data.clone().find_map(|data| data.get(kind).filter(|wait| wait["id"].is_string()));
    let text = |value: &Value| Some(abridge(value.as_str()?, QUOTE_BYTES));
    if let Some(asked) = wait(Need::QUESTION) {
        let options = asked["options"].as_array().into_iter().flatten().take(Question::MAX_OPTIONS);
        let question = Question {
            command: None,
            text: text(&asked["question"]).unwrap_or(words),
            options: options.filter_map(text).collect(),
        };
        return Standing::Asks { question, id: text(&asked["id"]).unwrap_or_default() };
    }
    if wait(Need::APPROVAL).or(wait(Need::BUDGET)).is_some() {
        return Standing::Held(words);
    }
    let text = if words.is_empty() {
        "It needs more to go on, and has not said what.".to_owned()
    } else {
        words
    };
    let id = message.map(|message| abridge(&message.message_id, QUOTE_BYTES)).unwrap_or_default();
    Standing::Asks { question: Question::new(text, Vec::new()), id }
}

/// Servers put their answer in the message, in artifacts or in both. What is said twice is given once.
fn answer(message: Option<&Message>, artifacts: &[a2a::Artifact]) -> Standing {
    let artifacts = [artifacts, message.map(as_artifact).as_slice()].concat();
    let mut texts =
        Vec::from_iter(artifacts.iter().map(spell).filter(|text| !text.trim().is_empty()));
    if let Some((last, earlier)) = texts.split_last()
        && earlier.contains(last)
    {
        texts.pop();
    }
    Standing::Answered { text: texts.join("\n\n"), files: files_of(&artifacts) }
}

fn as_artifact(message: &Message) -> a2a::Artifact {
    let (artifact_id, parts) = (String::new(), message.parts.clone());
    a2a::Artifact {
        artifact_id,
        parts,
        name: None,
        description: None,
        metadata: None,
        extensions: None,
    }
}

/// Text parts in a row are the chunks of one text. A file's URL is named, and never fetched.
fn spell(artifact: &a2a::Artifact) -> String {
    let spelt = artifact.parts.iter().map(|part| match &part.content {
        PartContent::Text(text) => text.clone(),
        PartContent::Data(data) if data["kind"] != ACTIVITY => format!("\n{data}\n"),
        PartContent::Url(url) => format!("\n[A file: {url}]\n"),
        PartContent::Data(_) | PartContent::Raw(_) => String::new(),
    });
    String::from_iter(spelt).trim().to_owned()
}
