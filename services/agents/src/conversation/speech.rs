//! A model's text on its way to listeners. It is kept in memory for those who join late, and never stored.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dispatchd_domain::{Event, TaskId};
use dispatchd_models::TextSink;

use crate::Agents;

#[derive(Clone)]
pub(super) struct Speech {
    agents: Arc<Agents>,
    task: TaskId,
    attempt: Arc<Mutex<Attempt>>,
}

#[derive(Default)]
struct Attempt {
    /// Random, so that it differs from any attempt by an earlier owner too.
    id: u64,
    text: String,
}

impl Speech {
    pub(super) fn new(agents: Arc<Agents>, task: TaskId) -> Self {
        Self { agents, task, attempt: Arc::default() }
    }

    pub(super) fn replay(&self) {
        let attempt = self.attempt();
        self.say(&attempt, 0);
    }

    fn say(&self, attempt: &Attempt, offset: usize) {
        if let Some(text) = attempt.text.get(offset..).filter(|text| !text.is_empty()) {
            self.agents.bus.publish(
                &self.task,
                &Event::Text { attempt: attempt.id, offset, text: text.to_owned() },
            );
        }
    }

    fn attempt(&self) -> MutexGuard<'_, Attempt> {
        self.attempt.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TextSink for Speech {
    fn restart(&mut self) {
        *self.attempt() = Attempt { id: rand::random(), text: String::new() };
    }

    fn push(&mut self, text: &str) {
        let mut attempt = self.attempt();
        let offset = attempt.text.len();
        attempt.text.push_str(text);
        self.say(&attempt, offset);
    }
}
