//! `extensions`: an agent makes a small app, and shows it in the chat. Each is a resource.

use dispatchd_domain::{BuiltIn, CallResult, Code, Layer, Link, ResourcePath, Result, Widget};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use serde_json::{Value, json};

use super::{
    Due, Errand, artifact, invalid, object_of, optional_text,
    resources::{self, Wish},
    text,
};
use crate::{Agents, resources::Change};

const TOOL: BuiltIn = BuiltIn::Extensions;
const ACTIONS: [&str; 6] = ["list", "read", "write", "replace", "show", "delete"];

const DESCRIPTION: &str = "Makes small HTML apps for the person, and shows them in the chat. `content` is the inside of a <body>, with plain styles and Alpine.js. \
    It has no network but these async functions: appAction(name, input) calls one of this app's actions; extensionFetch(url, {method, headers, body}) gives {ok, status, json(), text()}; \
    extensionData.set(collection, id, value), .get(collection, id), .list(collection) and .remove(collection, id) keep its data, and a row's `data` is text. \
    sendToAgentChat(text) drafts a message to you. `write` and `replace` also show it. `replace` puts `content` in the place of `find`.";

pub(super) fn tool() -> Tool {
    let properties = json!({
        "action": { "type": "string", "enum": ACTIONS },
        "name": { "type": "string", "description": "Such as open-orders." },
        "content": { "type": "string" },
        "find": { "type": "string" },
        "scope": { "type": "string", "enum": ["personal", "shared"] },
    });
    Tool {
        name: TOOL.to_string(),
        description: DESCRIPTION.to_owned(),
        schema: object_of(properties, &["action"]),
    }
}

pub(super) fn plan(errand: Errand<'_>, input: &Value) -> Result<Plan> {
    resources::plan_wish(errand, read(errand, input)?, input)
}

pub(super) async fn run(agents: &Agents, errand: Errand<'_>, due: &Due) -> CallResult {
    let input = due.call.target().1;
    let said = resources::grant(agents, errand, read(errand, input)?, due).await?;
    let said = match text(TOOL, input, "action")? {
        "show" => "It exists.".to_owned(),
        "write" | "replace" => said,
        _ => return Ok(said),
    };
    let name = path(input)?.name().to_owned();
    let page = format!("/apps/{}/extensions/{name}", errand.app.name);
    let link = Link {
        label: format!("Open {name}"),
        url: format!("{}{page}", agents.pages_url(agents.home_url())),
    };
    let widget = Widget { link: Some(link), extension: Some(page), ..Widget::default() };
    artifact::show(agents, errand.request, &due.id.to_string(), &name, widget).await;
    Ok(format!("{said} The person is shown it with your answer."))
}

fn read<'a>(errand: Errand<'_>, input: &'a Value) -> Result<Wish<'a>> {
    let content =
        || input["content"].as_str().ok_or_else(|| invalid(TOOL, "`content` must be text"));
    let change = match text(TOOL, input, "action")? {
        "list" => return Ok(Wish::List { folder: "extensions/", layer: None }),
        "read" | "show" => return Ok(Wish::Read { path: path(input)?, layer: None }),
        "write" => Change::Write(content()?),
        "replace" => Change::Replace { find: text(TOOL, input, "find")?, with: content()? },
        "delete" => Change::Delete,
        _ => return Err(invalid(TOOL, &format!("`action` must be one of {}", ACTIONS.join(", ")))),
    };
    let layer = match optional_text(TOOL, input, "scope")? {
        Some("shared") => Layer::Shared,
        Some("personal") | None if errand.request.is_public() => {
            return Err(Code::Forbidden.because("A personal extension is not changed from a chat that others can read. The person can write to you directly."));
        }
        Some("personal") | None => Layer::Personal,
        Some(_) => return Err(invalid(TOOL, "`scope` must be personal or shared")),
    };
    Ok(Wish::Change { path: path(input)?, layer, change })
}

fn path(input: &Value) -> Result<ResourcePath> {
    let name = text(TOOL, input, "name")?.trim().to_lowercase().replace(' ', "-");
    match dispatchd_workspace::is_plain_name(&name) {
        true => ResourcePath::extension(&name),
        false => Err(invalid(
            TOOL,
            "`name` must be up to 40 of a-z, 0-9, - and _, and start with a letter",
        )),
    }
}
