//! Plays the model's part from rules. The tools that it calls, and their results, are real.

use dispatchd_domain::{CallResult, Exchange, Part, Reply, ToolCall};
use dispatchd_workspace::{Kind, Rule, Script};
use serde_json::{Map, Value, json};

use crate::{Prompt, TextSink};

const NOTE: &str = "\n\n(No model was called: this answer is scripted.)";

const NO_RULE: &str = "No scripted rule matches that message. For real answers, set `models.default` in \
                       dispatchd.yaml, or pass --model PROVIDER:MODEL.";

pub(crate) fn reply(script: &Script, prompt: &Prompt, sink: &mut dyn TextSink) -> Reply {
    let (message, results) = current_turn(&prompt.history);
    let applies = |rule: &&Rule| {
        rule.app.as_ref().is_none_or(|app| app == prompt.app.as_str())
            && rule.when.is_match(&message)
    };
    let Some(rule) = script.rules.iter().find(applies) else { return answer(NO_RULE, sink) };

    let results = match results.into_iter().map(value_of).collect::<Result<Vec<_>, _>>() {
        Ok(results) => results,
        Err(cause) => return answer(&format!("That did not work. {cause}"), sink),
    };
    let mut scope =
        json!({ "message": message, "match": groups(rule, &message), "results": results });
    if let Some(last) = results.last() {
        scope["result"] = last.clone();
    }

    if let Some((tool, input)) = rule.calls.get(results.len()) {
        let input = typed(input.render(&scope).unwrap_or_default(), tool, prompt);
        return Reply {
            calls: vec![ToolCall {
                id: format!("call_{}", results.len()),
                name: tool.clone(),
                input,
            }],
            ..Reply::default()
        };
    }
    let text = rule.say.render(&scope).or_else(|| rule.otherwise.as_ref()?.render(&scope));
    answer(text.as_deref().unwrap_or("Nothing was found."), sink)
}

fn answer(text: &str, sink: &mut dyn TextSink) -> Reply {
    let text = format!("{}{NOTE}", text.trim_end());
    sink.restart();
    sink.push(&text);
    Reply { text, ..Reply::default() }
}

/// The last message's text, and the results since.
fn current_turn(history: &[Exchange]) -> (String, Vec<&CallResult>) {
    let mut results = Vec::new();
    for exchange in history.iter().rev() {
        match exchange {
            Exchange::Round { results: round, .. } => results.extend(round.iter().rev()),
            Exchange::Asked(request) => {
                let texts = request.parts.iter().filter_map(|part| {
                    if let Part::Text(text) = part { Some(text.as_str()) } else { None }
                });
                results.reverse();
                return (texts.collect::<Vec<_>>().join("\n"), results);
            }
        }
    }
    (String::new(), results)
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
