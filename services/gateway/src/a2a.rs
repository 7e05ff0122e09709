//! A2A 1.0 over JSON-RPC.

use std::{convert::Infallible, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder,
    http::header::{CACHE_CONTROL, ContentType},
    web::{Bytes, Data, Payload},
};
use dispatchd_a2a::{
    History, Incoming, Listing, Narrator, Operation, PageToken, RpcError, Submission,
    check_version, failure, success, task_to_wire,
    wire::{self, JsonRpcId, SendMessageResponse, StreamResponse},
};
use dispatchd_agents::{Cursor, Interest, TaskFilter, TaskPage, Watch};
use dispatchd_domain::{Code, Result};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::{
    Gateway,
    caller::{Caller, body, header},
    error::head,
};

/// Keeps proxies, and clients with a read timeout of five seconds, from dropping a quiet stream.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub(crate) async fn post(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    let read = async {
        let caller = gateway.caller(&request).await?;
        let incoming = Incoming::parse(&body(&caller.revision, &request, payload).await?);
        Ok((caller, incoming))
    };
    let (caller, Incoming { id, operation }) =
        match Result::<_>::map_err(read.await, RpcError::from) {
            Ok(read) => read,
            Err(error) => return refuse(&JsonRpcId::Null, &error),
        };
    let in_query = || {
        form_urlencoded::parse(request.query_string().as_bytes())
            .find(|(name, _)| name == wire::SVC_PARAM_VERSION)
    };
    let version =
        header(&request, wire::SVC_PARAM_VERSION).map(Into::into).or_else(|| Some(in_query()?.1));
    // With no id, the body was not JSON-RPC of any version, and that is the more useful thing to say.
    let operation = if id == JsonRpcId::Null && operation.is_err() {
        operation
    } else {
        check_version(version.as_deref()).and(operation)
    };
    match operation {
        Ok(operation) => perform(&gateway, &caller, &id, operation)
            .await
            .unwrap_or_else(|error| refuse(&id, &error.into())),
        Err(error) => refuse(&id, &error),
    }
}

/// The protocol's own errors come with status 200. Those that a client's HTTP layer acts on keep theirs.
fn refuse(id: &JsonRpcId, error: &RpcError) -> HttpResponse {
    let code = error.cause.code;
    let for_http = code.is_transient()
        || matches!(
            code,
            Code::Unauthenticated | Code::Forbidden | Code::NotFound | Code::TooLarge
        );
    json_response(if for_http { head(code) } else { HttpResponse::Ok() }, failure(id, error))
}

fn json_response(mut head: HttpResponseBuilder, body: Vec<u8>) -> HttpResponse {
    head.content_type(ContentType::json()).body(body)
}

async fn perform(
    gateway: &Gateway,
    caller: &Caller,
    id: &JsonRpcId,
    operation: Operation,
) -> Result<HttpResponse> {
    let (agents, principal, app) = (&gateway.agents, &caller.member.principal, &caller.app.name);
    let accept = async |submission: Submission, interest| {
        agents
            .accept(&caller.member, agents.request(principal, app, submission).await?, interest)
            .await
    };
    let body = match operation {
        Operation::Send { submission, wait, history } => {
            let mut watch = accept(submission, Interest::Outcome).await?;
            if wait {
                watch.finish().await?;
            }
            success(id, &SendMessageResponse::Task(task_to_wire(watch.task(), history)))
        }
        Operation::Stream { submission, history } => {
            return Ok(events(
                id,
                accept(submission, Interest::Everything).await?,
                history,
                Until::Paused,
            ));
        }
        Operation::Subscribe(task) => {
            let watch = agents
                .follow(&agents.task(principal, app, &task).await?, Interest::Everything)
                .await?;
            if watch.task().outcome.is_some() {
                return Err(Code::Unsupported
                    .because(format!("The task {task} has ended. Read it with GetTask.")));
            }
            return Ok(events(id, watch, History::ALL, Until::Ended));
        }
        Operation::Get { task, history } => {
            success(id, &task_to_wire(&agents.task(principal, app, &task).await?, history))
        }
        Operation::Cancel(task) => {
            success(id, &task_to_wire(&agents.cancel(principal, app, &task).await?, History::ALL))
        }
        Operation::List(listing) => success(id, &list(gateway, caller, listing).await?),
    };
    Ok(json_response(HttpResponse::Ok(), body))
}

async fn list(gateway: &Gateway, caller: &Caller, listing: Listing) -> Result<serde_json::Value> {
    let Listing { context, state, updated_since, after, page_size, history, artifacts } = listing;
    let after = after.map(|PageToken(updated_at, task)| Cursor { updated_at, task });
    let filter = TaskFilter { context, state: state.flatten(), updated_since, after, page_size };
    let page = match state {
        Some(None) => TaskPage { tasks: Vec::new(), next: None, total: 0 },
        Some(Some(_)) | None => {
            gateway.agents.tasks(&caller.member.principal, &caller.app.name, &filter).await?
        }
    };
    let tasks = page.tasks.iter().map(|task| task_to_wire(task, history));
    let tasks: Vec<_> = tasks
        .map(|task| wire::Task { artifacts: task.artifacts.filter(|_| artifacts), ..task })
        .collect();
    let next =
        page.next.map(|last| PageToken(last.updated_at, last.task).encode()).unwrap_or_default();
    Ok(
        json!({ "tasks": tasks, "nextPageToken": next, "pageSize": page_size, "totalSize": page.total }),
    )
}

/// Where a stream stops, if its task has not ended before.
#[derive(Clone, Copy)]
enum Until {
    /// It is the sender's turn.
    Paused,
    Ended,
}

/// The task as it stands, and then its updates.
fn events(id: &JsonRpcId, watch: Watch, history: History, until: Until) -> HttpResponse {
    let id = id.clone();
    let frame = move |items: Vec<StreamResponse>| -> Bytes {
        items
            .iter()
            .flat_map(|item| [b"data: ", success(&id, item).as_slice(), b"\n\n"].concat())
            .collect()
    };
    let first = vec![StreamResponse::Task(task_to_wire(watch.task(), history))];
    let updates =
        stream::unfold((watch, Narrator::default()), move |(mut watch, mut narrator)| async move {
            let event = match until {
                Until::Paused => watch.next_until_paused().await?,
                Until::Ended => watch.next().await?,
            };
            Some((narrator.tell(watch.task(), &event), (watch, narrator)))
        });
    let frames = stream::iter([first]).chain(updates).map(frame).boxed_local();
    let kept_alive = stream::unfold(frames, async |mut frames| {
        let frame = tokio::time::timeout(KEEP_ALIVE, frames.next())
            .await
            .unwrap_or(Some(Bytes::from_static(b":\n\n")))?;
        Some((Ok::<_, Infallible>(frame), frames))
    });
    HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((CACHE_CONTROL, "no-store"))
        .insert_header(("x-accel-buffering", "no"))
        .streaming(kept_alive)
}
