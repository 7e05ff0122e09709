//! Whether writes have been failing for long enough to tell those who wait for them.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, Error, Result};

/// A shorter failure passes unmentioned.
const PATIENCE: Duration = Duration::from_secs(2);
/// A write that is still wanted fails again within this time, so an older failure is over.
const STALE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(crate) struct Outage(Mutex<Option<Failing>>);

struct Failing {
    since: Instant,
    last: Instant,
    cause: Error,
}

impl Outage {
    pub(crate) fn record(&self, began: Instant, committed: &Result<()>) {
        let mut failing = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = failing.take().filter(|earlier| began - earlier.last < STALE);
        if let Err(cause) = committed
            && cause.code == Code::StoreUnavailable
        {
            let since = earlier.map_or(began, |earlier| earlier.since);
            *failing = Some(Failing { since, last: Instant::now(), cause: cause.clone() });
        }
    }

    pub(crate) fn cause(&self) -> Option<Error> {
        let failing = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Failing { since, last, cause } = failing.as_ref()?;
        (*last - *since > PATIENCE && last.elapsed() < STALE).then(|| cause.clone())
    }
}
