//! What tells crawlers and agents of the public pages and actions: of one app, or at the root of all.

use std::sync::Arc;

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_domain::{Code, Result};
use dispatchd_workspace::{App, Crawlers, Workspace};

use super::public::{Entry, cached};
use crate::{show::render, visit::Visit};

/// The names under which their makers gather text to train models on.
const TRAINERS: [&str; 8] = [
    "GPTBot",
    "ClaudeBot",
    "CCBot",
    "Google-Extended",
    "Applebot-Extended",
    "Bytespider",
    "Meta-ExternalAgent",
    "Amazonbot",
];

#[derive(Template)]
#[template(path = "public/sitemap.xml")]
struct Sitemap<'a> {
    entries: Vec<Entry<'a>>,
}

pub(crate) async fn llms(v: &Visit) -> Result<HttpResponse> {
    let (revision, root) = (v.gateway.agents.revision(), v.gateway.root_url(&v.request));
    let apps = apps(v, &revision.workspace)?;
    let mut text = heading(v, &revision.workspace, &apps);
    for app in apps {
        text += &format!("\n## {}\n\n", app.name);
        for Entry { article, mirror, .. } in entries(&root, &[app]) {
            text += &item(&article.title, &mirror, &article.description);
        }
        if app.has_public_actions() {
            let base = format!("{root}/apps/{}", app.name);
            text += &item(
                "OpenAPI",
                &format!("{base}/openapi.json"),
                "The actions that anyone may call.",
            );
            text += &item("MCP", &format!("{base}/mcp/public"), "The same, as tools.");
            text += &item(
                "Agent card",
                &format!("{base}/.well-known/agent-card.json"),
                "The same, over A2A.",
            );
        }
    }
    Ok(plain(text))
}

pub(crate) async fn llms_full(v: &Visit) -> Result<HttpResponse> {
    let (revision, root) = (v.gateway.agents.revision(), v.gateway.root_url(&v.request));
    let apps = apps(v, &revision.workspace)?;
    let pages = entries(&root, &apps).into_iter().map(|Entry { article, url, .. }| {
        format!("\n---\n\nSource: {url}\n\n{}", article.markdown)
    });
    Ok(plain(heading(v, &revision.workspace, &apps) + &String::from_iter(pages)))
}

pub(crate) async fn sitemap(v: &Visit) -> Result<HttpResponse> {
    let (revision, root) = (v.gateway.agents.revision(), v.gateway.root_url(&v.request));
    let xml = render(&Sitemap { entries: entries(&root, &apps(v, &revision.workspace)?) })?;
    Ok(cached(HttpResponse::Ok().content_type("application/xml").body(xml.into_string())))
}

/// Crawlers read only the root's, so an app's is the same.
pub(crate) async fn robots(v: &Visit) -> Result<HttpResponse> {
    let (workspace, root) =
        (&v.gateway.agents.revision().workspace, v.gateway.root_url(&v.request));
    let open = workspace
        .apps
        .values()
        .filter(|app| is_open(app) && workspace.web.crawlers != Crawlers::None);
    let mut allowed = Vec::from_iter(open.flat_map(|app| {
        ["public/", "llms", "openapi.json", "sitemap.xml"]
            .map(|path| format!("/apps/{}/{path}", app.name))
    }));
    if allowed.is_empty() {
        return Ok(plain("User-agent: *\nDisallow: /\n".to_owned()));
    }
    allowed.extend(["/assets/", "/llms", "/sitemap.xml"].map(str::to_owned));
    let trainers = match workspace.web.crawlers {
        Crawlers::NoTraining => {
            String::from_iter(TRAINERS.map(|name| format!("User-agent: {name}\n")))
                + "Disallow: /\n\n"
        }
        Crawlers::All | Crawlers::None => String::new(),
    };
    let allowed = String::from_iter(allowed.iter().map(|path| format!("Allow: {path}\n")));
    Ok(plain(format!(
        "{trainers}User-agent: *\n{allowed}Disallow: /\n\nSitemap: {root}/sitemap.xml\n"
    )))
}

fn is_open(app: &App) -> bool {
    !app.public.articles.is_empty() || app.has_public_actions()
}

fn apps<'a>(v: &Visit, workspace: &'a Workspace) -> Result<Vec<&'a Arc<App>>> {
    let is_meant = |app: &&Arc<App>| {
        is_open(app)
            && v.request.match_info().get("app").is_none_or(|name| name == app.name.as_str())
    };
    let apps = Vec::from_iter(workspace.apps.values().filter(is_meant));
    if apps.is_empty() { Err(Code::NotFound.because("Nothing is public here.")) } else { Ok(apps) }
}

fn entries<'a>(root: &str, apps: &[&'a Arc<App>]) -> Vec<Entry<'a>> {
    apps.iter()
        .flat_map(|app| {
            app.public
                .articles
                .iter()
                .map(|(address, article)| Entry::new(root, app, (address, article)))
        })
        .collect()
}

fn heading(v: &Visit, workspace: &Workspace, apps: &[&Arc<App>]) -> String {
    let name = match apps {
        [only] => only.name.to_string(),
        _ if workspace.name == "default" => v.request.connection_info().host().to_owned(),
        _ => workspace.name.clone(),
    };
    format!(
        "# {name}\n\n> {}\n",
        Vec::from_iter(apps.iter().flat_map(|app| app.description.split_whitespace())).join(" ")
    )
}

fn item(title: &str, url: &str, about: &str) -> String {
    let title = title.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    format!("- [{title}]({url}){}{about}\n", if about.is_empty() { "" } else { ": " })
}

fn plain(text: String) -> HttpResponse {
    cached(HttpResponse::Ok().content_type("text/plain; charset=utf-8").body(text))
}
