//! Those in this process who are following a task.

use std::sync::Arc;

use dashmap::DashMap;
use dispatchd_domain::{Event, TaskId};
use futures::{StreamExt, stream::BoxStream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// A listener this far behind misses events. It never slows the task.
const BACKLOG: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// The end, pauses and delays.
    Outcome,
    /// Text and activity too.
    Everything,
}

impl Interest {
    /// The least interest that covers `event`.
    pub(crate) fn in_event(event: &Event) -> Self {
        match event {
            Event::Text { .. } | Event::Activity { .. } => Self::Everything,
            Event::Delayed(_) | Event::PausesChanged | Event::Ended { .. } => Self::Outcome,
        }
    }
}

#[derive(Default)]
pub(crate) struct Listeners(DashMap<TaskId, Vec<(Interest, mpsc::Sender<Event>)>>);

impl Listeners {
    pub(crate) fn add(
        self: &Arc<Self>,
        task: &TaskId,
        interest: Interest,
        remote: Option<BoxStream<'static, Event>>,
    ) -> Listener {
        let (sender, events) = mpsc::channel(BACKLOG);
        self.0.entry(task.clone()).or_default().push((interest, sender.clone()));
        let relay = remote.map(|remote| {
            AbortOnDropHandle::new(tokio::spawn(remote.for_each(move |event| {
                offer(&sender, event);
                std::future::ready(())
            })))
        });
        Listener { listeners: self.clone(), task: task.clone(), events, _relay: relay }
    }

    /// The tasks whose progress is wanted.
    pub(crate) fn followed(&self) -> Vec<TaskId> {
        let wants_all = |(interest, _): &(Interest, _)| *interest == Interest::Everything;
        let followed = self.0.iter().filter(|listeners| listeners.iter().any(wants_all));
        followed.map(|listeners| listeners.key().clone()).collect()
    }

    pub(crate) fn deliver(&self, task: &TaskId, event: &Event) {
        let Some(listeners) = self.0.get(task) else { return };
        for (interest, sender) in listeners.iter() {
            if *interest == Interest::Everything || Interest::in_event(event) == Interest::Outcome {
                offer(sender, event.clone());
            }
        }
    }
}

fn offer(listener: &mpsc::Sender<Event>, event: Event) {
    if let Err(error) = listener.try_send(event) {
        tracing::trace!(%error, "a listener missed an event");
    }
}

pub struct Listener {
    listeners: Arc<Listeners>,
    task: TaskId,
    events: mpsc::Receiver<Event>,
    _relay: Option<AbortOnDropHandle<()>>,
}

impl Listener {
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.events.close();
        self.listeners.0.remove_if_mut(&self.task, |_, listeners| {
            listeners.retain(|(_, sender)| !sender.is_closed());
            listeners.is_empty()
        });
    }
}
