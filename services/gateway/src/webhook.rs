//! `/channels/<name>/webhook`. Its credential is the platform's signature.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use dispatchd_channels::{Hook, MAX_EVENT_BYTES};

use crate::{
    Gateway,
    caller::{bounded, header},
    error::Refusal,
};

pub(crate) async fn post(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let body = bounded(&request, payload, (MAX_EVENT_BYTES, "the limit for a webhook")).await?;
    let hook = Hook { header: &|name| header(&request, name), body: &body };
    Ok(match gateway.channels.webhook(request.match_info().query("name"), hook).await? {
        Some(answer) => HttpResponse::Ok().json(answer),
        None => HttpResponse::Ok().finish(),
    })
}
