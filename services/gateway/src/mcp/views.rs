//! MCP Apps and deep links: what a host shows a person for a result.

use std::sync::Arc;

use dispatchd_domain::{Code, Link, Result, Scope};
use dispatchd_workspace::{Action, App, DeepLink, Template};
use rmcp::model::{CallToolResult, ContentBlock, Resource, ResourceContents};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Surface,
    handler::text,
    results::{of_action, structured},
};

pub(super) const SCHEME: &str = "ui://";
const MEDIA_TYPE: &str = "text/html;profile=mcp-app";

impl Surface {
    /// The address of its view, if it has one and the caller may have that.
    pub(super) fn view_of(&self, app: &App, action: &Action) -> Option<String> {
        let has_one = action.view.is_some() || action.chat_ui.is_some();
        (has_one && self.scopes.contains(&Scope::McpApps))
            .then(|| format!("{SCHEME}{}/{}", app.name, action.name))
    }

    pub(super) fn views(&self) -> Result<Vec<Resource>> {
        let listed = |(app, action): (&Arc<App>, &Arc<Action>)| {
            let uri = self.view_of(app, action)?;
            Some(typed(
                json!({ "uri": uri, "name": self.name_of(app, action), "mimeType": MEDIA_TYPE, "_meta": terms(action) }),
            ))
        };
        self.actions().filter_map(listed).collect()
    }

    pub(super) fn view(&self, uri: &str) -> Result<ResourceContents> {
        self.require(Scope::McpApps)?;
        let found =
            self.actions().find(|(app, action)| self.view_of(app, action).as_deref() == Some(uri));
        let (_, action) = found.ok_or_else(|| Code::NotFound.because("There is no such view."))?;
        let html = action
            .view
            .as_ref()
            .map_or_else(self.gateway.painter.page, |view| Ok(view.html.clone()))?;
        typed(json!({ "uri": uri, "mimeType": MEDIA_TYPE, "text": html, "_meta": terms(action) }))
    }

    /// With its link, and with what the view of a table or a chart shows.
    pub(super) fn result_of(
        &self,
        app: &App,
        action: &Action,
        input: &Value,
        output: Value,
    ) -> Result<CallToolResult> {
        let shown = action.shown((&self.root_url, &app.name), input, &output);
        let mut result = of_action(action, output)?;
        let Some(widget) = shown else { return Ok(result) };
        let mut meta = json!({});
        if let Some(Link { label, url }) = &widget.link {
            result.content.push(ContentBlock::text(format!("{label}: {url}")));
            meta["agent-native/openLink"] = json!({ "label": label, "webUrl": url });
        }
        if action.view.is_none() && self.view_of(app, action).is_some() {
            meta["dispatchd/html"] = (self.gateway.painter.widget)(&widget)?.into();
        }
        result.meta = Some(typed(meta)?);
        Ok(result)
    }

    pub(super) fn open_app(&self, input: &Value) -> Result<CallToolResult> {
        let app = self.app_named(text(input, "app")?)?;
        let view = input["view"].as_str().unwrap_or_default();
        let link = DeepLink::open(&self.root_url, &app.name, view)
            .filter(|_| view.is_empty() || app.pages.has_view(view));
        let mut url = link.ok_or_else(|| {
            Code::NotFound.because(format!(
                "{} has no such view. It has: {}.",
                app.name,
                Vec::from_iter(app.pages.paths().chain(["its chat, with no `view`"])).join(", ")
            ))
        })?;
        for (name, value) in input["params"].as_object().into_iter().flatten() {
            if DeepLink::RESERVED.contains(&name.as_str()) {
                return Err(
                    Code::InvalidInput.because(format!("`{name}` cannot be among the `params`."))
                );
            }
            url.query_pairs_mut().append_pair(name, &Template::text_of(value));
        }
        Ok(structured(
            format!("Open in {}: {url}", app.name),
            json!({ "app": app.name, "view": view, "url": url.as_str() }),
        ))
    }
}

/// What the host is to let the view reach.
fn terms(action: &Action) -> Value {
    let csp = action.view.as_ref().map(
        |view| json!({ "connectDomains": view.connects_to, "resourceDomains": view.loads_from }),
    );
    json!({ "ui": { "csp": csp.unwrap_or_else(|| json!({})), "prefersBorder": action.view.is_some() } })
}

fn typed<T: DeserializeOwned>(wire: Value) -> Result<T> {
    serde_json::from_value(wire)
        .map_err(|error| Code::Internal.because(format!("A view cannot be described: {error}")))
}
