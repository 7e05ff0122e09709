//! `mcpApp`: a page that an MCP host shows for an action's result.

use dispatchd_domain::Origin;
use schemars::JsonSchema;
use serde::Deserialize;

use super::script::beside;
use crate::{document::Document, egress::origins, problem::flaw};

#[derive(Debug, Default)]
pub struct View {
    pub html: String,
    /// The origins that it may call, and those from which it may load scripts, styles and images.
    pub connects_to: Vec<String>,
    pub loads_from: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum ViewKey {
    File(String),
    Map(ViewFile),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields, extend("required" = ["html"]))]
pub(super) struct ViewFile {
    /// The name of an HTML file beside this one.
    html: String,
    /// A list of the origins that it may call.
    connect_domains: Option<Vec<String>>,
    /// A list of the origins from which it may load scripts, styles and images.
    resource_domains: Option<Vec<String>>,
}

impl ViewKey {
    /// With the path of its HTML, which is still to be read.
    pub(super) fn resolve(
        self,
        action: &str,
        document: &mut Document<'_>,
    ) -> Option<(String, View)> {
        let file = match self {
            Self::File(html) => ViewFile { html, ..ViewFile::default() },
            Self::Map(file) => file,
        };
        let mut list =
            |place, given| origins(document, place, given).iter().map(Origin::to_string).collect();
        let view = View {
            html: String::new(),
            connects_to: list("/mcpApp/connectDomains", file.connect_domains),
            loads_from: list("/mcpApp/resourceDomains", file.resource_domains),
        };
        let wrong = || {
            flaw(
                "`mcpApp` does not name an HTML file",
                "Give the name of one beside this file, such as order.html.",
            )
        };
        Some((
            document
                .check("/mcpApp", beside(action, &file.html, ["html", "htm"]).ok_or_else(wrong))?,
            view,
        ))
    }
}
