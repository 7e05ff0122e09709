//! `tools` and `toolsOff`: which built-in tools an app's agents have.

use std::collections::BTreeSet;

use dispatchd_domain::BuiltIn;

use crate::{document::Document, front_matter::Names, problem::unknown};

/// These are off unless `tools` names them.
const GROUPS: [(&str, &[BuiltIn]); 4] = [
    ("sandbox", &BuiltIn::IN_THE_SANDBOX),
    ("code", &[BuiltIn::RunCode]),
    ("web", &[BuiltIn::WebRequest]),
    ("extensions", &[BuiltIn::Extensions]),
];

pub(crate) fn off_by_default() -> BTreeSet<BuiltIn> {
    GROUPS.into_iter().flat_map(|(_, tools)| tools).copied().collect()
}

pub(crate) fn tools_off(
    document: &mut Document<'_>,
    on: Option<Names>,
    given: Option<Names>,
) -> BTreeSet<BuiltIn> {
    let mut off = off_by_default();
    for (place, name) in on.into_iter().flat_map(|names| names.placed("/tools")) {
        match GROUPS.iter().find(|(group, _)| name.eq_ignore_ascii_case(group)) {
            Some((_, tools)) => off.retain(|tool| !tools.contains(tool)),
            None => document
                .error(&place, unknown("group of tools", &name, GROUPS.map(|(group, _)| group))),
        }
    }
    let chosen = &off_by_default() - &off;
    for (place, name) in given.into_iter().flat_map(|names| names.placed("/toolsOff")) {
        match BuiltIn::named(&name.to_lowercase()) {
            Some(tool) => off.extend([tool]),
            None if name.eq_ignore_ascii_case("all") => off.extend(
                BuiltIn::ALL.into_iter().filter(|tool| !chosen.contains(tool) && !tool.is_action()),
            ),
            None => document
                .error(&place, unknown("built-in tool", &name, BuiltIn::ALL.map(BuiltIn::name))),
        }
    }
    off
}
