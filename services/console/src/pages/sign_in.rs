//! Signing in, with a password or at a provider.

use std::time::Duration;

use actix_web::HttpResponse;
use askama::Template;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use dispatchd_admin::SignedIn;
use dispatchd_domain::{Code, Result, abridge, is_local_path};
use dispatchd_identity::Flow;
use dispatchd_workspace::SignIn;

use crate::{
    fields::{Fields, with_query},
    visit::{Visit, page},
};

/// The cookie that holds a flow's secret, and where to go after it.
const FLOW: &str = "flow";
const FLOW_LIFE: Duration = Duration::from_mins(15);
/// It must fit in that cookie, in base64. An OAuth client's request is long.
const MAX_NEXT_BYTES: usize = 2900;

#[derive(Template)]
#[template(path = "door/sign_in.html")]
struct SignInPage<'a> {
    v: &'a Visit,
    ways: &'a SignIn,
    has_mail: bool,
    /// The query that says where to go then.
    next: String,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let has_mail = v.gateway.admin.mail_channel().await?.is_some();
    let next = with_query("", [("next", destination(v.query.text("next")))]);
    page(&SignInPage {
        v,
        ways: &v.gateway.agents.revision().workspace.people.sign_in,
        has_mail,
        next,
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (form, knock) = (&v.form, v.knock());
    let signed_in = v
        .gateway
        .admin
        .sign_in(form.text("email"), form.raw("password"), form.given("org"), &knock)
        .await?;
    Ok(v.with_session(v.go(destination(v.query.text("next"))), &signed_in))
}

pub(crate) async fn leave(v: &Visit) -> Result<HttpResponse> {
    let flow = Flow::new(callback(v));
    match v.gateway.admin.login_start(v.segment("provider"), &flow).await {
        Ok(url) => Ok(v.with_cookie(
            v.go(url.as_str()),
            FLOW,
            &format!(
                "{}.{}",
                flow.secret,
                URL_SAFE_NO_PAD.encode(destination(v.query.text("next")))
            ),
            FLOW_LIFE,
        )),
        Err(error) => v.again(error, |v| Box::pin(show(v))).await,
    }
}

pub(crate) async fn come_back(v: &Visit) -> Result<HttpResponse> {
    let cookie = v.cookie(FLOW).unwrap_or_default();
    let (secret, next) = cookie.split_once('.').unwrap_or_default();
    let next = URL_SAFE_NO_PAD.decode(next).unwrap_or_default();
    let next = str::from_utf8(&next).unwrap_or_default();
    let response = match finish(v, secret).await {
        Ok(signed_in) => v.with_session(v.go(destination(next)), &signed_in),
        Err(error) => {
            let query = Fields::from_iter([("next", next)]);
            Visit { query, ..v.clone() }.again(error, |v| Box::pin(show(v))).await?
        }
    };
    Ok(v.with_cookie(response, FLOW, "", Duration::ZERO))
}

async fn finish(v: &Visit, secret: &str) -> Result<SignedIn> {
    let flow = Flow { secret: secret.to_owned(), redirect_uri: callback(v) };
    if secret.is_empty() || flow.state() != v.query.text("state") {
        return Err(Code::Unauthenticated
            .because("This sign-in was not begun in this browser, or took too long. Try again."));
    }
    let refused = || {
        let cause = v.query.given("error_description").unwrap_or(v.query.text("error"));
        Code::Unauthenticated
            .because(format!("The provider has not signed you in: {}", abridge(cause, 200)))
    };
    let code = v.query.given("code").ok_or_else(refused)?;
    v.gateway.admin.login_finish(v.segment("provider"), &flow, code, &v.knock()).await
}

fn callback(v: &Visit) -> String {
    format!("{}/auth/{}/callback", v.gateway.root_url(&v.request), v.segment("provider"))
}

fn destination(asked: &str) -> &str {
    if is_local_path(asked) && asked.len() <= MAX_NEXT_BYTES { asked } else { "/" }
}
