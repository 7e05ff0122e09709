//! The bus over NATS: envelopes on a JetStream work queue, all else on core subjects.

mod audience;
mod connect;
mod outsiders;
mod queue;
mod seal;

use std::sync::{Arc, Weak};

use async_nats::{Client, HeaderMap, connection::State};
use bytes::Bytes;
use dispatchd_domain::{AppName, Code, Error, Event, NodeId, Result, TaskId, cause_chain};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::queue::Receipt;
use self::{
    audience::{Audience, REMINDER},
    queue::Queue,
    seal::Seal,
};
pub use self::{
    connect::{NatsFiles, NatsSettings},
    outsiders::Responder,
};
use crate::{Delivery, Envelope, Interest, Signal, listeners::Listeners};

/// How much waits for a slow or absent server before messages are dropped.
const OUTGOING: usize = 8192;
/// Well within the megabyte that a message may have.
const TASKS_IN_A_REMINDER: usize = 1000;

pub(crate) struct Nats {
    client: Client,
    /// `dispatchd.<workspace>`
    prefix: String,
    queue: Arc<Queue>,
    seal: Seal,
    outgoing: mpsc::Sender<Outgoing>,
    audience: Arc<Audience>,
}

/// What nodes tell each other. It shares a subject, so that a listener is known before its request for a replay.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Word {
    Following(Vec<TaskId>),
    #[serde(untagged)]
    Signal(Signal),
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
        Ok(Self { client, prefix, queue, seal, outgoing, audience: Arc::new(Audience::new()) })
    }

    /// Tells the other nodes what is followed here, for as long as this one is in use.
    pub(crate) async fn keep_reminding(this: Weak<Self>, listeners: Arc<Listeners>) {
        loop {
            tokio::time::sleep(REMINDER).await;
            let Some(nats) = this.upgrade() else { return };
            nats.audience.forget_the_gone();
            for tasks in listeners.followed().chunks(TASKS_IN_A_REMINDER) {
                nats.say(None, &Word::Following(tasks.to_vec()));
            }
        }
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
        self.say(node, &Word::Signal(signal.clone()));
    }

    pub(crate) fn signals(&self, node: &NodeId) -> BoxStream<'static, Signal> {
        let subject = |name: &str| format!("{}.node.{name}", self.prefix);
        let words = stream::select(self.hear(subject(node.as_str())), self.hear(subject("all")));
        let audience = self.audience.clone();
        Box::pin(words.filter_map(move |word| {
            std::future::ready(match word {
                Word::Signal(signal) => Some(signal),
                Word::Following(tasks) => {
                    audience.note(tasks);
                    None
                }
            })
        }))
    }

    pub(crate) fn publish(&self, task: &TaskId, event: &Event) {
        let kind = match Interest::in_event(event) {
            Interest::Outcome => "outcome",
            Interest::Everything if self.audience.may_follow(task) => "progress",
            Interest::Everything => return,
        };
        self.tell(format!("{}.task.{task}.{kind}", self.prefix), event);
    }

    pub(crate) fn events(&self, task: &TaskId, interest: Interest) -> BoxStream<'static, Event> {
        let kind = match interest {
            Interest::Outcome => "outcome",
            Interest::Everything => {
                self.say(None, &Word::Following(vec![task.clone()]));
                "*"
            }
        };
        self.hear(format!("{}.task.{task}.{kind}", self.prefix))
    }

    fn say(&self, node: Option<&NodeId>, word: &Word) {
        self.tell(format!("{}.node.{}", self.prefix, node.map_or("all", NodeId::as_str)), word);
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
