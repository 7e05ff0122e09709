//! `/events` and `/poll`: what has changed.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, http::header::CACHE_CONTROL, web::Data};
use dispatchd_agents::{Subscription, Tidings};
use dispatchd_domain::{AppName, Code, Result, Topic};
use dispatchd_identity::Caller;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::{Gateway, Refusal, caller::app_of, event_stream, frame, header};

/// How long a stream outlasts its credential.
const RECHECK: Duration = Duration::from_secs(15);

struct Listener {
    gateway: Data<Gateway>,
    request: HttpRequest,
    caller: Caller,
    checked_at: Instant,
    subscription: Subscription,
}

pub(crate) async fn poll(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let (caller, app) = listener(&gateway, &request).await?;
    let tidings = gateway.agents.news(&caller, app.as_ref(), since(&request)?).await?;
    let events = Vec::from_iter(events_of(&tidings).map(|(_, event)| event));
    Ok(HttpResponse::Ok()
        .insert_header((CACHE_CONTROL, "no-store"))
        .json(json!({ "version": tidings.version, "events": events, "more": tidings.has_more })))
}

pub(crate) async fn events(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let (caller, app) = listener(&gateway, &request).await?;
    let subscription = gateway.agents.subscribe(&caller, app, since(&request)?).await?;
    // A client that is cut off before any event must know from where to go on.
    let version = subscription.version();
    let opening = [
        format!("retry: 500\nid: {version}\n").into(),
        frame(("event", "ready"), &json!({ "version": version })),
    ]
    .concat();
    let listener = Listener { gateway, request, caller, checked_at: Instant::now(), subscription };
    let frames = stream::unfold(listener, async |mut listener| {
        let frames = listener
            .next()
            .await
            .inspect_err(|error| tracing::debug!(%error, "a stream of events ends"));
        Some((frames.ok()??, listener))
    });
    Ok(event_stream(stream::iter([opening]).chain(frames)))
}

impl Listener {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            if self.checked_at.elapsed() >= RECHECK {
                (self.caller, self.checked_at) =
                    (listener(&self.gateway, &self.request).await?.0, Instant::now());
            }
            let Ok(heard) =
                timeout_at(self.checked_at + RECHECK, self.subscription.next(&self.caller)).await
            else {
                // So that a client which is told nothing does not fall behind.
                return Ok(Some(format!("id: {}\n\n", self.subscription.version()).into()));
            };
            let Some(tidings) = heard? else { return Ok(None) };
            let frames = Vec::from_iter(
                events_of(&tidings).flat_map(|(version, event)| frame(("id", version), &event)),
            );
            if !frames.is_empty() {
                return Ok(Some(frames));
            }
        }
    }
}

/// At the root, they hear of every app that they may use.
async fn listener(gateway: &Gateway, request: &HttpRequest) -> Result<(Caller, Option<AppName>)> {
    let revision = gateway.agents.revision();
    let caller = gateway.identify(&revision, request).await?;
    let app = request.match_info().get("app").map(|_| app_of(&revision, request)).transpose()?;
    app.iter().try_for_each(|app| caller.member.authorize_app(app))?;
    Ok((caller, app.map(|app| app.name.clone())))
}

fn since(request: &HttpRequest) -> Result<Option<i64>> {
    let mut query = form_urlencoded::parse(request.query_string().as_bytes());
    let in_query = query.find(|(name, _)| name == "since").map(|(_, since)| since);
    let wrong =
        || Code::InvalidInput.because("`since` must be a `version` that this server has given.");
    let read =
        |since: &str| since.trim().parse().ok().filter(|since| *since >= 0).ok_or_else(wrong);
    header(request, "last-event-id").or(in_query.as_deref()).map(read).transpose()
}

/// In agent-native's shape.
fn events_of(tidings: &Tidings) -> impl Iterator<Item = (i64, Value)> {
    let event = |version: i64, source: &str, kind: &str| json!({ "version": version, "source": source, "type": kind });
    let reset = tidings.is_reset.then(|| (tidings.version, event(tidings.version, "*", "reset")));
    reset.into_iter().chain(tidings.topics.iter().map(move |(version, topic)| {
        let (mut event, key) = match topic {
            Topic::Action { name, .. } => (event(*version, "action", "change"), Some(name)),
            Topic::State { key, is_deleted, .. } => (
                event(*version, "app-state", if *is_deleted { "delete" } else { "change" }),
                Some(key),
            ),
            Topic::Approval => (event(*version, "approvals", "change"), None),
        };
        if let Some((app, key)) = topic.app().zip(key) {
            (event["app"], event["key"]) = (json!(app), json!(key));
        }
        (*version, event)
    }))
}
