//! Every route. They are a table, so that a test can try the authorization of each.

use actix_web::{
    HttpRequest, HttpResponse, Resource, Route, guard,
    web::{self, Data, ServiceConfig},
};
use dispatchd_domain::{Code, abridge};

use crate::{
    Gateway, a2a::http as a2a, actions, ag_ui, approvals, card, error::Refusal, live, mcp, oauth,
    openapi, probes, state, webhook,
};

/// A path, and what gives its resource its handlers.
type Entry = (&'static str, fn(Resource) -> Resource);

/// What a node serves whatever its roles.
const FOR_OPERATORS: &[Entry] = &[
    ("/healthz", |path| path.route(probe().to(probes::healthy))),
    ("/readyz", |path| path.route(probe().to(probes::ready))),
    ("/metrics", |path| path.get(probes::metrics)),
];

const AT_THE_ROOT: &[Entry] = &[
    ("/approvals/{id}", |path| path.get(approvals::get).post(approvals::post)),
    ("/channels/{name}/webhook", |path| path.post(webhook::post)),
    ("/callbacks/{task}/{token}", |path| path.post(a2a::callback)),
    ("/.well-known/jwks.json", |path| path.get(card::keys)),
    ("/.well-known/oauth-authorization-server", |path| oauth::open(path).get(oauth::about_server)),
    ("/.well-known/openid-configuration", |path| oauth::open(path).get(oauth::about_server)),
    ("/.well-known/oauth-protected-resource{path:.*}", |path| {
        oauth::open(path).get(oauth::about_resource)
    }),
    ("/oauth/register", |path| oauth::open(path).post(oauth::register)),
    ("/oauth/token", |path| oauth::open(path).post(oauth::token)),
    ("/oauth/revoke", |path| oauth::open(path).post(oauth::revoke)),
    ("/oauth/device", |path| path.post(oauth::device)),
    (dispatchd_oauth::DOCUMENT_PATH, |path| path.get(oauth::about_us_as_a_client)),
];

/// Dispatch is at the root too, and agent-native's clients have a prefix of their own.
const APP_PREFIXES: [&str; 4] = ["", "/apps/{app}", "/_agent-native", "/apps/{app}/_agent-native"];

const FOR_EACH_APP: &[Entry] = &[
    ("/.well-known/agent-card.json", |path| path.get(card::get)),
    ("/openapi.json", |path| path.get(openapi::get)),
    ("/a2a", |path| path.post(a2a::json_rpc).to(post_only)),
    ("/a2a/{route:.+}", |path| path.to(a2a::rest)),
    ("/actions/{action}", |path| path.to(actions::call)),
    ("/ag-ui", ag_ui::routes),
    ("/mcp", |path| path.to(mcp::serve)),
    ("/mcp/public", |path| path.to(mcp::serve)),
    ("/events", |path| path.get(live::events)),
    ("/poll", |path| path.get(live::poll)),
    ("/state/{key}", state::routes),
    // agent-native's name for it.
    ("/application-state/{key}", state::routes),
];

fn entries() -> impl Iterator<Item = (String, fn(Resource) -> Resource)> {
    let under = |prefix: &'static str, table: &'static [Entry]| {
        table.iter().map(move |(path, serve)| (format!("{prefix}{path}"), *serve))
    };
    let for_apps = APP_PREFIXES.into_iter().flat_map(move |prefix| under(prefix, FOR_EACH_APP));
    under("", FOR_OPERATORS).chain(under("", AT_THE_ROOT)).chain(for_apps)
}

/// The pattern of every path that is served.
pub fn paths() -> impl Iterator<Item = String> {
    entries().map(|(path, _)| path)
}

pub(crate) fn is_for_operators(path: &str) -> bool {
    FOR_OPERATORS.iter().any(|(known, _)| *known == path)
}

pub(crate) fn register(config: &mut ServiceConfig, serves_callers: bool) {
    for (path, serve) in entries().filter(|(path, _)| serves_callers || is_for_operators(path)) {
        config.service(serve(web::resource(path)).default_service(web::to(not_found)));
    }
}

fn probe() -> Route {
    web::route().guard(guard::Any(guard::Get()).or(guard::Head()))
}

async fn post_only() -> Result<HttpResponse, Refusal> {
    Err(Code::MethodNotAllowed.because("A2A's JSON-RPC takes POST.").into())
}

pub(crate) async fn not_found(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let (method, path) = (request.method(), abridge(request.path(), 200));
    let remedy = match gateway.serves_callers {
        true => "Start from GET /.well-known/agent-card.json.",
        false => "This node does not have the gateway role.",
    };
    Err(Code::NotFound.because(format!("There is no route {method} {path}. {remedy}")).into())
}
