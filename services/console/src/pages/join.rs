//! Asking for a one-time link, and choosing a password at one.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::Invitee;
use dispatchd_domain::Result;

use crate::visit::{Visit, page};

#[derive(Template)]
#[template(path = "door/join.html")]
struct JoinPage<'a> {
    v: &'a Visit,
    invitee: Invitee,
    has_passwords: bool,
}

#[derive(Template)]
#[template(path = "door/mail.html")]
struct MailPage<'a> {
    v: &'a Visit,
}

/// It uses nothing up, since mail scanners open links.
pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let has_passwords = v.gateway.agents.revision().workspace.people.sign_in.has_passwords;
    page(&JoinPage {
        v,
        invitee: v.gateway.admin.invitee(v.segment("secret")).await?,
        has_passwords,
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    Ok(
        match v
            .gateway
            .admin
            .accept(v.segment("secret"), v.form.text("email"), v.form.raw("password"), &v.knock())
            .await?
        {
            Some(signed_in) => v.with_session(v.go("/"), &signed_in),
            None => v.done_at("/login", "You can sign in now."),
        },
    )
}

pub(crate) async fn show_mail(v: &Visit) -> Result<HttpResponse> {
    page(&MailPage { v })
}

pub(crate) async fn ask_for_mail(v: &Visit) -> Result<HttpResponse> {
    let email = v.form.text("email");
    v.gateway.admin.mail_link(email, v.form.given("org"), &v.knock()).await?;
    Ok(v.done_at("/login", format!("If {email} can sign in here, a link is on its way there.")))
}
