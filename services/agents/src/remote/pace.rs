//! How long a remote agent is waited for, and how often it is asked.

use std::time::{Duration, Instant};

use dispatchd_domain::Timestamp;
use dispatchd_peers::{Fault, Kind};

use super::Pursuit;

/// For this long after a message the turn stays awake, so that a quick answer is not kept waiting.
pub(super) const ATTEND: Duration = Duration::from_secs(10);
/// An agent that has a task of ours may be away for this long, as for a restart.
pub(super) const LONGEST_ABSENCE: Duration = Duration::from_mins(10);
/// A fault that may pass is tried again at once for this long.
const INSIST: Duration = Duration::from_secs(3);
/// For an agent that has said how long to wait.
const INSIST_IF_BUSY: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const POLLS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(1));
/// These only make up for a push that was lost.
const POLLS_BESIDE_PUSH: (Duration, Duration) = (Duration::from_secs(30), Duration::from_mins(5));

/// How much of a connection's `timeout` the response to a message may take.
pub(super) fn response_limit(timeout: Duration) -> Duration {
    timeout.clamp(Duration::from_secs(10), Duration::from_mins(5))
}

impl Pursuit {
    /// How much longer the turn stays awake, if at all.
    pub(super) fn attention_left(&self, timeout: Duration) -> Option<Duration> {
        let left = ATTEND.min(timeout).checked_sub(Timestamp::now().since(self.since));
        left.filter(|_| self.lost.is_none() && self.held.is_none())
    }

    /// Without this rest after a failed look, an agent that answers every other one would be asked with no pause.
    pub(super) fn resting_until(&self) -> Option<Timestamp> {
        let until = self.lost.map(|lost| lost.plus(rest(lost.since(self.since), POLLS)));
        until.filter(|until| *until > Timestamp::now())
    }

    pub(super) fn next_look(&self, timeout: Duration) -> Timestamp {
        let (now, began) = (Timestamp::now(), self.lost.unwrap_or(self.since));
        let is_pushed = self.is_pushed == Some(true) && self.lost.is_none();
        let next =
            now.plus(rest(now.since(began), if is_pushed { POLLS_BESIDE_PUSH } else { POLLS }));
        if self.held.is_some() { next } else { next.min(began.plus(timeout)) }
    }
}

/// The longer it has taken, the less often it is asked.
fn rest(taken: Duration, (shortest, longest): (Duration, Duration)) -> Duration {
    (taken / 4).clamp(shortest, longest)
}

pub(super) struct Tries {
    began: Instant,
    pause: Duration,
}

impl Tries {
    pub(super) fn new() -> Self {
        Self { began: Instant::now(), pause: FIRST_RETRY }
    }

    /// Waits, if there is to be another try.
    pub(super) async fn again(&mut self, fault: &Fault) -> bool {
        let (pause, most) = match fault.kind {
            Kind::Busy(asked) => (self.pause.max(asked), INSIST_IF_BUSY),
            _ => (self.pause, INSIST),
        };
        let is_worth_it = fault.may_pass() && self.began.elapsed().saturating_add(pause) < most;
        if is_worth_it {
            tokio::time::sleep(pause).await;
            self.pause *= 2;
        }
        is_worth_it
    }
}
