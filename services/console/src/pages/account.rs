//! The reader's own settings: password, sessions, tokens and linked chats.

use std::time::Duration;

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::TokenOrder;
use dispatchd_domain::{DEFAULT_ORG, Page, Result, TokenId};
use dispatchd_gateway::Jar;
use dispatchd_store::{ChatIdentity, Token};

use crate::{
    shell::Shell,
    visit::{ALL, Visit, page},
};

#[derive(Template)]
#[template(path = "settings/account.html")]
struct AccountPage<'a> {
    v: &'a Visit,
    shell: Shell,
    has_password: bool,
    sessions: Vec<Token>,
    this_session: Option<TokenId>,
    tokens: Page<Token>,
    /// `None` where there can be none.
    chats: Option<Vec<ChatIdentity>>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Account").await?);
    let email = Some(shell.email.as_str());
    let mut tokens = session.token_list(email, &v.paging()).await?;
    tokens.items.retain(|token| token.is_live() && token.resource.is_none());
    let chats = match shell.org == DEFAULT_ORG && session.principal().proof.is_browser() {
        true => Some(session.identity_list(None, email, &ALL).await?.items),
        false => None,
    };
    let (has_password, sessions) =
        (session.has_password().await?, session.session_list(&ALL).await?.items);
    page(&AccountPage {
        v,
        shell,
        has_password,
        sessions,
        this_session: this_session(v).await?,
        tokens,
        chats,
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (session, form) = (v.session()?, &v.form);
    let email = &session.principal().subject;
    match v.deed() {
        "password" => {
            let signed_in =
                session.password_change(form.raw("current"), form.raw("new"), &v.knock()).await?;
            Ok(v.with_session(
                v.done("Your password is changed, and your other sessions have ended."),
                &signed_in,
            ))
        }
        "token" => {
            let lifetime =
                form.parsed::<u16>("days")?.map(|days| Duration::from_hours(24) * days.into());
            let order = TokenOrder {
                subject: email,
                scopes: &form.all("scope"),
                description: form.text("description"),
                lifetime,
            };
            let secret = session.token_create(order).await?.secret;
            show(&v.revealing("Here is your token. It will not be shown again.".to_owned(), secret))
                .await
        }
        "revoke" => session.token_revoke(form.text("id")).await.map(|token| {
            v.done(if token.is_session {
                "The session has ended."
            } else {
                "The token is revoked."
            })
        }),
        "link" => {
            let code = session.link_code_create(email).await?.code.0;
            show(&v.revealing(
                "Send this to the bot, in a direct chat.".to_owned(),
                format!("/link {code}"),
            ))
            .await
        }
        "unlink" => session
            .identity_delete(form.text("channel"), form.text("user"))
            .await
            .map(|()| v.done("The chat is unlinked.")),
        "sign-out" => {
            if let Some(id) = this_session(v).await? {
                session.token_revoke(id.as_str()).await?;
            }
            Ok(v.with_cookie(
                v.done_at("/login", "You are signed out."),
                Jar::SESSION,
                "",
                Duration::ZERO,
            ))
        }
        _ => Err(form.wrong("do")),
    }
}

async fn this_session(v: &Visit) -> Result<Option<TokenId>> {
    let Some(cookie) = v.cookie(Jar::SESSION) else { return Ok(None) };
    Ok(v.session()?.session_by_cookie(&cookie).await?.map(|token| token.id))
}

impl AccountPage<'_> {
    fn is_this(&self, session: &Token) -> bool {
        self.this_session.as_ref() == Some(&session.id)
    }
}
