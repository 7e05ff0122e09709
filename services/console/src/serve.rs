//! What every request goes through: who is asking, the form, the page, and the headers that guard it.

use dispatchd_identity::Presented;
use std::{rc::Rc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    http::{
        Method,
        header::{self, HeaderValue},
    },
    web::{Data, Payload},
};
use askama::Template;
use dispatchd_domain::{Code, Error, Result};
use dispatchd_gateway::{Gateway, Refusal, head, require_same_origin};

use crate::{
    fields::Fields,
    routes::{Audience, Route},
    shell::Shell,
    visit::{FLASH, Notice, Visit},
};

/// Nothing inline, nothing from elsewhere, and in nobody's frame.
pub(crate) const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The header in which our frame names the origin of the page that it is in.
const EMBEDDER: &str = "dispatchd-embedder";

const OWN_FORMS: &str = "form-action 'self';";
const MAX_STRANGERS_BYTES: usize = 8 << 10;

#[derive(Template)]
#[template(path = "trouble.html")]
struct Trouble<'a> {
    v: &'a Visit,
    shell: Shell,
    error: &'a Error,
}

#[derive(Template)]
#[template(path = "door/trouble.html")]
struct TroubleAtTheDoor<'a> {
    v: &'a Visit,
    error: &'a Error,
}

pub(crate) async fn serve(
    route: &Route,
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    let mut visit = Visit::new(gateway, request);
    let flash = visit.cookie(FLASH).filter(|_| visit.is_for_a_person());
    visit.notice = flash.clone().map(Notice::Done);
    let mut response = match answer(route, &mut visit, payload).await {
        Ok(response) => response,
        Err(error) => refuse(&visit, &error).await,
    };
    if flash.is_some() && !response.status().is_redirection() {
        response = visit.with_cookie(response, FLASH, "", Duration::ZERO);
    }
    let guards = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    for (name, value) in guards {
        if !response.headers().contains_key(&name) {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
    }
    response
}

/// For a page whose form is answered with a redirect to another site, which the usual policy stops.
pub(crate) fn leading_away(page: HttpResponse) -> Result<HttpResponse> {
    under(&POLICY.replace(OWN_FORMS, ""), page)
}

/// With a content security policy of its own.
pub(crate) fn under(policy: &str, mut page: HttpResponse) -> Result<HttpResponse> {
    let policy = HeaderValue::try_from(policy).map_err(|error| {
        Code::Internal.because(format!("The page's policy cannot be sent: {error}"))
    })?;
    page.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
    Ok(page)
}

async fn answer(route: &Route, visit: &mut Visit, payload: Payload) -> Result<HttpResponse> {
    let (gateway, request) = (visit.gateway.clone(), visit.request.clone());
    let limit = if route.audience == Audience::Anyone {
        // Or another site could sign someone in as a person of its own.
        require_same_origin(&request, gateway.public_url.as_deref())?;
        (MAX_STRANGERS_BYTES, "the limit without a credential")
    } else {
        let embedder = dispatchd_gateway::header(&request, EMBEDDER)
            .filter(|_| route.audience == Audience::Sites);
        let session = gateway.presenting(&request, async |presented| {
            gateway.admin.session(Presented { embedder, ..presented }).await
        });
        visit.session = Some(Rc::new(session.await?));
        (gateway.admin.request_bytes(), "limits.requestBytes")
    };
    let Some(act) = route.act.filter(|_| request.method() == Method::POST) else {
        return (route.show)(visit).await;
    };
    visit.form = Fields::of_body(&request, payload, limit).await?;
    match act(visit).await {
        Err(error) if !visit.wants_json() => visit.again(error, route.show).await,
        acted => acted,
    }
}

async fn refuse(visit: &Visit, error: &Error) -> HttpResponse {
    let request = &visit.request;
    if error.code == Code::Internal {
        tracing::error!(%error, route = request.match_pattern(), "a page has failed");
    }
    let as_json = || Refusal::from(error.clone()).error_response();
    if visit.wants_json() || request.headers().contains_key(EMBEDDER) {
        return as_json();
    }
    if error.code == Code::Unauthenticated
        && request.method() == Method::GET
        && !request.headers().contains_key(header::AUTHORIZATION)
    {
        return visit.go(&visit.sign_in_link());
    }
    let page = match visit.shell("", "Something went wrong").await {
        Ok(shell) => Trouble { v: visit, shell, error }.render(),
        Err(_) => TroubleAtTheDoor { v: visit, error }.render(),
    };
    page.map_or_else(
        |_| as_json(),
        |page| head(error.code).content_type(header::ContentType::html()).body(page),
    )
}
