//! The inbox: threads from every channel.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::{Audience, ThreadFilter, ThreadLine};
use dispatchd_domain::{DEFAULT_ORG, Inlet, Page, Result};
use dispatchd_workspace::ChannelKind;

use crate::{
    shell::Shell,
    visit::{Visit, page},
};

const INLETS: [(&str, Inlet<'static>); 5] = [
    ("Web", Inlet::Web),
    ("A2A", Inlet::Program),
    ("MCP", Inlet::Mcp),
    ("CLI", Inlet::CommandLine),
    ("Job", Inlet::Job),
];

#[derive(Template)]
#[template(path = "threads.html")]
struct ThreadsPage<'a> {
    v: &'a Visit,
    shell: Shell,
    threads: Page<ThreadLine>,
    inlets: Vec<String>,
    is_search: bool,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (shell, query) = (v.shell("/threads", "Threads").await?, &v.query);
    let audience = match query.text("of") {
        "" => Audience::Own,
        "shared" => Audience::Shared,
        "everyone" => Audience::Everyone,
        _ => return Err(query.wrong("of")),
    };
    // A channel's name is in lower case, so none is taken for one of these.
    let inlet = query.given("by").map(|by| {
        INLETS
            .into_iter()
            .find(|(name, _)| *name == by)
            .map_or(Inlet::Channel(by), |(_, inlet)| inlet)
    });
    let filter = ThreadFilter { audience, words: query.text("q"), app: query.given("app"), inlet };
    let threads = v.session()?.thread_list(&filter, &v.paging()).await?;

    let channels = v.gateway.channels.list().await?.into_iter().flat_map(|listed| listed.channel);
    let chats = channels
        .filter(|channel| shell.org == DEFAULT_ORG && channel.kind() != ChannelKind::Webhook);
    let inlets =
        chats.map(|channel| channel.name).chain(INLETS.map(|(name, _)| name.to_owned())).collect();
    let is_search = !filter.words.is_empty() || filter.app.is_some() || inlet.is_some();
    page(&ThreadsPage { v, shell, threads, inlets, is_search })
}

pub(crate) fn title(stored: &str) -> &str {
    if stored.is_empty() { "Untitled" } else { stored }
}
