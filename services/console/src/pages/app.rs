//! An app's own pages: in a frame, with its agent beside them.

use actix_web::{HttpResponse, http::header};
use askama::Template;
use dispatchd_domain::{Code, Result};
use dispatchd_workspace::{App, PageFile};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::chat::{LAST_THREAD, new_panel, panel};
use crate::{
    assets::media_type,
    fields::with_query,
    shell::Shell,
    show::{Markup, capital},
    visit::{Visit, page},
};

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Template)]
#[template(path = "app.html")]
struct AppPage<'a> {
    shell: Shell,
    app: &'a App,
    /// The frame's address.
    source: String,
    panel: Markup,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (app, path, found) = find(v)?;
    if found.scripts.is_none() {
        return file(v).await;
    }
    let name = app.name.as_str();
    let shell = v.shell(name, &capital(name)).await?.within(name);
    let source = with_query(
        &format!("/apps/{name}/frame/{}", utf8_percent_encode(path, IN_A_PATH)),
        v.query.pairs(),
    );
    page(&AppPage { shell, app, source, panel: side_panel(v, app).await? })
}

/// The last thread, if that was with this app or with Dispatch.
async fn side_panel(v: &Visit, app: &App) -> Result<Markup> {
    let Some(id) = v.cookie(LAST_THREAD) else { return new_panel(v, app).await };
    match v.session()?.thread_own(&id).await? {
        Some(thread) if thread.app == app.name || thread.app.is_dispatch() => {
            panel(v, &thread, None).await
        }
        Some(_) | None => new_panel(v, app).await,
    }
}

/// The operator's own files, so the scripts that are written in a page run. None that is put there later does.
pub(crate) async fn file(v: &Visit) -> Result<HttpResponse> {
    find(v).map(|(_, path, file)| served(path, file))
}

pub(super) fn served(path: &str, PageFile { bytes, scripts }: &PageFile) -> HttpResponse {
    let policy = format!(
        "default-src 'self'; script-src 'self' {}; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; \
         object-src 'none'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
        scripts.as_deref().unwrap_or_default().join(" ")
    );
    HttpResponse::Ok()
        .content_type(media_type(path))
        .insert_header((header::CONTENT_SECURITY_POLICY, policy))
        .body(bytes.clone())
}

fn find(v: &Visit) -> Result<(&App, &str, &PageFile)> {
    let session = v.session()?;
    let app = session.workspace().app(v.segment("app"))?;
    session.caller().member.authorize_app(app)?;
    let missing =
        || Code::NotFound.because(format!("There is no such file in apps/{}/pages.", app.name));
    app.pages.find(v.segment("path")).map(|(path, file)| (&**app, path, file)).ok_or_else(missing)
}
