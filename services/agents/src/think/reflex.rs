//! Replies that need no model.

use dispatchd_domain::{
    BuiltIn, Exchange, Part, Performer, Reply, Request, Result, ToolCall, text_of,
};
use serde_json::{Value, json};

use super::mention::mentioned;
use crate::tools::Errand;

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

/// Hands each new message to the sub-agents that it addresses as `@slug`.
pub(super) fn mentions(errand: Errand<'_>, history: &[Exchange]) -> Option<Reply> {
    let (tool, profiles) = (BuiltIn::AgentTeams.name(), &errand.app.profiles);
    if profiles.is_empty() || errand.request.performer != Performer::App || !errand.may_use(tool) {
        return None;
    }
    let mut spawns = Vec::new();
    // A compaction keeps an open request, and may take away the round that has handed it on.
    let fresh = history.get(Exchange::compacted_in(history)..)?;
    for exchange in fresh.rsplit(|exchange| matches!(exchange, Exchange::Round { .. })).next()? {
        let Exchange::Asked(request) = exchange else { continue };
        let task = text_of(&request.parts);
        // What others have posted comes as data, and addresses nobody.
        let words = request.parts.iter().filter(|part| matches!(part, Part::Text(_)));
        let slugs = mentioned(&text_of(&Vec::from_iter(words.cloned())), |slug| {
            profiles.contains_key(slug)
        });
        spawns.extend(
            slugs
                .into_iter()
                .map(|slug| (tool, json!({ "action": "spawn", "agent": slug, "task": task }))),
        );
    }
    (!spawns.is_empty()).then(|| calling(spawns))
}

pub(crate) fn calling<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Reply {
    let call = |(index, (name, input)): (usize, (&str, _))| ToolCall {
        id: format!("call_{index}"),
        name: name.to_owned(),
        input,
    };
    Reply { calls: calls.into_iter().enumerate().map(call).collect(), ..Reply::default() }
}
