//! Signing in to the services that agents use for the reader, and adding MCP servers of one's own.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::ConnectionView;
use dispatchd_domain::{Code, Result, SecretValue, abridge};

use crate::{
    serve::leading_away,
    shell::Shell,
    visit::{Visit, page},
};

#[derive(Template)]
#[template(path = "settings/connections.html")]
struct ConnectionsPage<'a> {
    v: &'a Visit,
    shell: Shell,
    connections: Vec<ConnectionView>,
    may_add: bool,
}

#[derive(Template)]
#[template(path = "door/connection.html")]
struct ConnectionPage<'a> {
    v: &'a Visit,
    email: &'a str,
    connection: ConnectionView,
}

#[derive(Template)]
#[template(path = "door/done.html")]
pub(super) struct DonePage {
    pub(super) title: String,
    pub(super) text: &'static str,
}

pub(crate) async fn list(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Connections").await?);
    let may_add = session.workspace().has_personal_servers;
    page(&ConnectionsPage { v, shell, connections: session.connection_list().await?, may_add })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (session, form, name) = (v.session()?, &v.form, v.form.text("name"));
    let token =
        form.given("token").map(|token| SecretValue::from_bytes(token.as_bytes())).transpose()?;
    Ok(v.done(match v.deed() {
        "add" => session
            .server_add(name, form.text("url"), token)
            .await
            .map(|()| format!("Dispatch can now use {name} for you."))?,
        "remove" => session.server_remove(name).await.map(|()| format!("{name} is removed."))?,
        "sign-out" => session
            .connection_sign_out(name)
            .await
            .map(|()| format!("Agents can no longer use {name} as you."))?,
        _ => return Err(form.wrong("do")),
    }))
}

/// Where a pause's link leads.
pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, email) = (v.session()?, own_link(v)?);
    let connection = session
        .connection_list()
        .await?
        .into_iter()
        .find(|view| view.service.name == v.segment("name"));
    let connection = connection.ok_or_else(|| {
        Code::NotFound.because("There is no such connection for you to sign in to.")
    })?;
    page(&ConnectionPage { v, email, connection }).and_then(leading_away)
}

pub(crate) async fn leave(v: &Visit) -> Result<HttpResponse> {
    own_link(v)?;
    Ok(v.go(&v.session()?.connection_sign_in(v.segment("name")).await?))
}

pub(crate) async fn come_back(v: &Visit) -> Result<HttpResponse> {
    let (admin, query) = (&v.gateway.admin, &v.query);
    let session = match v
        .gateway
        .presenting(&v.request, async |presented| admin.session(presented).await)
        .await
    {
        Err(error) if error.code == Code::Unauthenticated => None,
        session => Some(session?),
    };
    let refused = || {
        Code::Forbidden.because(format!(
            "The provider has not signed you in: {}",
            abridge(query.given("error_description").unwrap_or(query.text("error")), 200)
        ))
    };
    let visitor = session.as_ref().map(|session| session.principal());
    let (name, waiting) = admin
        .connection_finish(
            visitor,
            query.text("state"),
            query.given("code").ok_or_else(refused)?,
            query.given("iss"),
        )
        .await?;
    let text = if waiting > 0 {
        "Your request goes on, and is answered where you asked. You can close this tab."
    } else {
        "Agents can now use it as you."
    };
    page(&DonePage { title: format!("You are signed in to {name}"), text })
}

/// The reader's email, unless the link is another's.
fn own_link(v: &Visit) -> Result<&str> {
    match (v.session()?.principal().subject.as_str(), v.query.given("for")) {
        (email, Some(meant)) if meant != email => Err(Code::Forbidden
            .because(format!("This link is for someone else. You are signed in as {email}."))),
        (email, _) => Ok(email),
    }
}
