//! `egress`: the private addresses that a URL from outside may lead to.

use std::collections::BTreeSet;

use dispatchd_domain::Origin;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::{
    document::{Document, pointer},
    problem::flaw,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct EgressFile {
    /// A list of the origins, such as http://10.0.0.7:8080, that an address from a caller, a model or another server may lead to.
    allow_private: Option<Vec<String>>,
    /// false keeps people from adding MCP servers for themselves.
    pub(crate) personal_servers: Option<bool>,
}

impl EgressFile {
    pub(crate) fn resolve(self, document: &mut Document<'_>) -> BTreeSet<Origin> {
        origins(document, "/egress/allowPrivate", self.allow_private)
    }
}

pub(crate) fn origins(
    document: &mut Document<'_>,
    place: &str,
    list: Option<Vec<String>>,
) -> BTreeSet<Origin> {
    let origin = |(n, text): (usize, String)| {
        let remedy = "Write it like https://pay.example.com, with no wildcard and no path.";
        // A path would look like a limit, and be none.
        let parsed = text
            .parse()
            .ok()
            .filter(|_| Url::parse(text.trim()).is_ok_and(|url| url.path() == "/"));
        let parsed = parsed.ok_or_else(|| flaw(format!("`{text}` is not one origin"), remedy));
        document.check(&pointer(place, n), parsed)
    };
    list.into_iter().flatten().enumerate().filter_map(origin).collect()
}
