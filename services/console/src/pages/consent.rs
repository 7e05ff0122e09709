//! OAuth's consent page. Nothing is checked before the sign-in, so no stranger can have us fetch or redirect.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use dispatchd_admin::{Consent, ConsentAsked};
use dispatchd_domain::{Result, Scope};
use dispatchd_identity::McpClient;
use dispatchd_net::Url;
use dispatchd_workspace::is_loopback;

use crate::{
    serve::leading_away,
    visit::{Visit, page},
};

#[derive(Template)]
#[template(path = "door/consent.html")]
struct ConsentPage<'a> {
    v: &'a Visit,
    email: &'a str,
    client: McpClient,
    consent: Consent,
    /// Where the answer goes, which a client cannot make up as it can its name.
    recipient: String,
}

#[derive(Template)]
#[template(path = "door/fault.html")]
struct FaultPage {
    cause: String,
    back: String,
    recipient: String,
}

/// A request whose client and redirect are sound. Any other fault is the client's to hear.
struct Asked {
    client: McpClient,
    redirect: Url,
    consent: Result<Consent, (&'static str, String)>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let Asked { client, redirect, consent } = read(v).await?;
    let is_a_site = redirect.scheme() == "https" && !is_loopback(&redirect);
    let recipient = match redirect.host_str() {
        Some(host) if is_a_site => host.to_owned(),
        _ if is_loopback(&redirect) => "a program on this computer".to_owned(),
        _ => format!("the app that opens {}: links", redirect.scheme()),
    };
    let consent = match consent {
        Ok(consent) => consent,
        Err((name, cause)) => {
            let back = answer(v, redirect, &[("error", name), ("error_description", &cause)]);
            // Anyone can register any site, so nobody is sent to one unasked.
            if !is_a_site {
                return Ok(v.go(&back));
            }
            let mut shown = page(&FaultPage { cause, back, recipient })?;
            *shown.status_mut() = StatusCode::BAD_REQUEST;
            return Ok(shown);
        }
    };
    page(&ConsentPage { v, email: &v.session()?.principal().subject, client, consent, recipient })
        .and_then(leading_away)
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let Asked { client, redirect, consent } = read(v).await?;
    Ok(v.go(&match consent.ok().filter(|_| v.deed() == "allow") {
        Some(consent) => answer(
            v,
            redirect,
            &[("code", &v.session()?.consent_give(&client, consent, &v.form.all("scope")).await?)],
        ),
        None => answer(v, redirect, &[("error", "access_denied")]),
    }))
}

async fn read(v: &Visit) -> Result<Asked> {
    let (query, client) = (&v.query, v.session()?.mcp_client(v.query.text("client_id")).await?);
    let redirect = match (query.given("redirect_uri"), client.redirect_uris.as_slice()) {
        (None, [only]) => client.redirect(only)?,
        (asked, _) => client.redirect(asked.unwrap_or_default())?,
    };
    let asked = ConsentAsked {
        response_type: query.text("response_type"),
        scope: query.text("scope"),
        resource: query.text("resource"),
        challenge: query.text("code_challenge"),
        challenge_method: query.text("code_challenge_method"),
        redirect_uri: query.text("redirect_uri"),
    };
    let consent = v
        .gateway
        .admin
        .consent(&v.gateway.root_url(&v.request), &asked)
        .map_err(|error| (error.name, error.cause.message.replace('"', "'")));
    Ok(Asked { client, redirect, consent })
}

fn answer(v: &Visit, mut redirect: Url, fields: &[(&str, &str)]) -> String {
    let state = Some(("state", v.query.raw("state"))).filter(|(_, state)| !state.is_empty());
    redirect
        .query_pairs_mut()
        .extend_pairs(fields)
        .extend_pairs(state)
        .append_pair("iss", &v.gateway.root_url(&v.request));
    redirect.into()
}

pub(super) fn meaning(scope: &Scope) -> &'static str {
    match scope {
        Scope::McpRead => {
            "Read: use tools that change nothing, and read your skills, memory and documents"
        }
        Scope::McpWrite => "Act: use tools that change things, and ask agents",
        Scope::McpApps => "Show the apps’ own views",
        Scope::Admin => "Administer, as far as your role goes",
        Scope::Approve => "Decide approvals as you",
        Scope::Publish => "Publish events",
    }
}
