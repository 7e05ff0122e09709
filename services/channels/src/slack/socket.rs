//! Socket Mode: Slack's events over a connection that we open.

use std::time::Duration;

use dispatchd_domain::abridge;
use dispatchd_net::{Frame, HeaderValue, Socket};
use futures::{
    FutureExt, SinkExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{Slack, events};
use crate::{
    bot::Ear,
    failure::{Failure, Kind, Result},
    json::text,
    platform::{CALL_TIMEOUT, MAX_EVENT_BYTES},
};

/// After this long with no frame we ping, and after as long again the socket counts as dead.
const QUIET: Duration = Duration::from_secs(5);
const COMMITS_AT_ONCE: usize = 256;
/// Keeps a server that asks every socket to leave from making us spin.
const REOPEN_AFTER: Duration = Duration::from_millis(100);

/// Each gives the id of an envelope, if it may be acknowledged.
type Commits<'a> = FuturesUnordered<BoxFuture<'a, Option<String>>>;

impl Slack {
    pub(super) async fn listen_on_sockets(
        &self,
        token: &HeaderValue,
        ear: &Ear,
        name: &str,
    ) -> Result<()> {
        let mut socket = self.connect(token, ear).await?;
        loop {
            ear.is_well(name);
            socket = self.serve(socket, token, ear).await?;
        }
    }

    /// Gives a socket once Slack has greeted it.
    async fn connect(&self, token: &HeaderValue, ear: &Ear) -> Result<Socket> {
        let opened = self.api.call_with(token, "apps.connections.open", json!({})).await?.body;
        let greeted = async {
            let mut socket = ear
                .sockets()
                .await?
                .open(opened["url"].as_str().unwrap_or_default(), MAX_EVENT_BYTES)
                .await?;
            while let Some(frame) = socket.next().await {
                match read(&frame.map_err(broken)?) {
                    greeting if greeting["type"] == "hello" => return Ok(socket),
                    refusal if refusal["type"] == "disconnect" => return Err(sent_away(&refusal)),
                    _ => {}
                }
            }
            Err(broken("Slack closed it"))
        };
        timeout(CALL_TIMEOUT, greeted)
            .await
            .unwrap_or_else(|_| Err(broken("Slack did not greet us")))
    }

    /// Serves a socket until Slack asks for another. Gives that one, which is open before this one closes.
    async fn serve(&self, mut socket: Socket, token: &HeaderValue, ear: &Ear) -> Result<Socket> {
        let (mut commits, mut replacement) =
            (Commits::new(), None::<BoxFuture<'_, Result<Socket>>>);
        let (mut heard_at, mut pings) = (Instant::now(), 0);
        let next = loop {
            tokio::select! {
                Some(next) = OptionFuture::from(replacement.as_mut()) => break next?,
                Some(done) = commits.next() => acknowledge(&mut socket, done).await?,
                () = tokio::time::sleep_until(heard_at + QUIET * (pings + 1)), if commits.len() < COMMITS_AT_ONCE => match pings {
                    0 => pings = send(&mut socket, Frame::Ping(Vec::new().into())).await.map(|()| 1)?,
                    _ => return Err(broken("it has gone silent")),
                },
                frame = socket.next(), if commits.len() < COMMITS_AT_ONCE => {
                    let frame = match (frame, &mut replacement) {
                        (Some(Ok(frame)), _) => read(&frame),
                        (_, Some(replacement)) => break replacement.await?,
                        (Some(Err(error)), None) => return Err(broken(error)),
                        (None, None) => return Err(broken("Slack closed it")),
                    };
                    (heard_at, pings) = (Instant::now(), 0);
                    match frame["type"].as_str() {
                        Some("disconnect") if frame["reason"] == "link_disabled" => return Err(sent_away(&frame)),
                        Some("disconnect") if replacement.is_none() => {
                            replacement = Some(tokio::time::sleep(REOPEN_AFTER).then(|()| self.connect(token, ear)).boxed())
                        }
                        _ => commits.extend(self.commit(&frame, ear)),
                    }
                }
            }
        };
        // What goes unacknowledged comes again, and is then known as a copy.
        let farewell = async {
            while let Some(done) = commits.next().await {
                acknowledge(&mut socket, done).await?;
            }
            send(&mut socket, Frame::Close(None)).await
        };
        if let Err(failure) = farewell.await {
            tracing::debug!(cause = failure.cause, "an old socket did not close cleanly");
        }
        Ok(next)
    }

    fn commit<'a>(&self, envelope: &Value, ear: &'a Ear) -> Option<BoxFuture<'a, Option<String>>> {
        let (id, arrival) =
            (text(&envelope["envelope_id"])?, events::read(&self.channel, &envelope["payload"]));
        let commit = async move {
            if let Some(arrival) = arrival {
                ear.hear(arrival)
                    .await
                    .inspect_err(
                        |error| tracing::warn!(%error, "an event is left for Slack to send again"),
                    )
                    .ok()?;
            }
            Some(id)
        };
        Some(commit.boxed())
    }
}

fn read(frame: &Frame) -> Value {
    frame
        .to_text()
        .ok()
        .filter(|_| frame.is_text())
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

async fn acknowledge(socket: &mut Socket, envelope: Option<String>) -> Result<()> {
    match envelope {
        Some(id) => send(socket, Frame::text(json!({ "envelope_id": id }).to_string())).await,
        None => Ok(()),
    }
}

async fn send(socket: &mut Socket, frame: Frame) -> Result<()> {
    timeout(QUIET, socket.send(frame))
        .await
        .map_err(|_| broken("it takes no more"))?
        .map_err(broken)
}

fn broken(cause: impl std::fmt::Display) -> Failure {
    Kind::Transient.because(format!("the Socket Mode connection has ended: {cause}"))
}

fn sent_away(frame: &Value) -> Failure {
    match frame["reason"].as_str() {
        Some("link_disabled") => {
            Kind::Permanent.because("Socket Mode is switched off in the app's settings")
        }
        reason => {
            broken(format_args!("Slack sent us away ({})", abridge(reason.unwrap_or_default(), 80)))
        }
    }
}
