//! The commands of the page from which a request has come. A call is a question that the page answers.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{
    Code, MAX_NESTING, Need, PageCommand, Pause, Question, Result, Timestamp, ToolCall,
    nests_too_deep,
};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use serde_json::Value;

use super::{Errand, action::or_empty};

/// Long enough for a command that asks the person something.
const WAIT: Duration = Duration::from_mins(10);

pub(super) fn tools(errand: Errand<'_>) -> impl Iterator<Item = Tool> {
    let tool = |command: &PageCommand| Tool {
        name: command.tool_name(),
        description: format!(
            "{} It runs in the page that the person has open.",
            command.description
        ),
        schema: command.parameters.clone().into(),
    };
    errand
        .request
        .commands
        .iter()
        .map(tool)
        .filter(move |tool| command(errand, &tool.name).is_some())
}

pub(super) fn command<'a>(errand: Errand<'a>, tool: &str) -> Option<&'a PageCommand> {
    let name = tool
        .strip_prefix(PageCommand::TOOL_PREFIX)
        .filter(|_| errand.may_use(tool) && !errand.app.actions.contains_key(tool))?;
    errand.request.commands.iter().find(|command| command.name == name)
}

pub(super) fn plan(
    errand: Errand<'_>,
    PageCommand { name, .. }: &PageCommand,
    input: &Value,
) -> Result<Plan> {
    if nests_too_deep(input) {
        return Err(Code::InvalidInput
            .because(format!("The input is nested more than {MAX_NESTING} levels deep.")));
    }
    let command =
        Some(Box::new(ToolCall { id: String::new(), name: name.clone(), input: or_empty(input) }));
    let question = Question {
        command,
        ..Question::new(format!("The page is asked to run {name}."), Vec::new())
    };
    Ok(Plan::Pause(Arc::new(Pause::new(
        errand.request,
        Need::Question(question),
        Some(Timestamp::now().plus(WAIT)),
    ))))
}
