//! Envelopes within one process.

use dashmap::DashMap;
use dispatchd_domain::AppName;
use futures::stream::{self, BoxStream};
use tokio::sync::mpsc;

use crate::{Delivery, Envelope};

const QUEUE: usize = 4096;

#[derive(Default)]
pub(crate) struct Local {
    queues: DashMap<AppName, mpsc::Sender<Delivery>>,
}

impl Local {
    pub(crate) fn send(&self, envelope: Envelope) {
        let app = envelope.app.clone();
        let queued = self
            .queues
            .get(&app)
            .is_some_and(|queue| queue.try_send(Delivery { envelope, receipt: None }).is_ok());
        if !queued {
            tracing::debug!(%app, "an envelope was left to the sweeper");
        }
    }

    pub(crate) fn envelopes(&self, app: &AppName) -> BoxStream<'static, Delivery> {
        let (queue, mut deliveries) = mpsc::channel(QUEUE);
        self.queues.insert(app.clone(), queue);
        Box::pin(stream::poll_fn(move |context| deliveries.poll_recv(context)))
    }
}
