//! The agent card, and the key that signs it.

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::{self, ContentType},
    web::Data,
};
use dispatchd_a2a::{CardKey, Dialect};
use dispatchd_admin::Vantage;
use dispatchd_agents::card;
use dispatchd_domain::{Code, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    Gateway,
    caller::{app_of, header, is_to_loopback, version},
    error::Refusal,
};

const MAX_AGE_SECONDS: u32 = 60;

/// Needs no credential. With one, it is the extended card.
pub(crate) async fn get(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let revision = gateway.agents.revision();
    // The usual message lists every app, which a stranger should not see.
    let app =
        app_of(&revision, &request).map_err(|_| Code::NotFound.because("There is no such app."))?;
    let reader = gateway.identify(&revision, &request).await.ok().map(|caller| caller.member);
    // A client of a version that we do not have learns from the card which we do.
    let dialect =
        Dialect::of(version(&request).as_deref(), Dialect::Legacy).unwrap_or(Dialect::Current);
    let card = card(&revision.workspace, app, reader.as_ref());
    let mut card = gateway.admin.card_to_json(&card, &gateway.vantage(&request), dialect)?;
    let body = card.to_string();

    // Weak, since no two signatures are the same. Their header names the key.
    card.pointer_mut("/signatures/0/signature").map(Value::take);
    let tag = format!("\"{}\"", hex::encode(&Sha256::digest(card.to_string())[..16]));
    let mut known = header(&request, header::IF_NONE_MATCH.as_str()).unwrap_or_default().split(',');
    let is_known =
        known.any(|known| [tag.as_str(), "*"].contains(&known.trim().trim_start_matches("W/")));
    let mut response = if is_known { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    let audience = if reader.is_some() { "private" } else { "public" };
    response
        .insert_header((header::CACHE_CONTROL, format!("{audience}, max-age={MAX_AGE_SECONDS}")))
        .insert_header((header::ETAG, format!("W/{tag}")))
        .insert_header((header::VARY, "Authorization, A2A-Version"));
    Ok(if is_known {
        response.finish()
    } else {
        response.content_type(ContentType::json()).body(body)
    })
}

pub(crate) async fn keys(gateway: Data<Gateway>) -> HttpResponse {
    HttpResponse::Ok()
        .json(json!({ "keys": Vec::from_iter(gateway.admin.card_key().map(CardKey::public)) }))
}

impl Gateway {
    pub(crate) fn vantage(&self, request: &HttpRequest) -> Vantage {
        self.admin.vantage(Some(self.root_url(request)), is_to_loopback(request))
    }
}
