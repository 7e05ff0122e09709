//! Every route. They are a table, so that a test can try the authorization of each.

use actix_web::{
    HttpResponse, guard,
    web::{self, ServiceConfig},
};
use dispatchd_domain::Result;
use futures::future::LocalBoxFuture;

use crate::{assets, pages::*, serve::serve, visit::Visit};

pub(crate) type Handler = for<'a> fn(&'a Visit) -> LocalBoxFuture<'a, Result<HttpResponse>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    Anyone,
    /// Members, and those for whom a site vouches.
    Sites,
    Members,
}

pub(crate) struct Route {
    pub(crate) path: &'static str,
    pub(crate) audience: Audience,
    pub(crate) show: Handler,
    /// For POST.
    pub(crate) act: Option<Handler>,
}

macro_rules! routes {
    ($audience:ident, $($path:literal => $show:path $(| $act:path)?,)*) => {
        &[$(Route { path: $path, audience: Audience::$audience, show: |visit| Box::pin($show(visit)), act: routes!(@act $($act)?) },)*]
    };
    (@act) => { None };
    (@act $act:path) => { Some(|visit| Box::pin($act(visit))) };
}

const PUBLIC: &[Route] = routes! { Anyone,
    "/login" => sign_in::show | sign_in::act,
    "/login/mail" => join::show_mail | join::ask_for_mail,
    "/join/{secret}" => join::show | join::act,
    "/auth/{provider}" => sign_in::leave,
    "/auth/{provider}/callback" => sign_in::come_back,
    "/oauth/callback" => connections::come_back,
    "/embed/{app}" => sidecar::frame,
    "/apps/{app}/public" => public::show,
    "/apps/{app}/public/{path:.*}" => public::show,
    "/llms.txt" => crawlers::llms,
    "/llms-full.txt" => crawlers::llms_full,
    "/robots.txt" => crawlers::robots,
    "/sitemap.xml" => crawlers::sitemap,
    "/apps/{app}/llms.txt" => crawlers::llms,
    "/apps/{app}/llms-full.txt" => crawlers::llms_full,
    "/apps/{app}/robots.txt" => crawlers::robots,
    "/apps/{app}/sitemap.xml" => crawlers::sitemap,
};

const OF_THE_CHAT: &[Route] = routes! { Sites,
    "/chat/{app}" => chat::new | chat::send,
    "/threads/{id}" => chat::show | chat::act,
    "/threads/{id}/stream" => stream::follow,
    "/tasks/{id}/files/{place}" => files::given,
    "/tasks/{id}/parts/{place}" => files::attached,
};

const SIGNED_IN: &[Route] = routes! { Members,
    "/" => chat::home,
    "/threads" => threads::show,
    "/tasks/{id}" => task::show | task::act,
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
    "/apps/{app}/extensions/{name}" => extension::show | extension::act,
    "/apps/{app}/extensions/{name}/frame" => extension::frame,
    "/open" => open::follow,
    "/_agent-native/open" => open::follow,
    "/apps/{app}/open" => open::follow,
    "/apps/{app}/_agent-native/open" => open::follow,
};

const ASSETS: &str = "/assets/{name}";

/// The pattern of every path that is served.
pub fn paths() -> impl Iterator<Item = &'static str> {
    PUBLIC.iter().chain(OF_THE_CHAT).chain(SIGNED_IN).map(|route| route.path).chain([ASSETS])
}

/// For a server that has the gateway as its data.
pub fn register(config: &mut ServiceConfig) {
    config.route(ASSETS, web::get().to(assets::get));
    for route in PUBLIC.iter().chain(OF_THE_CHAT).chain(SIGNED_IN) {
        let handler = move |gateway, request, payload| serve(route, gateway, request, payload);
        config.route(
            route.path,
            web::route().guard(guard::Any(guard::Get()).or(guard::Head())).to(handler),
        );
        if route.act.is_some() {
            config.route(route.path, web::post().to(handler));
        }
    }
}
