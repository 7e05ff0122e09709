//! The streams on which a server with a handshake may go on with a call: the one that it resumes, and its session's own.

use std::{future::ready, time::Duration};

use dispatchd_domain::{Code, Result};
use dispatchd_net::{Request, Response, Sse, sensitive_header};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use super::{
    Fault,
    line::Inbox,
    web::{EVENTS, Endpoint},
};

/// Some send no headers before their first event.
const ASIDE_WAIT: Duration = Duration::from_millis(500);
const USUAL_RETRY_MS: u64 = 1000;
const LEAST_RETRY_MS: u64 = 50;

struct Resuming {
    endpoint: Endpoint,
    events: BoxStream<'static, Result<Sse>>,
    last_id: Option<String>,
    retry_ms: u64,
}

pub(super) fn answers(response: Response, endpoint: Endpoint, resumes: bool) -> Inbox {
    if !resumes || !response.is_events() {
        return response.messages(endpoint.limit).err_into().boxed();
    }
    let events = response.whole_events(endpoint.limit).boxed();
    stream::try_unfold(
        Resuming { endpoint, events, last_id: None, retry_ms: USUAL_RETRY_MS },
        Resuming::next,
    )
    .boxed()
}

/// The session's own stream, on which some servers put their questions. A server need not have one.
pub(super) async fn aside(endpoint: &Endpoint) -> Inbox {
    match tokio::time::timeout(
        ASIDE_WAIT,
        endpoint.send(Request::get(endpoint.url.clone()), EVENTS),
    )
    .await
    {
        Ok(Ok(response)) => response
            .events(endpoint.limit)
            .take_while(|event| ready(event.is_ok()))
            .err_into()
            .boxed(),
        Ok(Err(_)) | Err(_) => stream::empty().boxed(),
    }
}

/// Both, until `own` ends.
pub(super) fn beside(own: Inbox, aside: Inbox) -> Inbox {
    let both = stream::select(own.map(Some).chain(stream::once(ready(None))), aside.map(Some));
    both.scan((), |(), message| ready(message)).boxed()
}

impl Resuming {
    async fn next(mut self) -> Result<Option<(String, Self)>, Fault> {
        loop {
            match (self.events.next().await, &self.last_id) {
                (Some(Ok(Sse { id, retry, data, .. })), _) => {
                    self.last_id = id.or(self.last_id);
                    self.retry_ms = retry.unwrap_or(self.retry_ms).max(LEAST_RETRY_MS);
                    if let Some(data) = data {
                        return Ok(Some((data, self)));
                    }
                }
                (Some(Err(error)), id) if id.is_none() || error.code == Code::TooLarge => {
                    return Err(error.into());
                }
                (_, None) => return Ok(None),
                (_, Some(id)) => {
                    tokio::time::sleep(Duration::from_millis(self.retry_ms)).await;
                    let mut request = Request::get(self.endpoint.url.clone());
                    request.headers.extend(sensitive_header("last-event-id", id));
                    let response = self
                        .endpoint
                        .send(request, EVENTS)
                        .await
                        .map_err(Fault::during_the_call)?;
                    self.events = response.whole_events(self.endpoint.limit).boxed();
                }
            }
        }
    }
}
