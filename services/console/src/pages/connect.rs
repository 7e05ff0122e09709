//! Setting up an MCP client, and the clients that act for the reader.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_domain::{McpHost, Result};
use dispatchd_store::Token;
use serde_json::{Map, Value, json};

use crate::{
    shell::Shell,
    visit::{ALL, Visit, page},
};

#[derive(Template)]
#[template(path = "settings/connect.html")]
struct ConnectPage<'a> {
    v: &'a Visit,
    shell: Shell,
    /// The address of the server or of one app, and what to call it.
    base: String,
    name: String,
    clients: Vec<Token>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Connect").await?);
    let root = v.gateway.root_url(&v.request);
    let (base, name) = match shell.apps.iter().find(|app| app.name.as_str() == v.query.text("app"))
    {
        Some(app) => (format!("{root}/apps/{}", app.name), app.name.to_string()),
        None => (root, "dispatchd".to_owned()),
    };
    let mut clients = session.token_list(Some(&shell.email), &ALL).await?.items;
    clients.retain(|token| token.is_live() && token.resource.is_some());
    page(&ConnectPage { v, shell, base, name, clients })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let revoked = v.session()?.token_revoke(v.form.text("id")).await?;
    Ok(v.done(format!("{} can no longer act for you.", revoked.description)))
}

impl ConnectPage<'_> {
    /// Each host's file, with what to put in it and what to do then.
    fn snippets(&self) -> Vec<(McpHost, &'static str, String, String)> {
        let (url, name) = (format!("{}/mcp", self.base), &self.name);
        let snippet = |host: McpHost| {
            let fields = Map::from_iter(
                host.fields(&url).into_iter().map(|(key, value)| (key.to_owned(), value.into())),
            );
            let text = match host {
                McpHost::Codex => {
                    format!("[{}.{name}]\nurl = {}", host.list_key(), Value::from(url.as_str()))
                }
                _ => format!("{:#}", json!({ host.list_key(): { name: fields } })),
            };
            Some((host, host.project_file()?, text, host.sign_in(name)?))
        };
        McpHost::ALL.into_iter().filter_map(snippet).collect()
    }
}
