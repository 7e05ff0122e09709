//! `tool-search` and `call-tool`, which stand in for a long list of actions and for the tools of MCP servers.

use std::sync::Arc;

use dispatchd_actions::Halt;
use dispatchd_domain::{BuiltIn, Result, abridge};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use dispatchd_workspace::{Action, Service};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{Due, Errand, REPEATABLE, Ran, action, halt::pause_for, object_of};
use crate::{rank::Query, scene::Scene};

const SEARCH: BuiltIn = BuiltIn::ToolSearch;
const CALL: BuiltIn = BuiltIn::CallTool;
/// Past this many, a list costs more and is chosen from worse than a search.
const MAX_LISTED: usize = 40;
const MAX_FOUND: usize = 8;
const MAX_NAMES: usize = 1000;
const ABOUT_BYTES: usize = 200;

/// A tool that can be found.
enum Entry<'a> {
    Own(&'a Action),
    Listed(&'a Arc<Service>, &'a Value),
}

/// The agent's actions, or the two tools in their place or beside them.
pub(super) fn tools(errand: Errand<'_>) -> Vec<Tool> {
    let count = errand.actions().count();
    let is_long = count > MAX_LISTED && errand.may_search();
    let mut tools =
        Vec::from_iter(errand.actions().filter(|_| !is_long).map(|action| action::tool(action)));
    let about = |service: Arc<Service>| {
        format!("\n- {}: {}", service.name, abridge(&service.description, ABOUT_BYTES))
    };
    let servers = String::from_iter(errand.servers().map(about));
    let description = match (is_long, servers.is_empty()) {
        (false, true) => return tools,
        (true, true) => format!(
            "Finds tools among {count} that are not listed here, each with the schema of its input."
        ),
        (_, false) => format!(
            "Finds tools that are not listed here, each with the schema of its input. To look in one of these connections, put its name in the query:{servers}"
        ),
    };
    let query = json!({ "query": { "type": "string", "description": "A few words on what is to be done. Without it, all the names are listed." } });
    let input = json!({ "name": { "type": "string" }, "input": { "type": "object", "description": "As the tool's schema says." } });
    tools.push(Tool { name: SEARCH.to_string(), description, schema: object_of(query, &[]) });
    tools.push(Tool {
        name: CALL.to_string(),
        description: format!("Calls a tool that {SEARCH} has found."),
        schema: object_of(input, &["name"]),
    });
    tools
}

pub(super) fn plan(errand: Errand<'_>, input: &Value) -> Plan {
    if errand.servers().next().is_some() {
        REPEATABLE
    } else {
        Plan::Give(Ok(find(errand, input, &[], Vec::new())))
    }
}

/// Only a connection that the query names, or the only one, has the person sign in.
pub(super) async fn run(scene: Scene<'_>, errand: Errand<'_>, due: &Due) -> Result<Ran> {
    let (input, servers) = (due.call.target().1, Vec::from_iter(errand.servers()));
    let asked = input["query"].as_str().unwrap_or_default().to_lowercase();
    let is_named = |service: &Service| {
        asked
            .split(|c: char| !c.is_alphanumeric() && !"-_".contains(c))
            .any(|word| word == service.name || service.own_name(word).is_some())
    };
    let is_alone = servers.len() == 1 && errand.actions().count() <= MAX_LISTED;
    let lists = join_all(servers.iter().map(|service| async move {
        if is_alone || is_named(service) {
            scene.tools_of(service, None).await
        } else {
            scene.tools_if_quick(service).await
        }
    }));
    let (mut listed, mut notes) = (Vec::new(), Vec::new());
    for (service, list) in servers.iter().zip(lists.await) {
        match list {
            Ok(tools) => listed.push((service.clone(), tools)),
            Err(halt @ Halt::SignIn { .. }) if is_alone || is_named(service) => return pause_for(scene.agents, errand, due, halt, true),
            Err(Halt::SignIn { connection, .. }) => notes.push(format!("{connection} was not searched, since it needs a sign-in. A query with its name asks the person for that.")),
            Err(halt) => notes.push(format!("{} was not searched. {}", service.name, scene.agents.give_up(&errand.request.principal, halt))),
        }
    }
    Ok(Ran::Gave(find(errand, input, &listed, notes)))
}

fn find(
    errand: Errand<'_>,
    input: &Value,
    listed: &[(Arc<Service>, Arc<[Value]>)],
    mut notes: Vec<String>,
) -> String {
    let asked = input["query"].as_str().unwrap_or_default();
    let theirs = listed.iter().flat_map(|(service, tools)| {
        tools.iter().map(move |tool| {
            (service.tool_name(tool["name"].as_str().unwrap_or_default()), service, tool)
        })
    });
    let theirs = theirs
        .filter(|(name, service, _)| errand.may_use_tool_of(service, name))
        .map(|(name, service, tool)| (name, Entry::Listed(service, tool)));
    let (all, query) = (
        Vec::from_iter(
            errand.actions().map(|action| (action.name.clone(), Entry::Own(action))).chain(theirs),
        ),
        Query::new(asked),
    );
    let hits = all
        .iter()
        .filter_map(|(name, entry)| Some((query.hits(name, entry.description())?, entry)));
    let mut found = Vec::new();
    for entry in query.rank(hits.collect()).take(MAX_FOUND) {
        match entry.tool() {
            Ok(tool) => found.push(json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.schema })),
            Err(unusable) => notes.push(unusable.message),
        }
    }
    if found.is_empty() {
        let names =
            Vec::from_iter(all.iter().take(MAX_NAMES).map(|(name, _)| name.as_str())).join(", ");
        let lead = if asked.trim().is_empty() { "" } else { "No tool matches that. " };
        return [format!("{lead}Search for one of these names to get its schema: {names}")]
            .into_iter()
            .chain(notes)
            .collect::<Vec<_>>()
            .join("\n");
    }
    Value::from_iter(found.into_iter().chain(notes.into_iter().map(|note| json!({ "note": note }))))
        .to_string()
}

impl Entry<'_> {
    fn description(&self) -> &str {
        match self {
            Self::Own(action) => &action.description,
            Self::Listed(_, tool) => tool["description"].as_str().unwrap_or_default(),
        }
    }

    fn tool(&self) -> Result<Tool> {
        match self {
            Self::Own(action) => Ok(action::tool(action)),
            Self::Listed(service, tool) => Ok(action::tool(&service.tool(tool)?)),
        }
    }
}
