//! Writes of any kind in one list, each with whoever waits for it.

use std::any::Any;

use dispatchd_domain::{Code, Result};
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::BulkWrite;
use crate::tx::Tx;

/// Writes of one kind that are run as one.
pub(super) trait Job: Any + Send {
    /// Takes over the writes of a later job. `None` if that is of another kind, and `false` if they clash.
    fn absorb(&mut self, later: &mut dyn Job) -> Option<bool>;
    fn is_last(&self) -> bool;
    fn split(self: Box<Self>) -> Vec<Box<dyn Job>>;
    fn run<'a>(&'a mut self, tx: &'a mut Tx<'_>) -> BoxFuture<'a, sqlx::Result<()>>;
    fn settle(self: Box<Self>, committed: &Result<()>);
}

/// Adds a job to the last of its kind, or else to the end. So writes that clash keep their order.
pub(super) fn gather(batch: &mut Vec<Box<dyn Job>>, mut job: Box<dyn Job>) {
    if batch.iter_mut().rev().find_map(|earlier| earlier.absorb(&mut *job)) != Some(true) {
        batch.push(job);
    }
}

pub(super) struct Group<W: BulkWrite> {
    writes: Vec<W>,
    replies: Vec<oneshot::Sender<Result<W::Output>>>,
    outputs: Vec<W::Output>,
}

impl<W: BulkWrite> Group<W> {
    pub(super) fn of(write: W) -> (Self, oneshot::Receiver<Result<W::Output>>) {
        let (reply, answer) = oneshot::channel();
        (Self::new(write, reply), answer)
    }

    fn new(write: W, reply: oneshot::Sender<Result<W::Output>>) -> Self {
        Self { writes: vec![write], replies: vec![reply], outputs: Vec::new() }
    }
}

impl<W: BulkWrite> Job for Group<W> {
    fn absorb(&mut self, later: &mut dyn Job) -> Option<bool> {
        let later = (later as &mut dyn Any).downcast_mut::<Self>()?;
        let clashes = |write: &W| later.writes.iter().any(|other| write.clashes(other));
        let fits = !self.writes.iter().any(clashes);
        if fits {
            self.writes.append(&mut later.writes);
            self.replies.append(&mut later.replies);
        }
        Some(fits)
    }

    fn is_last(&self) -> bool {
        W::IS_LAST
    }

    fn split(self: Box<Self>) -> Vec<Box<dyn Job>> {
        let each = self.writes.into_iter().zip(self.replies);
        each.map(|(write, reply)| Box::new(Self::new(write, reply)) as Box<dyn Job>).collect()
    }

    fn run<'a>(&'a mut self, tx: &'a mut Tx<'_>) -> BoxFuture<'a, sqlx::Result<()>> {
        Box::pin(async move {
            self.outputs = W::run_all(&self.writes, tx).await?;
            Ok(())
        })
    }

    fn settle(self: Box<Self>, committed: &Result<()>) {
        let mut outputs = self.outputs.into_iter();
        for reply in self.replies {
            let output = committed.clone().and_then(|()| {
                outputs.next().ok_or_else(|| Code::Internal.because("A write never ran."))
            });
            if reply.send(output).is_err() {
                tracing::debug!(write = W::NAME, "nobody waits for this write any more");
            }
        }
    }
}
