//! `/ag-ui`: an app's agent, for front ends that speak AG-UI.

mod input;
mod run;

use actix_web::{
    HttpRequest, HttpResponse, Resource, ResponseError,
    http::{
        Method,
        header::{self, HeaderValue},
    },
    web::{self, Data, Payload},
};
use dispatchd_agents::{Choice, Interest};
use dispatchd_domain::{Code, Need, Result, Task};
use dispatchd_identity::Caller;
use dispatchd_workspace::App;
use futures::stream;

use self::{
    input::{Input, Settlement},
    run::Run,
};
use crate::{
    Gateway, Refusal,
    actions::json_input,
    caller::{app_of, body},
    event_stream,
};

/// Any site's page may call it with a bearer token. A browser sends no cookie on these terms.
pub(crate) fn routes(path: Resource) -> Resource {
    let preflight = async || {
        open(
            HttpResponse::NoContent()
                .insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, *"))
                .finish(),
        )
    };
    let post = async |gateway, request, payload| {
        open(
            start(gateway, request, payload)
                .await
                .unwrap_or_else(|error| Refusal::from(error).error_response()),
        )
    };
    path.route(web::method(Method::OPTIONS).to(preflight)).post(post)
}

fn open(mut response: HttpResponse) -> HttpResponse {
    response
        .headers_mut()
        .insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    response
}

async fn start(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    let revision = gateway.agents.revision();
    let caller = gateway.identify(&revision, &request).await?;
    let app = app_of(&revision, &request)?;
    caller.member.authorize_app(app)?;
    let input =
        Input::read(json_input(&body(Some(&caller.member), &revision, &request, payload).await?)?)?;
    let resumed = resume(&gateway, &caller, app, &input.settlements()).await?;
    let watch = match resumed {
        Some(task) if !input.says_more_than(&task.request) => {
            gateway.agents.follow(&task, Interest::Everything).await?
        }
        _ => {
            gateway
                .agents
                .accept(
                    &caller.member,
                    input.request(app, &caller.member.principal)?,
                    Interest::Everything,
                )
                .await?
        }
    };
    let run = Run::new(gateway.agents.clone(), watch, &input);
    Ok(event_stream(stream::unfold(run, async |mut run| Some((run.next().await?, run)))))
}

/// What has been settled elsewhere meanwhile is let be.
async fn resume(
    gateway: &Gateway,
    caller: &Caller,
    app: &App,
    settlements: &[Settlement<'_>],
) -> Result<Option<Task>> {
    let (agents, principal) = (&gateway.agents, &caller.member.principal);
    let Some(first) = settlements.first() else { return Ok(None) };
    let (task, _) = first.id.split_once('.').ok_or_else(|| {
        Code::InvalidInput.because("That is not the id of an interrupt or a tool call of ours.")
    })?;
    let task = agents.task(principal, &app.name, &task.parse()?).await?;
    for pause in &task.pauses {
        let Some(settlement) =
            settlements.iter().find(|settlement| settlement.id == run::id_of(&task, pause))
        else {
            continue;
        };
        match &pause.need {
            Need::Question(_) => {
                let Some(words) = settlement.words() else { continue };
                agents.answer(principal, &pause.id, |_| Some(words)).await?;
            }
            Need::Approval(_) => {
                let Some(is_approved) = settlement.verdict()? else { continue };
                agents
                    .decide(
                        caller,
                        pause.id.as_str(),
                        if is_approved { Choice::Approve } else { Choice::Deny },
                        "",
                    )
                    .await?;
            }
            Need::Budget(_) | Need::SignIn(_) => {}
        }
    }
    Ok(Some(task))
}
