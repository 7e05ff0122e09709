//! The tools that a caller is offered.

use std::sync::Arc;

use dispatchd_agents::Query;
use dispatchd_domain::Scope;
use dispatchd_workspace::{Action, App};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use serde_json::{Value, json};

use super::Surface;

const MAX_FOUND: usize = 8;
const MAX_NAMES: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Offer<'a> {
    Action(&'a Arc<App>, &'a Arc<Action>),
    Own(Own),
}

/// The tools that are no actions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Own {
    AskAgent,
    TaskStatus,
    ListApps,
    AskApp,
    OpenApp,
    Search,
    Call,
}

impl Own {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::AskAgent => "ask-agent",
            Self::TaskStatus => "task-status",
            Self::ListApps => "list_apps",
            Self::AskApp => "ask_app",
            Self::OpenApp => "open_app",
            Self::Search => "tool-search",
            Self::Call => "call-tool",
        }
    }
}

impl Surface {
    pub(super) fn tools(&self) -> Vec<Tool> {
        let actions = self
            .actions()
            .filter(|_| self.app.is_some() || self.is_full)
            .map(|(app, action)| Offer::Action(app, action));
        let is_its_own = |own: &&Own| matches!(self.offer(own.name()), Some(Offer::Own(_)));
        let own = self.own_tools().iter().filter(is_its_own).copied().map(Offer::Own);
        own.chain(actions)
            .filter(|offer| self.is_in_scope(*offer))
            .map(|offer| self.describe(offer))
            .collect()
    }

    /// The root's actions can be called by name whether or not they are listed.
    pub(super) fn offer(&self, name: &str) -> Option<Offer<'_>> {
        let action = self.apps().find_map(|app| {
            let own = if self.app.is_some() {
                name
            } else {
                name.strip_prefix(app.name.as_str())?.strip_prefix("__")?
            };
            app.actions
                .get(own)
                .filter(|action| self.is_offered(action))
                .map(|action| Offer::Action(app, action))
        });
        action.or_else(|| {
            self.own_tools().iter().find(|own| own.name() == name).copied().map(Offer::Own)
        })
    }

    pub(super) fn search(&self, words: &str) -> Value {
        let all = Vec::from_iter(
            self.actions().filter(|(app, action)| self.is_in_scope(Offer::Action(app, action))),
        );
        let query = Query::new(words);
        let hits = all.iter().filter_map(|&(app, action)| {
            Some((
                query.hits(&self.name_of(app, action), &action.description)?,
                Offer::Action(app, action),
            ))
        });
        match Vec::from_iter(
            query.rank(hits.collect()).take(MAX_FOUND).map(|offer| self.describe(offer)),
        ) {
            none if none.is_empty() => {
                json!({ "tools": [], "names": Vec::from_iter(all.iter().take(MAX_NAMES).map(|(app, action)| self.name_of(app, action))) })
            }
            tools => json!({ "tools": tools }),
        }
    }

    pub(super) fn app_list(&self) -> Value {
        let about = |app: &Arc<App>| json!({ "name": app.name, "description": app.description, "views": Vec::from_iter(app.pages.paths()), "url": format!("{}/apps/{}/mcp", self.root_url, app.name) });
        json!({ "apps": Vec::from_iter(self.apps().map(about)) })
    }

    pub(super) fn describe(&self, offer: Offer<'_>) -> Tool {
        let (app, action) = match offer {
            Offer::Action(app, action) => (app, action),
            Offer::Own(own) => return self.describe_own(own),
        };
        let gate = if action.gate.is_some() {
            " Where it needs a person's approval, calling it gives the link for that."
        } else {
            ""
        };
        let hints = ToolAnnotations::new()
            .read_only(action.read_only)
            .idempotent(action.is_repeatable())
            .destructive(!action.read_only);
        let mut tool = Tool::new(
            self.name_of(app, action),
            format!("{}{gate}", action.description),
            object(action.input.json()),
        )
        .with_annotations(hints);
        tool.meta = self
            .view_of(app, action)
            .map(|uri| object(&json!({ "ui": { "resourceUri": uri } })).into());
        // Older clients take only an object's, and a file is no structure.
        match action
            .output
            .as_ref()
            .filter(|output| output.json()["type"] == "object" && !action.artifact)
        {
            Some(output) => tool.with_raw_output_schema(object(output.json()).into()),
            None => tool,
        }
    }

    fn describe_own(&self, own: Own) -> Tool {
        let text = |about: &str| json!({ "type": "string", "description": about });
        let (message, context) = (
            text("The request, in plain words."),
            text("From an earlier answer, to go on with that conversation."),
        );
        let (description, properties, required) = match own {
            Own::AskAgent => {
                let what = self
                    .app
                    .as_ref()
                    .map_or("It hands the request to the right app.", |app| &app.description);
                (
                    format!("Asks the agent, which works on its own with all its tools. {what}"),
                    json!({ "message": message, "contextId": context }),
                    json!(["message"]),
                )
            }
            Own::AskApp => (
                "Asks one app's agent, which works on its own with all its tools.".to_owned(),
                json!({ "app": text("Its name."), "message": message, "contextId": context }),
                json!(["app", "message"]),
            ),
            Own::OpenApp => (
                "Gives a link that opens an app for the person, at one of its views.".to_owned(),
                json!({ "app": text("Its name."), "view": text("One of its pages, as list_apps gives them."), "params": { "type": "object", "description": "The page's query." } }),
                json!(["app"]),
            ),
            Own::TaskStatus => (
                "Waits a while for a task that has not ended, and gives its result.".to_owned(),
                json!({ "taskId": text("As an earlier call gave it.") }),
                json!(["taskId"]),
            ),
            Own::ListApps => {
                ("Lists the apps, each with what it is for.".to_owned(), json!({}), json!([]))
            }
            Own::Search => (
                "Finds the apps' tools, each with the schema of its input.".to_owned(),
                json!({ "query": text("A few words on what is to be done. Without it, all the names are listed.") }),
                json!([]),
            ),
            Own::Call => (
                "Calls a tool that tool-search has found.".to_owned(),
                json!({ "name": text("Its name."), "input": { "type": "object" } }),
                json!(["name"]),
            ),
        };
        let is_read_only =
            matches!(own, Own::TaskStatus | Own::ListApps | Own::OpenApp | Own::Search)
                || !self.scopes.contains(&Scope::McpWrite);
        let schema =
            object(&json!({ "type": "object", "properties": properties, "required": required }));
        Tool::new(own.name(), description, schema)
            .with_annotations(ToolAnnotations::new().read_only(is_read_only))
    }

    fn own_tools(&self) -> &'static [Own] {
        match (&self.member, &self.app) {
            (None, _) => &[],
            (Some(_), Some(_)) => &[Own::AskAgent, Own::TaskStatus],
            (Some(_), None) => &[
                Own::ListApps,
                Own::AskApp,
                Own::OpenApp,
                Own::AskAgent,
                Own::Search,
                Own::Call,
                Own::TaskStatus,
            ],
        }
    }

    pub(super) fn actions(&self) -> impl Iterator<Item = (&Arc<App>, &Arc<Action>)> {
        self.apps()
            .flat_map(|app| app.actions.values().map(move |action| (app, action)))
            .filter(|(_, action)| self.is_offered(action))
    }

    fn is_offered(&self, action: &Action) -> bool {
        action.agent_tool
            && self
                .member
                .as_ref()
                .map_or(action.public.is_some(), |member| member.may(&action.allow))
    }

    /// `call-tool` takes that of the tool which it calls.
    pub(super) fn scope_for(&self, offer: Offer<'_>) -> Option<Scope> {
        match offer {
            Offer::Action(_, action) if action.read_only => Some(Scope::McpRead),
            Offer::Action(..) | Offer::Own(Own::AskAgent | Own::AskApp) => Some(Scope::McpWrite),
            Offer::Own(Own::TaskStatus) => Some(self.scope_for_tasks()),
            Offer::Own(Own::ListApps | Own::OpenApp | Own::Search | Own::Call) => None,
        }
    }

    fn is_in_scope(&self, offer: Offer<'_>) -> bool {
        self.scope_for(offer).is_none_or(|scope| self.scopes.contains(&scope))
    }

    pub(super) fn name_of(&self, app: &App, action: &Action) -> String {
        if self.app.is_some() {
            action.name.clone()
        } else {
            format!("{}__{}", app.name, action.name)
        }
    }
}

fn object(schema: &Value) -> JsonObject {
    schema.as_object().cloned().unwrap_or_default()
}
