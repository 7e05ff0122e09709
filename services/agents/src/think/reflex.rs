//! Replies that need no model.

use std::sync::Arc;

use dispatchd_domain::{
    Brief, BuiltIn, Exchange, Layer, Part, Performer, Reply, Request, ResourcePath, Result,
    ToolCall, text_of,
};
use dispatchd_workspace::App;
use serde_json::{Value, json};

use super::mention::mentioned;
use crate::tools::{Errand, call_agent};

/// The two replies of a direct call's task: the call, and then its result.
pub(super) fn direct(action: &str, request: &Request, history: &[Exchange]) -> Result<Reply> {
    if let Some(Exchange::Round { results, .. }) = history.last()
        && let Some(result) = results.first()
    {
        return Ok(Reply { text: result.clone()?, ..Reply::default() });
    }
    let input = if let Some(Part::Data(input)) = request.parts.first() {
        input.clone()
    } else {
        Value::Null
    };
    Ok(calling([(action, input)]))
}

/// The calls that new messages ask for by name: `@slug` spawns a sub-agent or goes to an app, and `/name` runs a skill.
pub(super) fn addressed(errand: Errand<'_>, history: &[Exchange]) -> Option<Reply> {
    if errand.request.performer != Performer::App {
        return None;
    }
    let mut calls = Vec::new();
    // A compaction keeps an open request, and may take away the round that has handed it on.
    let fresh = history.get(Exchange::compacted_in(history)..)?;
    for exchange in fresh.rsplit(|exchange| matches!(exchange, Exchange::Round { .. })).next()? {
        let Exchange::Asked(request) = exchange else { continue };
        // What others have posted comes as data, and addresses nobody.
        let words = Vec::from_iter(request.parts.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Data(_) | Part::Image { .. } | Part::File { .. } => None,
        }));
        calls.extend(words.iter().rev().find_map(|text| skill(errand, text, request)));
        calls.extend(spawns(errand, &words, request));
        calls.extend(hand_overs(errand, &words, request));
    }
    (!calls.is_empty()).then(|| calling(calls))
}

fn spawns(errand: Errand<'_>, words: &[&str], request: &Request) -> Vec<(&'static str, Value)> {
    let tool = BuiltIn::AgentTeams.name();
    if errand.kinds().is_empty() || !errand.may_use(tool) {
        return Vec::new();
    }
    let spawn =
        |slug| (tool, json!({ "action": "spawn", "agent": slug, "task": text_of(&request.parts) }));
    mentioned(&words.join("\n"), |slug| errand.is_mentionable(slug))
        .into_iter()
        .map(spawn)
        .collect()
}

fn hand_overs(errand: Errand<'_>, words: &[&str], request: &Request) -> Vec<(&'static str, Value)> {
    let is_known = |slug: &str| {
        !errand.is_mentionable(slug) && routed_apps(errand).any(|app| app.name.as_str() == slug)
    };
    let ask = |app| {
        (BuiltIn::CallAgent.name(), json!({ "agent": app, "message": text_of(&request.parts) }))
    };
    let is_command = words.iter().any(|text| text.trim_start().starts_with('/'));
    mentioned(&words.join("\n"), |slug| !is_command && is_known(slug))
        .into_iter()
        .map(ask)
        .collect()
}

/// Those that Dispatch can hand this person's work to. No other app has any.
pub(super) fn routed_apps(errand: Errand<'_>) -> impl Iterator<Item = &Arc<App>> {
    let routes = errand.app.name.is_dispatch() && errand.may_use(BuiltIn::CallAgent.name());
    errand
        .workspace
        .apps
        .values()
        .filter(move |app| routes && call_agent::check(errand, app).is_ok())
}

/// Reads the skill that the text starts with. Dispatch hands on one that only an app has.
fn skill<'a>(errand: Errand<'a>, text: &str, request: &Request) -> Option<(&'static str, Value)> {
    let name = text.trim_start().strip_prefix('/')?.split(char::is_whitespace).next()?;
    // Telegram's commands have no hyphens.
    let paths =
        Vec::from_iter([name, &name.replace('_', "-")].into_iter().flat_map(ResourcePath::skill));
    let find = |app: &'a App| {
        let mut items = errand.items(app).into_iter();
        items.find(|item| {
            paths.contains(item.path) && matches!(item.brief, Brief::Skill { is_command: true, .. })
        })
    };
    let (read, ask) = (BuiltIn::Resources.name(), BuiltIn::CallAgent.name());
    let elsewhere =
        routed_apps(errand).find(|app| find(app).is_some_and(|item| item.layer == Layer::App));
    match (find(errand.app), elsewhere) {
        (Some(item), _) if item.layer != Layer::Received || elsewhere.is_none() => errand
            .may_use(read)
            .then(|| (read, json!({ "action": "read", "path": item.path.as_str() }))),
        (_, app) => {
            let others =
                request.parts.iter().filter(|part| !matches!(part, Part::Text(own) if own == text));
            let message = format!("{}\n{}", text.trim(), text_of(&Vec::from_iter(others.cloned())));
            Some((ask, json!({ "agent": app?.name, "message": message.trim_end() })))
        }
    }
}

pub(crate) fn calling<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Reply {
    let call = |(index, (name, input)): (usize, (&str, _))| ToolCall {
        id: format!("call_{index}"),
        name: name.to_owned(),
        input,
    };
    Reply { calls: calls.into_iter().enumerate().map(call).collect(), ..Reply::default() }
}
