//! The bus over NATS: envelopes on a JetStream work queue, all else on core subjects.

mod connect;
mod outsiders;
mod queue;
mod seal;

use std::sync::Arc;

use async_nats::{Client, HeaderMap, connection::State};
use bytes::Bytes;
use dispatchd_domain::{AppName, Code, Error, Event, NodeId, Result, TaskId, cause_chain};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::queue::Receipt;
pub use self::{
    connect::{NatsFiles, NatsSettings},
    outsiders::Responder,
};
use self::{queue::Queue, seal::Seal};
use crate::{Delivery, Envelope, Interest, Signal};

/// How much waits for a slow or absent server before messages are dropped.
const OUTGOING: usize = 8192;

pub(crate) struct Nats {
    client: Client,
    /// `dispatchd.<workspace>`
    prefix: String,
    queue: Arc<Queue>,
    seal: Seal,
    outgoing: mpsc::Sender<Outgoing>,
}

enum Outgoing {
    Message {
        subject: String,
        headers: HeaderMap,
        body: Bytes,
    },
    /// It is answered once all before it has been written.
    Flush(oneshot::Sender<()>),
}

impl Nats {
    pub(crate) async fn connect(settings: NatsSettings<'_>) -> Result<Self> {
        let client = connect::connect(settings.url, settings.files).await?;
        let prefix = format!("dispatchd.{}", settings.workspace);
        let seal = Seal::new(settings.secret)?;
        let queue = Arc::new(Queue::new(
            client.clone(),
            settings.workspace,
            &prefix,
            settings.replicas,
            seal.clone(),
        ));
        queue.stream().await?;

        let (outgoing, pending) = mpsc::channel(OUTGOING);
        tokio::spawn(pump(client.clone(), pending));
        Ok(Self { client, prefix, queue, seal, outgoing })
    }

    pub(crate) fn is_up(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    pub(crate) async fn flush(&self) {
        let (flush, flushed) = oneshot::channel();
        self.enqueue(Outgoing::Flush(flush));
        if flushed.await.is_err() {
            tracing::debug!("the last messages may not have reached NATS");
        }
    }

    pub(crate) fn send(&self, envelope: &Envelope) {
        let (subject, headers) = self.queue.address(envelope);
        self.enqueue(Outgoing::Message { subject, headers, body: envelope.body.clone() });
    }

    pub(crate) fn envelopes(&self, app: &AppName) -> BoxStream<'static, Delivery> {
        self.queue.clone().deliveries(app.clone())
    }

    pub(crate) fn signal(&self, node: Option<&NodeId>, signal: &Signal) {
        self.tell(format!("{}.node.{}", self.prefix, node.map_or("all", NodeId::as_str)), signal);
    }

    pub(crate) fn signals(&self, node: &NodeId) -> BoxStream<'static, Signal> {
        let subject = |name: &str| format!("{}.node.{name}", self.prefix);
        Box::pin(stream::select(self.hear(subject(node.as_str())), self.hear(subject("all"))))
    }

    pub(crate) fn publish(&self, task: &TaskId, event: &Event) {
        let kind = match Interest::in_event(event) {
            Interest::Outcome => "outcome",
            Interest::Everything => "progress",
        };
        self.tell(format!("{}.task.{task}.{kind}", self.prefix), event);
    }

    pub(crate) fn events(&self, task: &TaskId, interest: Interest) -> BoxStream<'static, Event> {
        let kind = match interest {
            Interest::Outcome => "outcome",
            Interest::Everything => "*",
        };
        self.hear(format!("{}.task.{task}.{kind}", self.prefix))
    }

    fn tell(&self, subject: String, message: &impl Serialize) {
        match serde_json::to_vec(message) {
            Ok(body) => self.enqueue(Outgoing::Message {
                subject,
                headers: HeaderMap::new(),
                body: body.into(),
            }),
            Err(error) => tracing::error!(%error, subject, "a message cannot be encoded"),
        }
    }

    fn enqueue(&self, message: Outgoing) {
        if let Err(error) = self.outgoing.try_send(message) {
            tracing::debug!(%error, "NATS is not keeping up, so a message was dropped");
        }
    }

    fn hear<T: DeserializeOwned + Send + 'static>(&self, subject: String) -> BoxStream<'static, T> {
        let client = self.client.clone();
        let subscribe = async move {
            let subscription = client.subscribe(subject).await;
            stream::iter(
                subscription
                    .inspect_err(|error| tracing::warn!(%error, "cannot subscribe on NATS")),
            )
            .flatten()
        };
        Box::pin(stream::once(subscribe).flatten().filter_map(async |message| {
            let decoded = serde_json::from_slice(&message.payload);
            decoded
                .inspect_err(|error| tracing::debug!(%error, "an unreadable message was skipped"))
                .ok()
        }))
    }
}

async fn pump(client: Client, mut pending: mpsc::Receiver<Outgoing>) {
    while let Some(outgoing) = pending.recv().await {
        match outgoing {
            Outgoing::Message { subject, headers, body } => {
                if let Err(error) = client.publish_with_headers(subject, headers, body).await {
                    tracing::warn!(%error, "a message was not published to NATS");
                }
            }
            Outgoing::Flush(done) => {
                if client.flush().await.is_ok() && done.send(()).is_err() {
                    tracing::debug!("nobody waits for this flush any more");
                }
            }
        }
    }
}

fn unreachable(error: &(dyn std::error::Error + 'static)) -> Error {
    Code::Unreachable.because(format!(
        "NATS cannot be used: {}. It needs JetStream on, and in a cluster an elected leader.",
        cause_chain(error)
    ))
}
