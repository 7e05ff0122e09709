//! `ask-user`: an agent at any depth puts a question to the person, and waits for it parked.

use std::sync::{Arc, LazyLock};

use dispatchd_domain::{BuiltIn, Need, Pause, Question, Request, Result};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use serde_json::{Value, json};

use super::{invalid, object_of, text};

const TOOL: BuiltIn = BuiltIn::AskUser;
const MAX_OPTIONS: usize = Question::MAX_OPTIONS;

pub(super) fn tool() -> Tool {
    static SCHEMA: LazyLock<Arc<Value>> = LazyLock::new(|| {
        let options = json!({ "type": "array", "items": { "type": "string" }, "description": "Answers to choose from, if there are few." });
        object_of(json!({ "question": { "type": "string" }, "options": options }), &["question"])
    });
    Tool {
        name: TOOL.to_string(),
        description: "Asks the person a question and waits for the answer. Use it only if you cannot go on without one.".to_owned(),
        schema: SCHEMA.clone(),
    }
}

pub(crate) fn plan(request: &Request, input: &Value) -> Result<Plan> {
    let options = serde_json::from_value::<Option<Vec<String>>>(input["options"].clone()).ok();
    let options =
        options.map(Option::unwrap_or_default).filter(|options| options.len() <= MAX_OPTIONS);
    let question = Question {
        command: None,
        text: text(TOOL, input, "question")?.trim().to_owned(),
        options: options.ok_or_else(|| {
            invalid(TOOL, &format!("`options` must be a list of up to {MAX_OPTIONS} texts"))
        })?,
    };
    Ok(Plan::Pause(Arc::new(Pause::new(request, Need::Question(question), None))))
}
