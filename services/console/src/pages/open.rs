//! `/open`: where a deep link leads, after signing in.

use actix_web::HttpResponse;
use dispatchd_domain::Result;
use dispatchd_workspace::DeepLink;
use serde_json::{Map, Value};

use crate::{fields::with_query, visit::Visit};

pub(crate) async fn follow(v: &Visit) -> Result<HttpResponse> {
    let session = v.session()?;
    let of_the_path =
        v.query.given("to").and_then(|path| path.strip_prefix("/apps/")?.split('/').next());
    let app = session.workspace().app(
        of_the_path
            .or(v.request.match_info().get("app"))
            .or(v.query.given("app"))
            .unwrap_or("dispatch"),
    )?;
    let params = || v.query.pairs().filter(|(name, _)| !DeepLink::RESERVED.contains(name));
    let target = match (v.query.given("to"), v.query.text("view")) {
        (Some(path), _) => path.to_owned(),
        (None, "") if app.pages.is_empty() => format!("/chat/{}", app.name),
        (None, view) => with_query(&format!("/apps/{}/pages/{view}", app.name), params()),
    };
    let details = Map::from_iter(
        params()
            .chain([("view", v.query.text("view"))])
            .map(|(name, value)| (name.to_owned(), Value::from(value))),
    );
    Ok(v.go(&v.gateway.agents.open(&session.caller().member, app, &target, details).await?))
}
