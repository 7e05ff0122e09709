//! The JetStream work queue that holds envelopes.

use std::{sync::Arc, time::Duration};

use async_nats::{
    Client, HeaderMap,
    jetstream::{self, consumer::pull, stream::RetentionPolicy},
};
use dispatchd_domain::{AppName, Result, Trace};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};

use super::{
    Responder,
    seal::{REPLY_TO, Seal},
    unreachable,
};
use crate::{Delivery, Envelope};

const MAX_BYTES: i64 = 256 << 20;
const MAX_AGE: Duration = Duration::from_secs(60 * 60);
/// Few, so that a busy node does not sit on work that another could start.
const PREFETCH: usize = 16;
const HEARTBEAT: Duration = Duration::from_secs(2);
const PULL_EXPIRES: Duration = Duration::from_secs(5);
/// A request that is made during an election is never answered, so it is soon made again.
const ANSWER_WAIT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Queue {
    client: Client,
    jetstream: jetstream::Context,
    name: String,
    /// `dispatchd.<workspace>.a2a`
    subjects: String,
    replicas: usize,
    seal: Seal,
}

impl Queue {
    pub(super) fn new(
        client: Client,
        workspace: &str,
        prefix: &str,
        replicas: usize,
        seal: Seal,
    ) -> Self {
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(ANSWER_WAIT);
        Self {
            client,
            jetstream,
            name: format!("dispatchd-{workspace}"),
            subjects: format!("{prefix}.a2a"),
            replicas,
            seal,
        }
    }

    pub(super) fn address(&self, envelope: &Envelope) -> (String, HeaderMap) {
        let subject = self.subject(&envelope.app);
        let Envelope { caller, body, trace, .. } = envelope;
        let headers = self.seal.headers(&subject, caller, None, trace.as_ref(), body);
        (subject, headers)
    }

    pub(super) async fn stream(&self) -> Result<jetstream::stream::Stream> {
        let config = jetstream::stream::Config {
            name: self.name.clone(),
            subjects: vec![format!("{}.*", self.subjects)],
            retention: RetentionPolicy::WorkQueue,
            max_bytes: MAX_BYTES,
            max_age: MAX_AGE,
            num_replicas: self.replicas,
            ..Default::default()
        };
        self.jetstream.get_or_create_stream(config).await.map_err(|error| unreachable(&error))
    }

    pub(super) fn deliveries(self: Arc<Self>, app: AppName) -> BoxStream<'static, Delivery> {
        Box::pin(stream::unfold((self, app, None), async |(queue, app, mut messages)| {
            loop {
                match queue.next(&app, &mut messages).await {
                    Ok(Some(delivery)) => return Some((delivery, (queue, app, messages))),
                    Ok(None) => {}
                    // Whatever went wrong, starting over also remakes a wiped stream and consumer.
                    Err(error) => {
                        tracing::warn!(%app, %error, "envelopes are not arriving; sweepers carry the work meanwhile");
                        messages = None;
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
        }))
    }

    fn subject(&self, app: &AppName) -> String {
        format!("{}.{app}", self.subjects)
    }

    async fn pull(&self, app: &AppName) -> Result<pull::Stream> {
        let config = pull::Config {
            durable_name: Some(app.to_string()),
            filter_subject: self.subject(app),
            ..Default::default()
        };
        let consumer = self.stream().await?.get_or_create_consumer(app.as_str(), config).await;
        let consumer = consumer.map_err(|error| unreachable(&error))?;
        let messages = consumer
            .stream()
            .max_messages_per_batch(PREFETCH)
            .heartbeat(HEARTBEAT)
            .expires(PULL_EXPIRES)
            .messages();
        messages.await.map_err(|error| unreachable(&error))
    }

    /// The next envelope, or `None` if a message was not a signed one.
    async fn next(
        &self,
        app: &AppName,
        messages: &mut Option<pull::Stream>,
    ) -> Result<Option<Delivery>> {
        let open = match messages {
            Some(open) => open,
            None => messages.insert(self.pull(app).await?),
        };
        let Some(message) = open.next().await else {
            *messages = None;
            return Ok(None);
        };
        let message = message.map_err(|error| unreachable(&error))?;
        let caller = message
            .headers
            .as_ref()
            .and_then(|headers| self.seal.verify(&message.subject, headers, &message.payload));
        let trace = message.headers.as_ref().and_then(|headers| headers.get(Trace::HEADER));
        let (body, trace) = (message.payload.clone(), trace.map(|trace| Trace(trace.to_string())));
        let receipt = Receipt { client: self.client.clone(), seal: self.seal.clone(), message };
        let Some(caller) = caller else {
            tracing::warn!(%app, "an envelope was dropped: it is not signed with this node's A2A_SECRET, or names no caller");
            receipt.settle().await;
            return Ok(None);
        };
        Ok(Some(Delivery {
            envelope: Envelope { app: app.clone(), caller, body, trace },
            receipt: Some(receipt),
        }))
    }
}

pub(crate) struct Receipt {
    client: Client,
    seal: Seal,
    message: jetstream::Message,
}

impl Receipt {
    pub(crate) fn responder(&self) -> Option<Responder> {
        let subject = self.message.headers.as_ref()?.get(REPLY_TO)?.to_string();
        let (client, seal) = (self.client.clone(), self.seal.clone());
        Some(Responder { client, seal, subject, asked_on: self.message.subject.to_string() })
    }

    pub(crate) async fn settle(self) {
        if let Err(error) = self.message.ack().await {
            tracing::warn!(%error, "an envelope was not acknowledged, and will come again");
        }
    }
}
