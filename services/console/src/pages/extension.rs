//! An extension: its page, its sandboxed frame, and what the page asks for it.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_agents::{ExtensionScope, Opened};
use dispatchd_domain::{Code, Layer, Result};
use dispatchd_gateway::header;
use dispatchd_store::ExtensionItem;
use dispatchd_workspace::WebConfig;
use serde_json::{Value, json};

use super::workspace::editor_link;
use crate::{
    serve::under,
    shell::Shell,
    visit::{Visit, page},
};

const USUAL_COUNT: u16 = 100;
const MOST: u16 = 1000;

#[derive(Template)]
#[template(path = "extension.html")]
struct ExtensionPage<'a> {
    v: &'a Visit,
    shell: Shell,
    editor: String,
}

#[derive(Template)]
#[template(path = "extension_frame.html")]
struct Frame<'a> {
    name: &'a str,
    web: &'a WebConfig,
    html: &'a str,
}

impl Frame<'_> {
    const BRIDGE: &'static str = include_str!("../../inline/extension.js");
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (Opened { id, layer, .. }, app) = (open(v).await?, v.segment("app"));
    let shell = v.shell(app, id.path.name()).await?.within(app);
    page(&ExtensionPage { v, shell, editor: editor_link(app, id.path.as_str(), layer.as_str()) })
}

pub(crate) async fn frame(v: &Visit) -> Result<HttpResponse> {
    // By itself it would be a page of anyone's making at our address.
    if header(&v.request, "sec-fetch-dest").is_some_and(|place| place != "iframe") {
        return Ok(v.go(v.request.path().trim_end_matches("/frame")));
    }
    let (opened, web, root) =
        (open(v).await?, &v.session()?.workspace().web, v.gateway.root_url(&v.request));
    let alpine = web.alpine_url.split(['?', '#', ';', ',']).next().unwrap_or_default();
    let policy = format!(
        "sandbox allow-scripts allow-forms; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' {alpine}; style-src 'unsafe-inline' {root}/assets/base.css; \
         img-src data: blob:; form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
    );
    under(&policy, page(&Frame { name: opened.id.path.name(), web, html: &opened.html })?)
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (opened, form) = (open(v).await?, &v.form);
    let (collection, id) = (form.raw("collection"), form.raw("id"));
    let scopes: &[_] = match form.text("scope") {
        "" | "user" => &[ExtensionScope::Person],
        "org" => &[ExtensionScope::Everyone],
        "all" if v.deed() == "list" => &[ExtensionScope::Person, ExtensionScope::Everyone],
        _ => return Err(form.wrong("scope")),
    };
    Ok(HttpResponse::Ok().json(match (v.deed(), scopes) {
        ("open", _) => json!({ "name": opened.id.path.name(), "from": (opened.layer == Layer::Received).then_some(&opened.id.owner) }),
        ("fetch", _) => {
            let request = serde_json::from_str(form.text("request")).map_err(|_| form.wrong("request"))?;
            json!(opened.fetch(&request).await?)
        }
        ("list", _) => {
            let (mut rows, most) = (Vec::new(), form.parsed("limit")?.unwrap_or(USUAL_COUNT).min(MOST));
            for scope in scopes {
                let items = opened.items(*scope, collection, Some(id).filter(|id| !id.is_empty()), most).await?;
                rows.extend(items.into_iter().map(|item| row(item, collection, *scope)));
            }
            rows.into()
        }
        ("set", [scope]) => opened.set(*scope, collection, id, Some(form.raw("data"))).await.map(|()| json!({ "id": id, "collection": collection }))?,
        ("remove", [scope]) => opened.set(*scope, collection, id, None).await.map(|()| json!({ "ok": true }))?,
        _ => return Err(Code::InvalidInput.because("An extension can only fetch, and list, set and remove its data.")),
    }))
}

async fn open(v: &Visit) -> Result<Opened<'_>> {
    let session = v.session()?;
    let workspace = session.workspace();
    v.gateway
        .agents
        .extension(
            workspace,
            workspace.app(v.segment("app"))?,
            &session.caller().member,
            v.segment("name"),
        )
        .await
}

/// In the shape that agent-native's extensions know.
fn row(
    ExtensionItem { id, data, created_at, updated_at }: ExtensionItem,
    collection: &str,
    scope: ExtensionScope,
) -> Value {
    let [created_at, updated_at] = [created_at, updated_at]
        .map(|at| jiff::Timestamp::from_millisecond(at.0).unwrap_or_default().to_string());
    let scope = if scope == ExtensionScope::Person { "user" } else { "org" };
    json!({ "id": id, "collection": collection, "data": data, "scope": scope, "created_at": created_at, "updated_at": updated_at })
}
