//! `/channels/<name>/webhook`. Its credential is the platform's signature.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use dispatchd_channels::Hook;

use crate::{Gateway, caller::bounded, error::Refusal};

pub(crate) async fn post(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let name = request.match_info().query("name");
    let body = bounded(&request, payload, gateway.channels.webhook_limit(name)).await?;
    let headers = Vec::from_iter(
        request
            .headers()
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?))),
    );
    Ok(match gateway.channels.webhook(name, Hook { headers: &headers, body: &body }).await? {
        Some(answer) => HttpResponse::Ok().json(answer),
        None => HttpResponse::Ok().finish(),
    })
}
