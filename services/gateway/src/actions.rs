//! `/actions/<name>`: bare JSON in and out.

use actix_web::{
    HttpRequest, HttpResponse,
    http::{
        Method,
        header::{LINK, LOCATION},
    },
    web::{Bytes, Data, Payload},
};
use dispatchd_agents::Called;
use dispatchd_domain::{Audit, Code, Result, Trail};
use dispatchd_identity::no_credential;
use dispatchd_workspace::{Action, fields_from_text};
use serde_json::{Value, json};

use crate::{
    Gateway, approvals,
    caller::{app_of, body},
    error::Refusal,
};

pub(crate) async fn call(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Refusal> {
    let (revision, name) = (gateway.agents.revision(), request.match_info().query("action"));
    let Some(member) = gateway.visitor(&revision, &request).await? else {
        let public =
            app_of(&revision, &request).ok().and_then(|app| Some((app, app.actions.get(name)?)));
        let (app, action) =
            public.filter(|(_, action)| action.public.is_some()).ok_or_else(no_credential)?;
        let input = input(action, &request, body(None, &revision, &request, payload)).await?;
        return Ok(HttpResponse::Ok().json(gateway.agents.call_publicly(app, action, input).await?));
    };
    let app = app_of(&revision, &request)?;
    // Before all else, so that an outsider does not learn which actions there are.
    if let Err(refusal) = member.authorize_app(app) {
        return Err(gateway.refuse_call(&member, Some(app), name, refusal).await.into());
    }
    let action = app.action(name)?;

    let input = input(action, &request, body(Some(&member), &revision, &request, payload)).await?;
    let given = action.link.as_ref().map(|_| input.clone());
    match gateway.agents.call(&member, app, action, input).await? {
        Called::Done(result) => {
            let mut response = HttpResponse::Ok();
            if let Some(link) = given.and_then(|input| {
                action
                    .shown(
                        (gateway.agents.pages_url(&gateway.root_url(&request)), &app.name),
                        &input,
                        &result,
                    )?
                    .link
            }) {
                response.insert_header((
                    LINK,
                    format!(
                        "<{}>; rel=\"related\"; title*=UTF-8''{}",
                        link.url,
                        dispatchd_domain::percent_encoded(&link.label)
                    ),
                ));
            }
            Ok(response.json(result))
        }
        Called::Pending(approval) => Ok(HttpResponse::Accepted()
            .insert_header((
                LOCATION,
                format!("{}/approvals/{}", gateway.root_url(&request), approval.record.pause.id),
            ))
            .json(json!({ "approval": approvals::to_wire(*approval) }))),
    }
}

async fn input(
    action: &Action,
    request: &HttpRequest,
    body: impl Future<Output = Result<Bytes>>,
) -> Result<Value> {
    match *request.method() {
        Method::POST => json_input(&body.await?),
        Method::GET if action.read_only => {
            let fields = form_urlencoded::parse(request.query_string().as_bytes());
            Ok(fields_from_text(action.input.json(), fields).into())
        }
        _ => Err(Code::MethodNotAllowed.because(format!(
            "Call {} with POST. Only a readOnly action also takes GET.",
            action.name
        ))),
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

impl Gateway {
    /// Puts the refusal in the audit log, and gives it back.
    pub(crate) async fn refuse_call(
        &self,
        member: &dispatchd_identity::Member,
        app: Option<&dispatchd_workspace::App>,
        name: &str,
        refusal: dispatchd_domain::Error,
    ) -> dispatchd_domain::Error {
        let name = dispatchd_domain::abridge(name, 200);
        let target = app.map_or_else(|| name.clone(), |app| format!("{}/{name}", app.name));
        self.agents
            .refuse(Audit::new(Trail::direct(&member.principal), "action.call", &target), refusal)
            .await
    }
}
