//! Carries envelopes, signals and live events: in process, or over NATS.
//!
//! Nothing here is the only copy of anything, so sending between nodes never waits and never fails. What is
//! lost is made up for from SQL.

mod envelope;
mod listeners;
mod local;
mod nats;

use std::sync::Arc;

use bytes::Bytes;
use dispatchd_domain::{
    AppName, Code, ConversationId, Event, NodeId, Principal, Result, TaskId, Trace,
};
use futures::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub use envelope::{Delivery, Envelope};
pub use listeners::{Interest, Listener};
pub use nats::{NatsFiles, NatsSettings, Responder};

use crate::{listeners::Listeners, local::Local, nats::Nats};

/// A hint from one node to others. Whoever misses one finds the same in SQL a little later.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// The inbox holds this many notices.
    Inbox { conversation: ConversationId, written: i64 },
    /// A listener has missed text: send all of the current attempt again.
    Replay { conversation: ConversationId },
    /// There is work that no envelope will bring.
    Queued,
    /// There is a parcel that no courier knows of.
    Posted,
}

pub struct Bus {
    listeners: Arc<Listeners>,
    transport: Transport,
}

enum Transport {
    Local(Local),
    Nats(Arc<Nats>),
}

impl Bus {
    pub fn in_process() -> Self {
        Self { listeners: Arc::default(), transport: Transport::Local(Local::default()) }
    }

    pub async fn over_nats(settings: NatsSettings<'_>) -> Result<Self> {
        let (listeners, nats) =
            (Arc::<Listeners>::default(), Arc::new(Nats::connect(settings).await?));
        tokio::spawn(Nats::keep_reminding(Arc::downgrade(&nats), listeners.clone()));
        Ok(Self { listeners, transport: Transport::Nats(nats) })
    }

    /// Whether it is connected to NATS, if it uses that.
    pub fn nats_is_up(&self) -> Option<bool> {
        match &self.transport {
            Transport::Local(_) => None,
            Transport::Nats(nats) => Some(nats.is_up()),
        }
    }

    /// Waits until all that was sent has left this process. While NATS is down, that is never.
    pub async fn flush(&self) {
        if let Transport::Nats(nats) = &self.transport {
            nats.flush().await;
        }
    }

    /// Queues an envelope for any one node that runs its app.
    pub fn send(&self, envelope: Envelope) {
        match &self.transport {
            Transport::Local(local) => local.send(envelope),
            Transport::Nats(nats) => nats.send(&envelope),
        }
    }

    /// This node's share of an app's envelopes. It outlasts outages and a wiped stream.
    pub fn envelopes(&self, app: &AppName) -> BoxStream<'static, Delivery> {
        match &self.transport {
            Transport::Local(local) => local.envelopes(app),
            Transport::Nats(nats) => nats.envelopes(app),
        }
    }

    /// Asks an agent that has joined over NATS, and waits for as long as it takes. The error is
    /// `Unreachable` only if the request has reached nobody.
    pub async fn ask(
        &self,
        agent: &str,
        caller: &Principal,
        trace: Option<&Trace>,
        body: Bytes,
    ) -> Result<Bytes> {
        match &self.transport {
            Transport::Nats(nats) => nats.ask(agent, caller, trace, body).await,
            Transport::Local(_) => Err(Code::Misconfigured
                .because("it is reached over NATS, which takes a server that has NATS_URL")),
        }
    }

    /// Sends a signal to another node, or with `None` to all the others.
    pub fn signal(&self, node: Option<&NodeId>, signal: &Signal) {
        if let Transport::Nats(nats) = &self.transport {
            nats.signal(node, signal);
        }
    }

    /// The signals that other nodes send to `node`.
    pub fn signals(&self, node: &NodeId) -> BoxStream<'static, Signal> {
        match &self.transport {
            Transport::Local(_) => Box::pin(futures::stream::empty()),
            Transport::Nats(nats) => nats.signals(node),
        }
    }

    pub fn publish(&self, task: &TaskId, event: &Event) {
        self.listeners.deliver(task, event);
        if let Transport::Nats(nats) = &self.transport {
            nats.publish(task, event);
        }
    }

    /// A task's events from now on, whichever node it runs on.
    pub fn listen(&self, task: &TaskId, interest: Interest) -> Listener {
        let remote = match &self.transport {
            Transport::Local(_) => None,
            Transport::Nats(nats) => Some(nats.events(task, interest)),
        };
        self.listeners.add(task, interest, remote)
    }
}
