//! What a remote task's conversation does next, by its history alone.

use dispatchd_domain::{
    BuiltIn, CallResult, Code, Exchange, Reply, Request, Result, ToolCall, Usage,
};
use dispatchd_turn::{Plan, Summary};
use serde_json::json;

use super::{Next, Step, damaged};
use crate::{think::calling, tools::ask_user};

/// Past this many exchanges the history is dropped, since each look at the remote agent replays it.
const MAX_HISTORY: usize = 100;

const MAX_STEPS: usize = 500;

/// All that a new task needs of the earlier ones is the context.
pub(crate) fn summary(history: &[Exchange]) -> Option<Summary> {
    let (Exchange::Asked(_), earlier) = history.split_last()? else { return None };
    let text = || context_after(earlier).unwrap_or_default();
    (earlier.len() > MAX_HISTORY).then(|| Summary {
        text: text(),
        covers: history.len(),
        usage: Usage::default(),
    })
}

pub(crate) fn reply(connection: &str, history: &[Exchange]) -> Result<Reply> {
    let asked = history.iter().rposition(|exchange| matches!(exchange, Exchange::Asked(_)));
    let (earlier, current) = history.split_at(asked.unwrap_or_default());
    if current.len() > MAX_STEPS {
        return Err(Code::RemoteFailed.because(format!(
            "The remote agent {connection} has come and gone, or changed its state, {MAX_STEPS} times without finishing."
        )));
    }
    let mut calls = current.iter().rev().filter_map(call_of);
    let next = match calls.next() {
        None => Next::Take(Step::Meet { context: context_after(earlier) }),
        Some((call, answer)) if is_question(call) => {
            match calls.next().map(|(_, result)| next_of(result)) {
                Some(Ok(Next::Ask(pursuit, _))) => {
                    Next::Take(Step::Send { pursuit, answer: Some(answer.clone()?) })
                }
                _ => {
                    return Err(Code::Internal
                        .because("A remote agent's question is missing from the journal."));
                }
            }
        }
        Some((_, result)) => next_of(result)?,
    };
    Ok(match next {
        Next::Take(step) => {
            let verb = match step {
                Step::Meet { .. } => "meet",
                Step::Send { .. } => "send",
                Step::Wait(_) => "wait",
            };
            calling([(format!("{connection}:{verb}").as_str(), json!(step))])
        }
        Next::Ask(_, question) => calling([(
            BuiltIn::AskUser.name(),
            json!({ "question": question.text, "options": question.options }),
        )]),
        Next::Answer { text, .. } => Reply { text, ..Reply::default() },
    })
}

pub(crate) fn plan(request: &Request, call: &ToolCall) -> Result<Plan> {
    match is_question(call) {
        true => ask_user::plan(request, &call.input),
        false => Ok(Plan::Run { repeatable: Step::read(&call.input)?.is_repeatable() }),
    }
}

/// Only a task that was answered hands on its context, so one that the agent has forgotten fails once.
fn context_after(earlier: &[Exchange]) -> Option<String> {
    match (earlier, earlier.iter().rev().find_map(call_of).map(|(_, result)| next_of(result))) {
        (_, Some(Ok(Next::Answer { context, .. }))) => context,
        ([Exchange::Summary { text, .. }], _) if !text.is_empty() => Some(text.to_string()),
        _ => None,
    }
}

fn call_of(exchange: &Exchange) -> Option<(&ToolCall, &CallResult)> {
    let Exchange::Round { reply, results } = exchange else { return None };
    reply.calls.first().zip(results.first())
}

fn is_question(call: &ToolCall) -> bool {
    call.name == BuiltIn::AskUser.name()
}

fn next_of(result: &CallResult) -> Result<Next> {
    serde_json::from_str(result.as_ref().map_err(Clone::clone)?).map_err(damaged)
}
