//! Every route. They are a table, so that a test can try the authorization of each.

use actix_web::{
    HttpRequest, HttpResponse, Resource, Route, guard,
    web::{self, Data, ServiceConfig},
};
use dispatchd_domain::{Code, abridge};
use serde_json::json;

use crate::{Gateway, a2a, actions, approvals, card, error::Refusal, openapi, webhook};

/// A path, and what gives its resource its handlers.
type Entry = (&'static str, fn(Resource) -> Resource);

const AT_THE_ROOT: &[Entry] = &[
    ("/healthz", |path| path.route(probe().to(healthy))),
    ("/readyz", |path| path.route(probe().to(ready))),
    ("/approvals/{id}", |path| path.get(approvals::get).post(approvals::post)),
    ("/channels/{name}/webhook", |path| path.post(webhook::post)),
];

/// What each app serves under `/apps/<app>`, and Dispatch at the root too.
const FOR_EACH_APP: &[Entry] = &[
    ("/.well-known/agent-card.json", |path| path.get(card::get)),
    ("/openapi.json", |path| path.get(openapi::get)),
    ("/a2a", |path| path.post(a2a::post).to(post_only)),
    ("/actions/{action}", |path| path.to(actions::call)),
];

fn entries() -> impl Iterator<Item = (String, fn(Resource) -> Resource)> {
    let under = |prefix: &'static str, table: &'static [Entry]| {
        table.iter().map(move |(path, serve)| (format!("{prefix}{path}"), *serve))
    };
    under("", AT_THE_ROOT).chain(under("", FOR_EACH_APP)).chain(under("/apps/{app}", FOR_EACH_APP))
}

/// The pattern of every path that is served.
pub fn paths() -> impl Iterator<Item = String> {
    entries().map(|(path, _)| path)
}

pub(crate) fn register(config: &mut ServiceConfig) {
    for (path, serve) in entries() {
        config.service(serve(web::resource(path)).default_service(web::to(not_found)));
    }
}

fn probe() -> Route {
    web::route().guard(guard::Any(guard::Get()).or(guard::Head()))
}

async fn healthy() -> HttpResponse {
    HttpResponse::Ok().json(json!({ "status": "ok" }))
}

async fn ready(gateway: Data<Gateway>) -> Result<HttpResponse, Refusal> {
    gateway.agents.ready().await?;
    Ok(HttpResponse::Ok().json(json!({ "status": "ready" })))
}

async fn post_only() -> Result<HttpResponse, Refusal> {
    Err(Code::MethodNotAllowed.because("A2A's JSON-RPC takes POST.").into())
}

pub(crate) async fn not_found(request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let (method, path) = (request.method(), abridge(request.path(), 200));
    Err(Code::NotFound
        .because(format!(
            "There is no route {method} {path}. Start from GET /.well-known/agent-card.json."
        ))
        .into())
}
