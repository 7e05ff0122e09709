//! `/approvals/<id>`.

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use dispatchd_a2a::{pause_to_wire, time_to_wire};
use dispatchd_agents::{ApprovalView, Choice};
use dispatchd_domain::{Code, Result};
use serde_json::{Value, json};

use crate::{Gateway, actions::json_input, caller::body, error::Refusal};

pub(crate) async fn get(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let caller = gateway.identify(&gateway.agents.revision(), &request).await?;
    let approval = gateway.agents.approval(&caller, request.match_info().query("id")).await?;
    Ok(HttpResponse::Ok().json(to_wire(approval)))
}

pub(crate) async fn post(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let revision = gateway.agents.revision();
    let caller = gateway.identify(&revision, &request).await?;
    let sent = json_input(&body(Some(&caller.member), &revision, &request, payload).await?)?;
    let (choice, note) = decision(&sent)?;
    let approval =
        gateway.agents.decide(&caller, request.match_info().query("id"), choice, note).await?;
    Ok(HttpResponse::Ok().json(to_wire(approval)))
}

fn decision(sent: &Value) -> Result<(Choice, &str)> {
    let invalid = |cause: &str| Code::InvalidInput.because(cause);
    let choice = match sent["decision"].as_str().map(str::to_lowercase).as_deref() {
        Some("approve") => Choice::Approve,
        Some("deny") => Choice::Deny,
        _ => return Err(invalid("`decision` must be \"approve\" or \"deny\".")),
    };
    // Whoever sends an `input` means to approve that one, and not the one that would run.
    if sent
        .as_object()
        .into_iter()
        .flatten()
        .any(|(key, _)| !["decision", "note"].contains(&key.as_str()))
    {
        return Err(invalid(
            "A decision has only `decision` and `note`. The call's input cannot be changed.",
        ));
    }
    match &sent["note"] {
        Value::Null => Ok((choice, "")),
        note => Ok((choice, note.as_str().ok_or_else(|| invalid("`note` must be text."))?)),
    }
}

pub(crate) fn to_wire(view: ApprovalView) -> Value {
    let record = &view.record;
    let mut wire = pause_to_wire(&record.pause);
    (wire["status"], wire["requester"]) = (view.status().into(), json!(record.requester));
    (wire["taskId"], wire["createdAt"]) =
        (json!(record.root), time_to_wire(record.pause.id.generated_at()));
    if let Some((verdict, at)) = view.verdict().zip(record.resolved_at) {
        (wire["decidedBy"], wire["decidedAt"], wire["note"]) =
            (json!(verdict.by), time_to_wire(at), json!(verdict.note));
    }
    match view.result {
        Some(Ok(result)) => wire["result"] = result,
        Some(Err(error)) => wire["error"] = json!(error),
        None => {}
    }
    wire
}
