//! `tool-search` and `call-tool`, which stand in for a long list of actions.

use std::cmp::Reverse;

use dispatchd_domain::BuiltIn;
use dispatchd_models::Tool;
use serde_json::{Value, json};

use super::{Errand, action, object_of};

/// Past this many, a list costs more and is chosen from worse than a search.
const MAX_LISTED: usize = 40;
const MAX_FOUND: usize = 8;
/// Keeps a search quick, whatever the model writes.
const MAX_WORDS: usize = 32;
/// So that "cancellation" finds `cancel-order`.
const STEM_BYTES: usize = 6;
const MAX_NAMES: usize = 1000;

/// The two tools, if the agent has too many actions to list.
pub(super) fn tools(errand: Errand<'_>) -> Option<Vec<Tool>> {
    let (search, call, count) = (BuiltIn::ToolSearch, BuiltIn::CallTool, errand.actions().count());
    (count > MAX_LISTED && errand.may_use(search.name()) && errand.may_use(call.name())).then(|| {
        let query = json!({ "query": { "type": "string", "description": "A few words on what is to be done. Without it, all the names are listed." } });
        let input = json!({ "name": { "type": "string" }, "input": { "type": "object", "description": "As the tool's schema says." } });
        vec![
            Tool {
                name: search.to_string(),
                description: format!("Finds tools among {count} that are not listed here, each with the schema of its input."),
                schema: object_of(query, &[]),
            },
            Tool { name: call.to_string(), description: format!("Calls a tool that {search} has found."), schema: object_of(input, &["name"]) },
        ]
    })
}

pub(super) fn find(errand: Errand<'_>, input: &Value) -> String {
    let query = input["query"].as_str().unwrap_or_default().to_lowercase();
    let words: Vec<_> = query
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .take(MAX_WORDS)
        .collect();
    let texts: Vec<_> = errand
        .actions()
        .map(|action| (action, action.name.to_lowercase(), action.description.to_lowercase()))
        .collect();

    // A word counts for more the fewer tools have it, and twice in a name.
    let mut scores = Vec::from_iter(
        texts.iter().map(|(_, name, _)| if *name == query.trim() { usize::MAX / 2 } else { 0 }),
    );
    for word in words {
        let stem = word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word);
        let stem = &stem[..stem.floor_char_boundary(STEM_BYTES)];
        let hits = Vec::from_iter(texts.iter().map(|(_, name, about)| {
            2 * usize::from(name.contains(stem)) + usize::from(about.contains(stem))
        }));
        let weight = texts.len() / hits.iter().filter(|hit| **hit > 0).count().max(1);
        scores.iter_mut().zip(hits).for_each(|(score, hit)| *score += hit * weight);
    }
    let mut ranked: Vec<_> = texts.iter().zip(scores).filter(|(_, score)| *score > 0).collect();
    ranked.sort_by_key(|(_, score)| Reverse(*score));

    if ranked.is_empty() {
        let names =
            Vec::from_iter(errand.actions().take(MAX_NAMES).map(|action| action.name.as_str()))
                .join(", ");
        let lead = if query.trim().is_empty() { "" } else { "No tool matches that. " };
        return format!("{lead}Search for one of these names to get its schema: {names}");
    }
    let found = ranked.into_iter().take(MAX_FOUND).map(|((action, ..), _)| action::tool(action));
    Value::from_iter(found.map(|tool| json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.schema }))).to_string()
}
