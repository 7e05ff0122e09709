//! `/state/<key>`: bare JSON in and out.

use actix_web::{
    HttpRequest, HttpResponse, Resource,
    http::header::CACHE_CONTROL,
    web::{Data, Payload},
};
use dispatchd_domain::Code;
use serde_json::{Value, json};

use crate::{
    Gateway, Refusal,
    actions::json_input,
    caller::{Caller, body},
};

pub(crate) fn routes(path: Resource) -> Resource {
    path.get(get).put(put).delete(delete)
}

async fn get(gateway: Data<Gateway>, request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let Caller { member, app, .. } = gateway.caller(&request).await?;
    let value = gateway.agents.state(&member, &app, request.match_info().query("key")).await?;
    Ok(HttpResponse::Ok().insert_header((CACHE_CONTROL, "no-store")).json(value))
}

async fn put(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let Caller { member, app, revision } = gateway.caller(&request).await?;
    let body = body(Some(&member), &revision, &request, payload).await?;
    if body.trim_ascii().is_empty() {
        return Err(Code::InvalidInput
            .because("The body is empty. Send the value as JSON.")
            .into());
    }
    let value = json_input(&body)?;
    gateway.agents.state_set(&member, &app, request.match_info().query("key"), &value).await?;
    Ok(HttpResponse::Ok().json(value))
}

async fn delete(gateway: Data<Gateway>, request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let Caller { member, app, .. } = gateway.caller(&request).await?;
    gateway
        .agents
        .state_set(&member, &app, request.match_info().query("key"), &Value::Null)
        .await?;
    Ok(HttpResponse::Ok().json(json!({ "ok": true })))
}
