//! An app's public pages, each with its Markdown mirror and its JSON-LD.

use actix_web::{
    HttpResponse,
    http::header::{self, HeaderValue},
};
use askama::Template;
use dispatchd_domain::{Code, Result, percent_encoded};
use dispatchd_workspace::{App, Article, PageFile};
use pulldown_cmark::{Event, Options, Parser, Tag, html::push_html};
use serde_json::json;

use super::app::served;
use crate::{show::render, visit::Visit};

const MARKDOWN: &str = "text/markdown";

#[derive(Template)]
#[template(path = "public/page.html")]
struct Page<'a> {
    article: &'a Article,
    head: &'a str,
    body: String,
}

#[derive(Template)]
#[template(path = "public/head.html")]
struct Head<'a> {
    url: &'a str,
    mirror: &'a str,
    data: String,
}

/// One public page, with its addresses.
pub(super) struct Entry<'a> {
    pub(super) app: &'a App,
    pub(super) article: &'a Article,
    pub(super) url: String,
    pub(super) mirror: String,
}

impl<'a> Entry<'a> {
    pub(super) fn new(root: &str, app: &'a App, (address, article): (&str, &'a Article)) -> Self {
        let below = |path: &str| {
            format!(
                "{root}/apps/{}/public/{}",
                app.name,
                Vec::from_iter(path.split('/').map(percent_encoded)).join("/")
            )
        };
        Self { app, article, url: below(address), mirror: below(&format!("{}.md", article.stem)) }
    }

    fn html(&self, root: &str) -> Result<HttpResponse> {
        let Self { app, article, url, mirror } = self;
        let site = json!({ "@type": "WebSite", "name": app.name, "description": app.description, "url": format!("{root}/apps/{}/public/", app.name) });
        let data = json!({ "@context": "https://schema.org", "@type": "WebPage", "name": article.title, "description": article.description, "url": url, "isPartOf": site });

        // In a script, `</` would end it.
        let head = render(&Head { url, mirror, data: data.to_string().replace('<', "\\u003c") })?
            .into_string();
        let page = match article.html.as_ref().and_then(|path| app.public.files.get(path)) {
            Some(PageFile { bytes, scripts }) => {
                let end_of_head =
                    bytes.windows(7).position(|tag| tag.eq_ignore_ascii_case(b"</head>"));
                let (before, after) = bytes.split_at(end_of_head.unwrap_or(bytes.len()));
                PageFile {
                    bytes: [before, head.as_bytes(), after].concat(),
                    scripts: scripts.clone(),
                }
            }
            None => PageFile {
                bytes: render(&Page { article, head: &head, body: html_of(&article.markdown) })?
                    .into_string()
                    .into(),
                scripts: None,
            },
        };
        Ok(served("page.html", &page))
    }
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (revision, root, path) =
        (v.gateway.agents.revision(), v.gateway.root_url(&v.request), v.segment("path"));
    let missing = || Code::NotFound.because("There is no such page.");
    let app = revision.workspace.apps.get(v.segment("app")).ok_or_else(missing)?;
    let stem = path.strip_suffix(".md").map(|stem| stem.trim_end_matches(".html"));
    let is_meant = |(address, article): &(&String, &Article)| {
        stem == Some(&article.stem)
            || article.html.as_deref() == Some(path)
            || address.trim_end_matches('/') == path.trim_end_matches('/')
    };
    let Some((address, article)) = app
        .public
        .articles
        .get_key_value(path)
        .or_else(|| app.public.articles.iter().find(is_meant))
    else {
        return Ok(cached(served(path, app.public.files.get(path).ok_or_else(missing)?)));
    };

    let entry = Entry::new(&root, app, (address, article));
    let wants_markdown = dispatchd_gateway::header(&v.request, "accept")
        .is_some_and(|accepted| accepted.starts_with(MARKDOWN));
    let mut response = match stem.is_some() || wants_markdown {
        true => HttpResponse::Ok()
            .content_type(format!("{MARKDOWN}; charset=utf-8"))
            .body(article.markdown.clone()),
        // Its relative links work only at its one address.
        false if path != address || v.request.match_info().get("path").is_none() => {
            return Ok(v.go(&entry.url[root.len()..]));
        }
        false => entry.html(&root)?,
    };
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("accept"));
    Ok(cached(response))
}

pub(super) fn cached(mut response: HttpResponse) -> HttpResponse {
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("public, max-age=60"));
    response
}

/// It is the operator's own, so its HTML and its images stay. A link to another of its files leads to that page.
fn html_of(markdown: &str) -> String {
    let events = Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)
        .map(|event| match event {
            Event::Start(Tag::Link { link_type, dest_url, title, id })
                if !dest_url.contains(':') =>
            {
                let (path, fragment) =
                    dest_url.split_at(dest_url.find('#').unwrap_or(dest_url.len()));
                let page = path.strip_suffix(".md").map(|page| {
                    page.strip_suffix("index")
                        .filter(|folder| folder.is_empty() || folder.ends_with('/'))
                        .map_or(page.to_owned(), |folder| format!("{folder}./"))
                });
                Event::Start(Tag::Link {
                    link_type,
                    dest_url: format!("{}{fragment}", page.as_deref().unwrap_or(path)).into(),
                    title,
                    id,
                })
            }
            event => event,
        });
    let mut html = String::new();
    push_html(&mut html, events);
    html
}
