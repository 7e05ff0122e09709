//! `/actions/<name>`: bare JSON in and out.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{Method, header::LOCATION},
    web::{Data, Payload},
};
use dispatchd_agents::Called;
use dispatchd_domain::{Audit, Code, Result, Trail, abridge};
use serde_json::{Value, json};

use crate::{Gateway, approvals, caller::body, error::Refusal};

pub(crate) async fn call(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let caller = gateway.caller(&request).await?;
    let name = request.match_info().query("action");
    // Before all else, so that an outsider does not learn which actions there are.
    if let Err(refusal) = caller.member.authorize_app(&caller.app) {
        let (trail, target) =
            (Trail::direct(&caller.member.principal), format!("{}/{name}", caller.app.name));
        return Err(gateway
            .agents
            .refuse(Audit::new(trail, "action.call", &target), refusal)
            .await
            .into());
    }
    let missing = || {
        Code::NotFound.because(format!(
            "The app {} has no action named {:?}.",
            caller.app.name,
            abridge(name, 80)
        ))
    };
    let action = caller.app.actions.get(name).ok_or_else(missing)?;

    let input = match *request.method() {
        Method::POST => json_input(&body(&caller.revision, &request, payload).await?)?,
        Method::GET if action.read_only => dispatchd_workspace::fields_from_text(
            action.input.json(),
            form_urlencoded::parse(request.query_string().as_bytes()),
        )
        .into(),
        _ => {
            return Err(Code::MethodNotAllowed
                .because(format!("Call {name} with POST. Only a readOnly action also takes GET."))
                .into());
        }
    };
    match gateway.agents.call(&caller.member, &caller.app, action, input).await? {
        Called::Done(result) => Ok(HttpResponse::Ok().json(result)),
        Called::Pending(approval) => Ok(HttpResponse::Accepted()
            .insert_header((
                LOCATION,
                format!("{}/approvals/{}", gateway.root_url(&request), approval.record.pause.id),
            ))
            .json(json!({ "approval": approvals::to_wire(*approval) }))),
    }
}

pub(crate) fn json_input(body: &[u8]) -> Result<Value> {
    if body.trim_ascii().is_empty() {
        return Ok(json!({}));
    }
    serde_json::from_slice(body).map_err(|error| {
        Code::InvalidInput.because(format!("The body is not valid JSON: {error}."))
    })
}
