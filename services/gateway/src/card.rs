//! The agent card.

use actix_web::{HttpRequest, HttpResponse, http::header, web::Data};
use dispatchd_agents::card;
use dispatchd_domain::Code;

use crate::{Gateway, caller::app_of, error::Refusal};

/// Needs no credential. Without one, it leaves out whatever has an `allow` list.
pub(crate) async fn get(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let revision = gateway.agents.revision();
    // The usual message lists every app, which a stranger should not see.
    let app =
        app_of(&revision, &request).map_err(|_| Code::NotFound.because("There is no such app."))?;
    let reader = gateway.identify(&revision, &request).await.ok().map(|caller| caller.member);
    let needs_credential = !gateway.authenticator.allows_anonymous();
    let card = card(
        &revision.workspace,
        app,
        reader.as_ref(),
        &gateway.app_url(&request),
        needs_credential,
    );
    Ok(HttpResponse::Ok().insert_header((header::VARY, "Authorization")).json(card.to_json()))
}
