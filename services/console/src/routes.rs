//! Every route. They are a table, so that a test can try the authorization of each.

use actix_web::{
    HttpResponse,
    web::{self, ServiceConfig},
};
use dispatchd_domain::Result;
use futures::future::LocalBoxFuture;

use crate::{assets, pages::*, serve::serve, visit::Visit};

pub(crate) type Handler = for<'a> fn(&'a Visit) -> LocalBoxFuture<'a, Result<HttpResponse>>;

pub(crate) struct Route {
    pub(crate) path: &'static str,
    pub(crate) is_public: bool,
    pub(crate) show: Handler,
    /// For POST.
    pub(crate) act: Option<Handler>,
}

macro_rules! routes {
    ($is_public:literal, $($path:literal => $show:path $(| $act:path)?,)*) => {
        &[$(Route { path: $path, is_public: $is_public, show: |visit| Box::pin($show(visit)), act: routes!(@act $($act)?) },)*]
    };
    (@act) => { None };
    (@act $act:path) => { Some(|visit| Box::pin($act(visit))) };
}

const PUBLIC: &[Route] = routes! { true,
    "/login" => sign_in::show | sign_in::act,
    "/login/mail" => join::show_mail | join::ask_for_mail,
    "/join/{secret}" => join::show | join::act,
    "/auth/{provider}" => sign_in::leave,
    "/auth/{provider}/callback" => sign_in::come_back,
    "/oauth/callback" => connections::come_back,
};

const SIGNED_IN: &[Route] = routes! { false,
    "/" => chat::home,
    "/chat/{app}" => chat::new | chat::send,
    "/threads" => threads::show,
    "/threads/{id}" => chat::show | chat::act,
    "/threads/{id}/stream" => stream::follow,
    "/tasks/{id}" => task::show | task::act,
    "/tasks/{id}/files/{place}" => files::given,
    "/tasks/{id}/parts/{place}" => files::attached,
    "/approvals" => approvals::show | approvals::act,
    "/workspace" => workspace::show,
    "/workspace/edit" => editor::show | editor::act,
    "/jobs" => jobs::list,
    "/jobs/{app}/{name}" => jobs::show | jobs::act,
    "/settings" => account::show | account::act,
    "/connect" => connect::show | connect::act,
    "/connections" => connections::list | connections::act,
    "/connections/{name}" => connections::show | connections::leave,
    "/oauth/authorize" => consent::show | consent::act,
    "/device" => device::show | device::act,
    "/settings/people" => people::show | people::act,
    "/settings/secrets" => secrets::show | secrets::act,
    "/settings/channels" => channels::show | channels::act,
    "/settings/nodes" => nodes::show | nodes::act,
    "/settings/spend" => spend::show,
    "/settings/audit" => audit::show | audit::export,
    "/apps/{app}/pages" => app::show,
    "/apps/{app}/pages/{path:.*}" => app::show,
    "/apps/{app}/frame/{path:.*}" => app::file,
};

const ASSETS: &str = "/assets/{name}";

/// The pattern of every path that is served.
pub fn paths() -> impl Iterator<Item = &'static str> {
    PUBLIC.iter().chain(SIGNED_IN).map(|route| route.path).chain([ASSETS])
}

/// For a server that has the gateway as its data.
pub fn register(config: &mut ServiceConfig) {
    config.route(ASSETS, web::get().to(assets::get));
    for route in PUBLIC.iter().chain(SIGNED_IN) {
        let handler = move |gateway, request, payload| serve(route, gateway, request, payload);
        config.route(route.path, web::get().to(handler));
        if route.act.is_some() {
            config.route(route.path, web::post().to(handler));
        }
    }
}
