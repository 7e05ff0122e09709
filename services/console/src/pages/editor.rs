//! One resource: its text, its history, and whom it is shared with.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::ResourceView;
use dispatchd_agents::Change;
use dispatchd_domain::{Code, Layer, Result};

use super::workspace::{SHELVES, app_of, editor_link, layer_of};
use crate::{
    fields::with_query,
    shell::Shell,
    visit::{ALL, Notice, Visit, page},
};

#[derive(Template)]
#[template(path = "editor.html")]
struct EditorPage<'a> {
    v: &'a Visit,
    shell: Shell,
    app: String,
    draft: Draft,
    /// What is there now, unless it is new or deleted.
    current: Option<ResourceView>,
    /// The newest first.
    versions: Vec<ResourceView>,
    /// Another text to compare with, and what it is.
    other: Option<(String, String)>,
}

struct Draft {
    path: String,
    layer: Layer,
    text: String,
    /// The version that a save replaces.
    base: i64,
    is_new: bool,
    is_writable: bool,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (
        v.session()?,
        v.shell("/workspace", v.query.given("path").unwrap_or("New resource")).await?,
    );
    let (app, mut layer, mut path) = (app_of(v, &shell), layer_of(v)?, v.query.text("path"));
    let is_new = v.query.given("new").is_some();
    let starter =
        SHELVES.iter().find(|shelf| shelf.noun == v.query.text("new")).map(|shelf| shelf.starter);
    path = starter.map_or(path, |(suggested, _)| suggested);
    let mut text = match starter {
        Some((_, text)) => text.to_owned(),
        None if is_new => {
            session.resource_get(Some(&app), path, layer, None).await?.content.unwrap_or_default()
        }
        None => String::new(),
    };
    let is_conflict = v.has_failed("save")
        && matches!(&v.notice, Some(Notice::Failed(error)) if error.code == Code::Conflict);
    if is_new {
        layer = Some(chosen_layer(v));
        path = v.form.given("path").unwrap_or(path);
    }
    let (current, versions) = if is_new && !is_conflict {
        (None, Vec::new())
    } else {
        read(v, &app, path, layer).await?
    };
    let layer = current.as_ref().map(|view| view.layer).or(layer).unwrap_or(Layer::Personal);
    let stored = current.as_ref().and_then(|view| view.content.clone());
    let mut base =
        versions.first().and_then(|view| view.record.as_ref()).map_or(0, |record| record.version);
    let mut other = match v.query.parsed("version")? {
        Some(version) => session
            .resource_get(Some(&app), path, Some(layer), Some(version))
            .await?
            .content
            .map(|text| (format!("Version {version}"), text)),
        None => None,
    };
    if is_conflict {
        // They have now been shown the other text, so a second save replaces it.
        other = Some(("What is saved now".to_owned(), stored.unwrap_or_default()));
    } else if v.has_failed("save") {
        base = v.form.parsed("base")?.unwrap_or_default();
    } else if !is_new {
        text = stored.unwrap_or_default();
    }
    if v.has_failed("save") {
        v.form.raw("text").clone_into(&mut text);
    }
    let is_writable = layer == Layer::Personal || (layer == Layer::Shared && shell.is_admin);
    let draft = Draft { path: path.to_owned(), layer, text, base, is_new, is_writable };
    page(&EditorPage { v, shell, app, draft, current, versions, other })
}

/// One that has been deleted has only its versions.
async fn read(
    v: &Visit,
    app: &str,
    path: &str,
    layer: Option<Layer>,
) -> Result<(Option<ResourceView>, Vec<ResourceView>)> {
    let session = v.session()?;
    let has_versions = |layer| matches!(layer, Some(Layer::Personal | Layer::Shared));
    let current = match session.resource_get(Some(app), path, layer, None).await {
        Err(error) if error.code == Code::NotFound && has_versions(layer) => None,
        current => Some(current?),
    };
    let layer = current.as_ref().map(|view| view.layer).or(layer);
    if !has_versions(layer) {
        return Ok((current, Vec::new()));
    }
    // A version that has come since the text was read must not pass for the one that was seen.
    let seen = current
        .as_ref()
        .and_then(|view| view.record.as_ref())
        .map_or(i64::MAX, |record| record.version);
    let mut versions = session.resource_versions(layer, path, &ALL).await?.items;
    versions.retain(|view| view.record.as_ref().is_some_and(|record| record.version <= seen));
    Ok((current, versions))
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (session, form, app) = (v.session()?, &v.form, v.query.text("app"));
    let (path, layer, party) = (form.text("path"), chosen_layer(v), form.text("party"));
    let (change, done) = match v.deed() {
        "save" => (Change::Write(form.raw("text")), "Saved."),
        "restore" => (Change::Restore(form.parsed("version")?.unwrap_or_default()), "Restored."),
        "delete" => (Change::Delete, "Deleted. You can restore it from its history."),
        "share" => {
            return session
                .resource_share(path, party, true)
                .await
                .map(|_| v.done(format!("Shared with {party}.")));
        }
        "unshare" => {
            return session
                .resource_share(path, party, false)
                .await
                .map(|_| v.done(format!("No longer shared with {party}.")));
        }
        _ => return Err(form.wrong("do")),
    };
    let base = form.parsed("base")?.ok_or_else(|| form.wrong("base"))?;
    let changed = session.resource_change(Some(layer), path, change, Some(base)).await?;
    Ok(v.done_at(&editor_link(app, changed.path.as_str(), layer.as_str()), done))
}

fn chosen_layer(v: &Visit) -> Layer {
    if v.form.text("layer") == Layer::Shared.as_str() { Layer::Shared } else { Layer::Personal }
}

impl EditorPage<'_> {
    /// In the app that is being looked at if that runs extensions, and otherwise in the first that does.
    fn extension_page(&self) -> Option<String> {
        let path = self
            .current
            .as_ref()
            .map(|current| &current.path)
            .filter(|path| path.kind() == dispatchd_domain::ResourceKind::Extension)?;
        let apps = self
            .shell
            .apps
            .iter()
            .filter(|app| !app.tools_off.contains(&dispatchd_domain::BuiltIn::Extensions));
        let app = apps.min_by_key(|app| app.name.as_str() != self.v.query.text("app"))?;
        Some(format!("/apps/{}/extensions/{}", app.name, path.name()))
    }

    fn back(&self) -> String {
        with_query("/workspace", [("app", self.app.as_str())])
    }
}
