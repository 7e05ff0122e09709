//! Plays the model's part from rules. The tools that it calls, and their results, are real.

use std::ops::ControlFlow;

use dispatchd_domain::{CallResult, Exchange, Part, Reply, ToolCall};
use dispatchd_workspace::{Kind, Rule, Script};
use serde_json::{Map, Value, json};

use crate::{Prompt, TextSink};

/// It ends each scripted answer.
pub const NOTE: &str = "\n\n(No model was called: this answer is scripted.)";

const NO_RULE: &str = "No scripted rule matches that message. For real answers, set `models.default` in \
                       dispatchd.yaml, or pass --model PROVIDER:MODEL.";

/// Takes the unanswered messages in order, each with as many of the results as its rule has calls.
pub(crate) fn reply(script: &Script, prompt: &Prompt, sink: &mut dyn TextSink) -> Reply {
    let (messages, results) = current_turn(&prompt.history);
    let (mut results, mut answers) = (results.into_iter(), Vec::new());
    for message in &messages {
        match follow(script, prompt, message, &mut results) {
            ControlFlow::Break(call) => return Reply { calls: vec![call], ..Reply::default() },
            ControlFlow::Continue(answer) => answers.push(answer.trim_end().to_owned()),
        }
    }
    let text = answers.join("\n\n") + NOTE;
    sink.restart();
    sink.push(&text);
    Reply { text, ..Reply::default() }
}

/// The next call for a message, or else its answer.
fn follow<'a>(
    script: &Script,
    prompt: &Prompt,
    Message { text: message, event }: &Message<'_>,
    results: &mut impl Iterator<Item = &'a CallResult>,
) -> ControlFlow<ToolCall, String> {
    let applies = |rule: &&Rule| {
        rule.app.as_ref().is_none_or(|app| app == prompt.app.as_str())
            && rule.agent.as_ref().is_none_or(|agent| Some(agent) == prompt.profile.as_ref())
            && rule.when.is_match(message)
    };
    let Some(rule) = script.rules.iter().find(applies) else {
        return ControlFlow::Continue(NO_RULE.to_owned());
    };

    let mut scope = json!({ "message": message, "event": event, "match": groups(rule, message), "results": [] });
    let mut values = Vec::new();
    for (tool, input) in &rule.calls {
        match results.next().map(value_of) {
            Some(Ok(value)) => {
                values.push(value.clone());
                (scope["result"], scope["results"]) = (value, values.clone().into());
            }
            Some(Err(cause)) => {
                return ControlFlow::Continue(format!("That did not work. {cause}"));
            }
            None => {
                let input = typed(input.render(&scope).unwrap_or_default(), tool, prompt);
                return ControlFlow::Break(ToolCall {
                    id: format!("call_{}", values.len()),
                    name: tool.clone(),
                    input,
                });
            }
        }
    }
    let text = rule.say.render(&scope).or_else(|| rule.otherwise.as_ref()?.render(&scope));
    ControlFlow::Continue(text.unwrap_or_else(|| "Nothing was found.".to_owned()))
}

/// The text of each message since the last answer, and the results since then.
fn current_turn(history: &[Exchange]) -> (Vec<Message<'_>>, Vec<&CallResult>) {
    let is_answer = |exchange: &Exchange| matches!(exchange, Exchange::Round { reply, .. } if reply.calls.is_empty());
    let (mut messages, mut results) = (Vec::new(), Vec::new());
    for exchange in history.rsplit(is_answer).next().unwrap_or_default() {
        match exchange {
            Exchange::Round { results: round, .. } => results.extend(round.iter()),
            Exchange::Asked(request) => messages.push(Message::of(&request.parts)),
            Exchange::Noted(parts) => messages.push(Message::of(parts)),
            Exchange::Summary { .. } => {}
        }
    }
    (messages, results)
}

struct Message<'a> {
    text: String,
    /// The data of the event that has fired a job.
    event: Option<&'a Value>,
}

impl<'a> Message<'a> {
    /// A mail's words come as data.
    fn of(parts: &'a [Part]) -> Self {
        let texts = parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Data(data) => data.get("subject").and(data["text"].as_str()),
            Part::Image { .. } | Part::File { .. } => None,
        });
        let event = parts
            .iter()
            .find_map(|part| if let Part::Data(data) = part { data.get("event") } else { None });
        Self { text: Vec::from_iter(texts).join("\n").trim_end_matches(NOTE).to_owned(), event }
    }
}

/// Another scripted agent's note is dropped, so that an answer carries it once.
fn value_of(result: &CallResult) -> Result<Value, &str> {
    let text = result.as_ref().map_err(|error| error.message.as_str())?;
    Ok(serde_json::from_str(text).unwrap_or_else(|_| text.trim_end_matches(NOTE).into()))
}

/// What the rule's pattern captured, by number and by name.
fn groups(rule: &Rule, message: &str) -> Map<String, Value> {
    let Some(captures) = rule.when.captures(message) else { return Map::new() };
    let keyed = |(number, name): (usize, Option<&str>)| {
        let keys = [number.to_string()].into_iter().chain(name.map(str::to_owned));
        captures
            .get(number)
            .map(|found| keys.map(|key| (key, found.as_str().into())).collect::<Vec<_>>())
    };
    rule.when.capture_names().enumerate().filter_map(keyed).flatten().collect()
}

/// Captures are text, and the tool may want a number.
fn typed(mut input: Value, tool: &str, prompt: &Prompt) -> Value {
    if let (Value::Object(fields), Some(tool)) =
        (&mut input, prompt.tools.iter().find(|known| known.name == tool))
    {
        for (name, field) in fields {
            if let Value::String(text) = field {
                *field = Kind::of_field(&tool.schema, name).read(text);
            }
        }
    }
    input
}
