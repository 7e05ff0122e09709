//! `view-screen` and `navigate`: the page that the person has open.

use dispatchd_domain::{BuiltIn, CallResult, Result};
use dispatchd_models::Tool;
use serde_json::{Map, Value, json};

use super::{Errand, invalid, object_of, text};
use crate::{
    Agents,
    navigation::{NAVIGATE, SECTIONS, page_at},
    outlasting,
};

/// The key that a page writes.
const NAVIGATION: &str = "navigation";

const MAX_LISTED: usize = 40;

pub(super) fn tools(errand: Errand<'_>) -> Vec<Tool> {
    if !errand.may_use(BuiltIn::ViewScreen.name()) && !errand.may_use(BuiltIn::Navigate.name()) {
        return Vec::new();
    }
    let apps = errand.workspace.apps.values();
    let apps = apps.filter(|app| {
        app.name == errand.app.name
            || (errand.app.name.is_dispatch() && errand.member.may(&app.allow))
    });
    let pages = apps
        .flat_map(|app| app.pages.paths().map(|path| format!("/apps/{}/pages/{path}", app.name)));
    let paths = Vec::from_iter(pages.take(MAX_LISTED).chain(
        SECTIONS[1..].iter().filter(|name| **name != "tasks").map(|name| format!("/{name}")),
    ));
    let path = json!({ "type": "string", "description": format!("With a query if need be. Such as {}.", paths.join(", ")) });
    vec![
        Tool {
            name: BuiltIn::ViewScreen.to_string(),
            description: "Tells which page the person has open, and what that page has said of itself, such as what is selected. \
                          Call it when they speak of \"this\" or \"here\".".to_owned(),
            schema: object_of(json!({}), &[]),
        },
        Tool { name: BuiltIn::Navigate.to_string(), description: "Opens a page in the person's browser.".to_owned(), schema: object_of(json!({ "path": path }), &["path"]) },
    ]
}

/// An app sees its own state. Dispatch, which routes, also sees where they are in any app.
pub(super) async fn view(agents: &Agents, Errand { app, member, .. }: Errand<'_>) -> CallResult {
    let (store, principal) = (&agents.store, &member.principal);
    let own = outlasting(|| store.state_list(principal, Some(&app.name), None)).await?;
    let mut state = Map::from_iter(own.into_iter().map(|record| (record.key, record.value)));
    state.shift_remove(NAVIGATE);
    let mut navigation = state.shift_remove(NAVIGATION);
    if app.name.is_dispatch() {
        let anywhere = outlasting(|| store.state_list(principal, None, Some(NAVIGATION))).await?;
        navigation = anywhere.into_iter().next().map(|record| record.value);
    }
    Ok(json!({ NAVIGATION: navigation, "state": state }).to_string())
}

pub(super) fn destination(
    Errand { workspace, app, member, .. }: Errand<'_>,
    input: &Value,
) -> Result<String> {
    page_at(workspace, app, member, text(BuiltIn::Navigate, input, "path")?).ok_or_else(|| {
        invalid(
            BuiltIn::Navigate,
            "`path` must be that of a page here, with its query percent-encoded",
        )
    })
}

pub(super) async fn navigate(agents: &Agents, errand: Errand<'_>, input: &Value) -> CallResult {
    let path = destination(errand, input)?;
    let order = json!({ "path": path });
    outlasting(|| agents.state_set(errand.member, errand.app, NAVIGATE, &order)).await?;
    Ok(format!("If the person has the console open, it is going to {path}."))
}
