//! The tasks whose progress someone on another node is following. Other tasks' is not published.
//!
//! A node names a task when it begins to follow it, and all of them again every few seconds, since
//! a word may be lost and a node may be new.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use dispatchd_domain::TaskId;

pub(super) const REMINDER: Duration = Duration::from_secs(2);
/// Outlasts two lost reminders.
const MEMORY: Duration = Duration::from_secs(7);

pub(super) struct Audience {
    named_at: DashMap<TaskId, Instant>,
    /// Until then this node cannot have heard from everyone.
    new_until: Instant,
}

impl Audience {
    pub(super) fn new() -> Self {
        let new_until = Instant::now() + REMINDER + Duration::from_millis(500);
        Self { named_at: DashMap::new(), new_until }
    }

    pub(super) fn note(&self, tasks: Vec<TaskId>) {
        let now = Instant::now();
        for task in tasks {
            self.named_at.insert(task, now);
        }
    }

    pub(super) fn forget_the_gone(&self) {
        self.named_at.retain(|_, at| at.elapsed() < MEMORY);
    }

    pub(super) fn may_follow(&self, task: &TaskId) -> bool {
        self.named_at.contains_key(task) || Instant::now() < self.new_until
    }
}
