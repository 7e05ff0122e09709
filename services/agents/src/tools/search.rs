//! `tool-search` and `call-tool`, which stand in for a long list of actions.

use dispatchd_domain::BuiltIn;
use dispatchd_models::Tool;
use serde_json::{Value, json};

use super::{Errand, action, object_of};
use crate::rank::Query;

/// Past this many, a list costs more and is chosen from worse than a search.
const MAX_LISTED: usize = 40;
const MAX_FOUND: usize = 8;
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
    let asked = input["query"].as_str().unwrap_or_default();
    let query = Query::new(asked);
    let hits = errand
        .actions()
        .filter_map(|action| Some((query.hits(&action.name, &action.description)?, action)));
    let ranked = Vec::from_iter(query.rank(hits.collect()));
    if ranked.is_empty() {
        let names =
            Vec::from_iter(errand.actions().take(MAX_NAMES).map(|action| action.name.as_str()))
                .join(", ");
        let lead = if asked.trim().is_empty() { "" } else { "No tool matches that. " };
        return format!("{lead}Search for one of these names to get its schema: {names}");
    }
    let found = ranked.into_iter().take(MAX_FOUND).map(action::tool);
    Value::from_iter(found.map(|tool| json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.schema }))).to_string()
}
