//! The HTTP interface for programs. It translates, and holds no rules of its own.

mod a2a;
mod actions;
mod caller;
mod card;
mod error;
mod openapi;

use std::{io, net::TcpListener, num::NonZero, sync::Arc, time::Duration};

use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer, Route,
    dev::Server,
    guard,
    web::{self, Data, ServiceConfig},
};
use dispatchd_agents::Agents;
use dispatchd_domain::{Code, abridge};
use dispatchd_identity::Authenticator;
use serde_json::json;

pub use crate::caller::ACT_AS;
use crate::error::Refusal;

/// Longer than the idle timeout of common load balancers, so that they close first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
const SHUTDOWN_SECONDS: u64 = 10;

pub struct Gateway {
    pub agents: Arc<Agents>,
    pub authenticator: Authenticator,
    /// The address that clients use, with no slash at its end. The default is each request's own.
    pub public_url: Option<String>,
}

impl Gateway {
    pub fn serve(self, listener: TcpListener) -> io::Result<Server> {
        let gateway = Data::new(self);
        let app = move || {
            App::new()
                .app_data(gateway.clone())
                .route(
                    "/healthz",
                    probe().to(async || HttpResponse::Ok().json(json!({ "status": "ok" }))),
                )
                .route("/readyz", probe().to(ready))
                .service(web::scope("/apps/{app}").configure(app_routes))
                .configure(app_routes)
                .default_service(web::to(no_route))
        };
        // These threads only parse and wait. The turns run elsewhere.
        let workers = std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2);
        let server = HttpServer::new(app)
            .workers(workers)
            .keep_alive(KEEP_ALIVE)
            .tcp_nodelay(true)
            .h1_allow_half_closed(false);
        Ok(server.shutdown_timeout(SHUTDOWN_SECONDS).disable_signals().listen(listener)?.run())
    }
}

/// What each app serves under `/apps/<app>`, and Dispatch at the root too.
fn app_routes(routes: &mut ServiceConfig) {
    routes
        .route("/.well-known/agent-card.json", web::get().to(card::get))
        .route("/openapi.json", web::get().to(openapi::get))
        .service(web::resource("/a2a").post(a2a::post).default_service(web::to(post_only)))
        .route("/actions/{action}", web::route().to(actions::call));
}

fn probe() -> Route {
    web::route().guard(guard::Any(guard::Get()).or(guard::Head()))
}

async fn post_only() -> Result<HttpResponse, Refusal> {
    Err(Code::MethodNotAllowed.because("A2A's JSON-RPC takes POST.").into())
}

async fn ready(gateway: Data<Gateway>) -> Result<HttpResponse, Refusal> {
    gateway.agents.ready().await?;
    Ok(HttpResponse::Ok().json(json!({ "status": "ready" })))
}

async fn no_route(request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let (method, path) = (request.method(), abridge(request.path(), 200));
    Err(Code::NotFound
        .because(format!(
            "There is no route {method} {path}. Start from GET /.well-known/agent-card.json."
        ))
        .into())
}
