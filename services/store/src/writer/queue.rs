//! Writes that wait. Urgent ones have a line of their own, so that a backlog does not make them late.

use std::sync::Arc;

use tokio::sync::{Mutex, MutexGuard, mpsc};

use super::job::{Job, gather};

const LENGTH: usize = 4096;

pub(super) struct Queue {
    urgent: mpsc::Sender<Box<dyn Job>>,
    usual: mpsc::Sender<Box<dyn Job>>,
}

/// The end that connections take from, one at a time.
#[derive(Clone)]
pub(super) struct Outlet(Arc<Mutex<Lines>>);

/// A way in for the connections themselves, which does not keep the queue open.
pub(super) struct Inlet(mpsc::WeakSender<Box<dyn Job>>);

pub(super) struct Lines {
    urgent: mpsc::Receiver<Box<dyn Job>>,
    usual: mpsc::Receiver<Box<dyn Job>>,
}

pub(super) struct Batch {
    pub(super) jobs: Vec<Box<dyn Job>>,
    /// How many writes they hold.
    pub(super) size: usize,
}

impl Queue {
    pub(super) fn new() -> (Self, Outlet) {
        let ((urgent, urgent_jobs), (usual, usual_jobs)) =
            (mpsc::channel(LENGTH), mpsc::channel(LENGTH));
        let lines = Lines { urgent: urgent_jobs, usual: usual_jobs };
        (Self { urgent, usual }, Outlet(Arc::new(Mutex::new(lines))))
    }

    pub(super) fn inlet(&self) -> Inlet {
        Inlet(self.usual.downgrade())
    }

    /// Gives `None` if no connection is left to take it.
    pub(super) async fn send(&self, job: Box<dyn Job>, is_urgent: bool) -> Option<()> {
        if is_urgent { &self.urgent } else { &self.usual }.send(job).await.ok()
    }
}

impl Inlet {
    /// Gives the job back if the queue is full or closed.
    pub(super) fn offer(&self, job: Box<dyn Job>) -> Result<(), Box<dyn Job>> {
        let Some(queue) = self.0.upgrade() else { return Err(job) };
        queue.try_send(job).map_err(mpsc::error::TrySendError::into_inner)
    }
}

impl Outlet {
    /// Waits for a write, and takes up to `more` others from each line. Nobody else takes any while
    /// the guard is kept. When both lines have work, each is as likely to be first, so neither starves.
    pub(super) async fn take(&self, more: usize) -> Option<(Batch, MutexGuard<'_, Lines>)> {
        let mut guard = self.0.lock().await;
        let Lines { urgent, usual } = &mut *guard;
        let first = tokio::select! {
            Some(job) = urgent.recv() => job,
            Some(job) = usual.recv() => job,
            else => return None,
        };
        let mut batch = Batch { jobs: vec![first], size: 1 };
        for line in [urgent, usual] {
            for job in std::iter::from_fn(|| line.try_recv().ok()).take(more) {
                gather(&mut batch.jobs, job);
                batch.size += 1;
            }
        }
        batch.jobs.sort_by_key(|job| job.is_last());
        Some((batch, guard))
    }
}
