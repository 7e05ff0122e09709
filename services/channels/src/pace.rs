//! Keeping to a platform's rate limits: those that it publishes, and the waits that it asks for.

use std::{
    num::NonZero,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};

use crate::failure::{Failure, Kind, Result};

const MINUTE: Duration = Duration::from_secs(60);
/// A longer wait is left to the outbox, which holds nothing in memory meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_HOLD: Duration = Duration::from_hours(24);
/// Past this many keys, those that are at rest are dropped.
const KEYS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    /// It must go out, and can wait a moment for that.
    Owed,
    /// It is of use only now, as a draft's next words are.
    Passing,
}

/// One limit, counted for each key.
pub(crate) struct Pace {
    limiter: DefaultKeyedRateLimiter<String>,
    /// Until when the platform has asked for silence.
    holds: Deadlines,
    /// Until when the room is kept for a call that is owed.
    reservations: Deadlines,
}

impl Pace {
    /// No minute has more than `limit` calls, of which `burst` may come at once.
    pub(crate) fn per_minute(limit: u32, burst: u32) -> Self {
        Self::one_in(MINUTE / limit.saturating_sub(burst).max(1), burst)
    }

    pub(crate) fn one_in(period: Duration, burst: u32) -> Self {
        let quota = Quota::with_period(period).unwrap_or(Quota::per_second(NonZero::<u32>::MAX));
        let quota = quota.allow_burst(NonZero::new(burst).unwrap_or(NonZero::<u32>::MIN));
        Self {
            limiter: RateLimiter::keyed(quota),
            holds: Deadlines::default(),
            reservations: Deadlines::default(),
        }
    }

    pub(crate) async fn admit(&self, key: &str, urgency: Urgency) -> Result<()> {
        let began = Instant::now();
        loop {
            self.respect(key)?;
            if urgency == Urgency::Passing {
                return self.reservations.check(key).and_then(|()| self.take(key).map_err(later));
            }
            let Err(wait) = self.take(key) else { return Ok(()) };
            self.reservations.set(key, wait + PATIENCE);
            if began.elapsed() + wait > PATIENCE {
                return Err(later(wait));
            }
            tokio::time::sleep(wait).await;
        }
    }

    /// Counts one call, or gives the time until there is room for one.
    pub(crate) fn take(&self, key: &str) -> Result<(), Duration> {
        if self.limiter.len() > KEYS && rand::random_ratio(1, 1000) {
            self.limiter.retain_recent();
        }
        self.limiter
            .check_key(&key.to_owned())
            .map_err(|full| full.wait_time_from(self.limiter.clock().now()))
    }

    /// For a call that is not counted, and must still keep a silence that was asked for.
    pub(crate) fn respect(&self, key: &str) -> Result<()> {
        self.holds.check(key)
    }

    /// Keeps the silence that a failure asks for, if it asks for one.
    pub(crate) fn heed(&self, key: &str, failure: &Failure) {
        if let Kind::Later(wait) = failure.kind {
            self.holds.set(key, wait.min(LONGEST_HOLD));
        }
    }
}

#[derive(Default)]
struct Deadlines(DashMap<String, Instant>);

impl Deadlines {
    fn set(&self, key: &str, wait: Duration) {
        let now = Instant::now();
        self.0.retain(|_, until| *until > now);
        self.0.insert(key.to_owned(), now + wait);
    }

    fn check(&self, key: &str) -> Result<()> {
        let wait = self.0.get(key).and_then(|until| until.checked_duration_since(Instant::now()));
        wait.map_or(Ok(()), |wait| Err(later(wait)))
    }
}

fn later(wait: Duration) -> Failure {
    Kind::Later(wait).because("the platform's rate limit has been reached")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_draft_does_not_take_the_room_that_an_answer_waits_for() {
        let pace = Pace::one_in(Duration::from_hours(1), 1);
        assert!(pace.admit("busy", Urgency::Passing).await.is_ok());
        assert!(pace.admit("busy", Urgency::Owed).await.is_err());
        // As if the hour were over.
        let pace = Pace { limiter: Pace::one_in(Duration::from_hours(1), 1).limiter, ..pace };
        assert!(pace.admit("busy", Urgency::Passing).await.is_err());
        assert!(pace.admit("busy", Urgency::Owed).await.is_ok());
    }
}
