//! The chat in a frame of another site's page. It holds nothing of anyone's until that page has given it a token.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_domain::{Code, Origin, Result};

use crate::{
    serve::{POLICY, under},
    visit::{Visit, page},
};

#[derive(Template)]
#[template(path = "sidecar.html")]
struct Frame<'a> {
    app: &'a str,
}

pub(crate) async fn frame(v: &Visit) -> Result<HttpResponse> {
    let (revision, app) = (v.gateway.agents.revision(), v.segment("app"));
    let sites = revision.workspace.people.sites.iter().filter(|site| site.apps.contains(app));
    let origins =
        Vec::from_iter(sites.flat_map(|site| &site.origins).map(Origin::to_string)).join(" ");
    if origins.is_empty() {
        return Err(Code::NotFound.because("No site in `embed` lists this app."));
    }
    let policy = POLICY
        .replace("frame-ancestors 'none'", &format!("frame-ancestors {origins}"))
        .replace("img-src 'self'", "img-src 'self' blob:");
    under(&policy, page(&Frame { app })?)
}
