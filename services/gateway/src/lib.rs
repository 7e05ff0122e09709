//! The interface for programs: HTTP, and A2A's gRPC. It translates, and holds no rules of its own.

mod a2a;
mod actions;
mod ag_ui;
mod approvals;
mod browser;
mod caller;
mod card;
mod error;
mod live;
mod mcp;
mod oauth;
mod openapi;
mod probes;
mod routes;
mod sse;
mod state;
mod trace;
mod webhook;

use std::{io, net::TcpListener, num::NonZero, sync::Arc, time::Duration};

use actix_web::{
    App, HttpServer,
    dev::Server,
    middleware::from_fn,
    web::{self, Data, ServiceConfig},
};
use dispatchd_admin::Admin;
use dispatchd_agents::Agents;
use dispatchd_channels::Channels;
use dispatchd_identity::Authenticator;

pub use crate::{
    browser::{Jar, require_same_origin, source_address},
    caller::{ACT_IN, bounded, header},
    error::{Refusal, head},
    oauth::DEVICE_GRANT,
    routes::paths,
    sse::{event_stream, frame},
};

/// Longer than the idle timeout of common load balancers, so that they close first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);

pub struct Gateway {
    pub admin: Arc<Admin>,
    pub agents: Arc<Agents>,
    pub channels: Arc<Channels>,
    pub authenticator: Arc<Authenticator>,
    /// The address that clients use, with no slash at its end. The default is each request's own.
    pub public_url: Option<String>,
    /// Without the `gateway` role, a node serves only its probes and its metrics.
    pub serves_callers: bool,
    pub painter: Painter,
}

/// How tables and charts are drawn for an MCP host, which the console knows.
#[derive(Clone, Copy)]
pub struct Painter {
    /// The page that shows what `widget` gives.
    pub page: fn() -> dispatchd_domain::Result<String>,
    pub widget: fn(&dispatchd_domain::Widget) -> dispatchd_domain::Result<String>,
}

impl Gateway {
    /// At a stop, the requests in hand are given `patience`. `beside` adds the routes for people.
    pub fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        patience: Duration,
        beside: fn(&mut ServiceConfig),
    ) -> io::Result<Server> {
        let gateway = Data::from(self);
        let app = move || {
            App::new()
                .app_data(gateway.clone())
                .wrap(from_fn(trace::request))
                .configure(|config| routes::register(config, gateway.serves_callers))
                .configure(|config| {
                    if gateway.serves_callers {
                        beside(config)
                    }
                })
                .default_service(web::to(routes::not_found))
        };
        // These threads only parse and wait. The turns run elsewhere.
        let workers = std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2);
        let server = HttpServer::new(app)
            .workers(workers)
            .keep_alive(KEEP_ALIVE)
            .tcp_nodelay(true)
            .h1_allow_half_closed(false);
        Ok(server
            .shutdown_timeout(patience.as_secs() + 1)
            .disable_signals()
            .listen(listener)?
            .run())
    }
}
