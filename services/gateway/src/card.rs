//! The agent card.

use actix_web::{HttpRequest, HttpResponse, http::header, web::Data};
use dispatchd_a2a::{Card, Skill};
use dispatchd_domain::Code;
use dispatchd_identity::may;
use dispatchd_workspace::Allow;

use crate::{Gateway, caller::app_of, error::Refusal};

/// Needs no credential. Without one, it leaves out whatever has an `allow` list.
pub(crate) async fn get(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let revision = gateway.agents.revision();
    let workspace = &revision.workspace;
    // The usual message lists every app, which a stranger should not see.
    let app =
        app_of(&revision, &request).map_err(|_| Code::NotFound.because("There is no such app."))?;
    let principal = gateway.principal(&request).ok();
    let shown = |allow: &Allow| {
        principal
            .as_ref()
            .map_or(*allow == Allow::Everyone, |principal| may(&workspace.people, principal, allow))
    };

    let actions = app
        .actions
        .values()
        .filter(|action| action.agent_tool && shown(&app.allow) && shown(&action.allow));
    let actions = actions.map(|action| Skill {
        id: action.name.clone(),
        name: &action.name,
        description: &action.description,
        tags: if action.read_only { vec!["action", "read-only"] } else { vec!["action"] },
    });
    let others = workspace
        .apps
        .values()
        .filter(|other| app.name.is_dispatch() && other.name != app.name && shown(&other.allow));
    let others = others.map(|other| Skill {
        id: format!("app:{}", other.name),
        name: other.name.as_str(),
        description: &other.description,
        tags: vec!["app"],
    });

    let card = Card {
        name: app.name.as_str(),
        description: &app.description,
        version: &workspace.revision,
        url: format!("{}/a2a", gateway.app_url(&request)),
        skills: actions.chain(others).collect(),
        needs_credential: !gateway.authenticator.allows_anonymous(),
    };
    Ok(HttpResponse::Ok().insert_header((header::VARY, "Authorization")).json(card.to_json()))
}
