//! A thread, and the box in which to go on with it.

use std::{sync::Arc, time::Duration};

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::{Audience, Message, Thread, ThreadFilter, ThreadLine};
use dispatchd_agents::Suggestion;
use dispatchd_domain::{Code, ContextId, MessageId, PageCommand, Paging, Part, Result};
use dispatchd_workspace::App;
use serde_json::json;

use crate::{
    shell::Shell,
    show::{Markup, inlet, pause, render, turn::turns},
    visit::{Visit, page},
};

/// The cookie that names the thread of their own that this browser last had open.
pub(crate) const LAST_THREAD: &str = "thread";
const LAST_THREAD_LIFE: Duration = Duration::from_hours(12);

const TURNS_ON_A_PAGE: u16 = 20;

#[derive(Template)]
#[template(path = "chat.html")]
struct ChatPage<'a> {
    v: &'a Visit,
    shell: Shell,
    thread: Option<&'a Thread>,
    /// The app, if it has pages to put this beside.
    beside: Option<&'a Arc<App>>,
    panel: Markup,
    recent: Vec<ThreadLine>,
}

/// The part that is also in the side bar of an app's pages.
#[derive(Template)]
#[template(path = "parts/panel.html")]
struct Panel<'a> {
    v: &'a Visit,
    app: &'a str,
    description: &'a str,
    thread: Option<&'a Thread>,
    turns: Vec<Markup>,
    earlier: Option<String>,
    composer: Result<Composer, String>,
}

struct Composer {
    action: String,
    context: String,
    message: MessageId,
    suggestions: Vec<Suggestion>,
    most_bytes: usize,
}

/// Dispatch, or else the first app that they may use.
pub(crate) async fn home(v: &Visit) -> Result<HttpResponse> {
    let shell = v.shell("/", "New chat").await?;
    let first = shell.apps.iter().min_by_key(|app| !app.name.is_dispatch()).cloned();
    let none = || {
        Code::Forbidden
            .because("No app is open to you yet. An admin can add you to an app's `allow` list.")
    };
    begin(v, shell, &first.ok_or_else(none)?).await
}

pub(crate) async fn new(v: &Visit) -> Result<HttpResponse> {
    let app = v.session()?.workspace().app(v.segment("app"))?;
    if v.is_from_a_site() {
        return Ok(new_panel(v, app).await?.into());
    }
    let section = if app.name.is_dispatch() { "/" } else { app.name.as_str() };
    begin(v, v.shell(section, "New chat").await?, app).await
}

async fn begin(v: &Visit, shell: Shell, app: &Arc<App>) -> Result<HttpResponse> {
    let panel = new_panel(v, app).await?;
    let filter = ThreadFilter { audience: Audience::Own, words: "", app: None, inlet: None };
    let recent = v.session()?.thread_list(&filter, &Paging { size: 4, after: None }).await?.items;
    let (shell, beside) =
        (shell.within(app.name.as_str()), Some(app).filter(|app| !app.pages.is_empty()));
    let response = page(&ChatPage { v, shell, thread: None, beside, panel, recent })?;
    // The side bar asks for this page when it is to begin anew.
    Ok(if v.is_for_a_person() {
        response
    } else {
        v.with_cookie(response, LAST_THREAD, "", Duration::ZERO)
    })
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let session = v.session()?;
    let thread = session.thread_get(v.segment("id")).await?;
    if v.is_from_a_site() {
        return Ok(panel(v, &thread, v.paging().after).await?.into());
    }
    let shell = v
        .shell("/threads", crate::pages::threads::title(&thread.title))
        .await?
        .within(thread.app.as_str());
    let beside = session
        .workspace()
        .apps
        .get(&thread.app)
        .filter(|app| thread.is_own && !app.pages.is_empty());
    let panel = panel(v, &thread, v.paging().after).await?;
    let response =
        page(&ChatPage { v, shell, beside, panel, thread: Some(&thread), recent: Vec::new() })?;
    Ok(if thread.is_own && thread.id == thread.root {
        v.with_cookie(response, LAST_THREAD, thread.id.as_str(), LAST_THREAD_LIFE)
    } else {
        response
    })
}

pub(crate) async fn new_panel(v: &Visit, app: &App) -> Result<Markup> {
    let (name, context) = (app.name.as_str(), ContextId::generate().to_string());
    let composer = Ok(composer(v, name, format!("/chat/{name}"), context).await?);
    render(&Panel {
        v,
        app: name,
        description: &app.description,
        thread: None,
        turns: Vec::new(),
        earlier: None,
        composer,
    })
}

pub(crate) async fn panel(v: &Visit, thread: &Thread, after: Option<String>) -> Result<Markup> {
    let (session, is_latest) = (v.session()?, after.is_none());
    let page = session.thread_turns(thread, None, &Paging { size: TURNS_ON_A_PAGE, after }).await?;
    let (app, action) = (thread.app.as_str(), format!("/threads/{}", thread.id));
    let composer = match page.items.first() {
        _ if !is_latest => Err(String::new()),
        _ if !thread.is_own => {
            Err(format!("This is {}’s thread, which you can read.", thread.subject))
        }
        Some(last) if !thread.takes_messages(last) => Err(match last.tree.task.request.parent {
            Some(_) => "Another agent has handed this work over.".to_owned(),
            None => format!(
                "This thread came by {}, and goes on there.",
                inlet(&last.tree.task.request)
            ),
        }),
        _ => match composer(v, app, action, thread.context.to_string()).await {
            Err(error) if matches!(error.code, Code::NotFound | Code::Forbidden) => {
                Err(error.message)
            }
            composer => Ok(composer?),
        },
    };
    let turns = turns(v, thread, &page.items)?.into_iter().map(|(_, markup)| markup).collect();
    render(&Panel {
        v,
        app,
        description: "",
        thread: Some(thread),
        turns,
        earlier: page.next,
        composer,
    })
}

async fn composer(v: &Visit, app: &str, action: String, context: String) -> Result<Composer> {
    let suggestions = v.session()?.chat_suggestions(app).await?;
    Ok(Composer {
        action,
        context,
        message: MessageId::generate(),
        suggestions,
        most_bytes: v.gateway.admin.request_bytes(),
    })
}

pub(crate) async fn send(v: &Visit) -> Result<HttpResponse> {
    say(v, v.segment("app"), v.form.text("context")).await
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let session = v.session()?;
    let thread = session.thread_get(v.segment("id")).await?;
    let party = v.form.text("party");
    match v.deed() {
        "send" if thread.is_own => say(v, thread.app.as_str(), thread.context.as_str()).await,
        "send" => {
            Err(Code::Forbidden
                .because(format!("Only {} can write in this thread.", thread.subject)))
        }
        "share" => session
            .thread_share(&thread, party, true)
            .await
            .map(|()| v.done(format!("Shared with {party}."))),
        "unshare" => session
            .thread_share(&thread, party, false)
            .await
            .map(|()| v.done(format!("No longer shared with {party}."))),
        _ => pause::resolve(v).await.map(|done| v.done(done)),
    }
}

async fn say(v: &Visit, app: &str, context: &str) -> Result<HttpResponse> {
    let text = v.form.given("text").map(|text| Part::Text(text.replace("\r\n", "\n")));
    let about = v.form.given("about").map(|about| Part::Data(json!({ "fromThePage": about })));
    let parts = text.into_iter().chain(about).chain(v.form.files.iter().cloned()).collect();
    let listed = v
        .form
        .given("commands")
        .map(serde_json::from_str)
        .transpose()
        .map_err(|_| v.form.wrong("commands"))?;
    let commands = PageCommand::read_all(&listed.unwrap_or_default())?;
    let thread = v
        .session()?
        .chat_send(Message { app, context, id: v.form.text("message"), parts, commands })
        .await?;
    Ok(v.go(&format!("/threads/{thread}")))
}
