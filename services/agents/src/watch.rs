//! Following one task to its end, over a bus that may lose events.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dispatchd_bus::{Listener, Signal};
use dispatchd_domain::{Code, ConversationId, Event, Result, Task, Timestamp};
use dispatchd_store::{Ending, Found};

use crate::Agents;

const FIRST_POLL: Duration = Duration::from_secs(1);
const USUAL_POLL: Duration = Duration::from_secs(4);
/// A task that has long been silent is read ever more seldom, so that open streams cost little.
const SLOWEST_POLL: Duration = Duration::from_secs(30);

pub struct Watch {
    agents: Arc<Agents>,
    task: Task,
    conversation: ConversationId,
    listener: Listener,
    text: TextCursor,
    poll: Duration,
    heard_at: Instant,
    joined_late: bool,
    is_let_go: bool,
}

impl Watch {
    pub(crate) fn new(agents: Arc<Agents>, found: Found, listener: Listener) -> Self {
        Self {
            agents,
            task: found.task,
            conversation: found.conversation,
            listener,
            text: TextCursor::default(),
            poll: FIRST_POLL,
            heard_at: Instant::now(),
            joined_late: false,
            is_let_go: false,
        }
    }

    /// The task as of the last event.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The next event, until the task has ended or this node has let its callers go. Text comes in order, with no gap or overlap.
    pub async fn next(&mut self) -> Option<Event> {
        while self.task.outcome.is_none() && !self.is_let_go {
            let patience = (self.heard_at.elapsed() / 2).clamp(self.poll, SLOWEST_POLL);
            let listening = tokio::time::timeout(patience, self.listener.next());
            let heard = match self.agents.letting_go.run_until_cancelled(listening).await {
                Some(Ok(Some(Event::PausesChanged))) => self.read_store().await,
                Some(Ok(heard)) => Some(heard?),
                Some(Err(_silence)) => self.poll_store().await,
                None => {
                    self.is_let_go = true;
                    Some(Event::Delayed(Code::Unreachable.because("This server is stopping")))
                }
            };
            if heard.is_some() {
                self.heard_at = Instant::now();
            }
            match heard {
                Some(Event::Text { attempt, offset, text }) => {
                    match self.text.advance(attempt, offset, &text) {
                        Advance::New { offset, text } => {
                            return Some(Event::Text { attempt, offset, text: text.to_owned() });
                        }
                        Advance::Gap => self.ask_for_replay(),
                        Advance::Nothing => {}
                    }
                }
                Some(Event::Ended { outcome, usage, at, has_files }) => {
                    (self.task.outcome, self.task.usage, self.task.updated_at) =
                        (Some(outcome.clone()), usage, at);
                    self.task.has_files = has_files;
                    self.task.pauses.clear();
                    return Some(Event::Ended { outcome, usage, at, has_files });
                }
                Some(
                    event @ (Event::Activity { .. } | Event::Delayed(_) | Event::PausesChanged),
                ) => return Some(event),
                None => {}
            }
        }
        None
    }

    /// As [`Self::next`], but it also stops when the task waits for a person.
    pub async fn next_until_paused(&mut self) -> Option<Event> {
        if self.task.pauses.is_empty() { self.next().await } else { None }
    }

    /// Waits for the end, for a pause, or for something to hold the task up.
    pub async fn finish(&mut self) -> Result<()> {
        while let Some(event) = self.next_until_paused().await {
            if let Event::Delayed(error) = event {
                return Err(error.code.because(format!(
                    "{error}. The task {} is stored and will go on: send the same message again for its answer.",
                    self.task.id()
                )));
            }
        }
        Ok(())
    }

    /// Asks for the text that was said before this listener came.
    pub(crate) fn catch_up(&mut self) {
        self.joined_late = true;
        self.ask_for_replay();
    }

    fn ask_for_replay(&self) {
        let signal = Signal::Replay { conversation: self.conversation.clone() };
        self.agents.bus.signal(None, &signal);
        self.agents.hear(signal);
    }

    /// The end or a pause may have gone unheard, or the database may be holding the task up.
    async fn poll_store(&mut self) -> Option<Event> {
        // The first replay can overtake our subscription on its way to NATS.
        if self.joined_late && self.text.attempt.is_none() && self.poll < USUAL_POLL {
            self.ask_for_replay();
        }
        // A model takes its time, and the end of a turn that is working here will be heard.
        let is_at_hand = self.poll < USUAL_POLL && self.agents.registry.has(&self.conversation);
        self.poll = USUAL_POLL.min(self.poll * 2);
        let news = if is_at_hand { None } else { self.read_store().await };
        let is_waiting_anyway = !self.task.pauses.is_empty();
        let paused = || self.agents.hold_notice().filter(|_| !is_waiting_anyway);
        news.or_else(|| self.agents.store.write_outage().or_else(paused).map(Event::Delayed))
    }

    /// What SQL says that is news.
    async fn read_store(&mut self) -> Option<Event> {
        let (store, id) = (&self.agents.store, self.task.id());
        // In this order, pauses that a cancel has voided are not taken for work going on.
        let read = async { Ok((store.task_pauses(id).await?, store.task_ending(id).await?)) };
        match read.await {
            Ok((_, Some(Ending { outcome, usage, at, has_files, .. }))) => {
                Some(Event::Ended { outcome, usage, at, has_files })
            }
            Ok((pauses, None)) if pauses == self.task.pauses => None,
            Ok((pauses, None)) => {
                (self.task.pauses, self.task.updated_at) = (pauses, Timestamp::now());
                Some(Event::PausesChanged)
            }
            Err(error) => Some(Event::Delayed(error)),
        }
    }
}

/// How much of the model's current attempt has been passed on.
#[derive(Default)]
struct TextCursor {
    attempt: Option<u64>,
    length: usize,
    /// Pieces dropped since the last one that fitted.
    dropped: u32,
}

#[derive(Debug, PartialEq)]
enum Advance<'a> {
    New { offset: usize, text: &'a str },
    Gap,
    Nothing,
}

impl TextCursor {
    fn advance<'a>(&mut self, attempt: u64, offset: usize, text: &'a str) -> Advance<'a> {
        if self.attempt != Some(attempt) {
            *self = Self { attempt: Some(attempt), ..Self::default() };
        }
        let Some(known) = self.length.checked_sub(offset) else {
            // The replay may be lost too, so ask again, ever more seldom.
            self.dropped = self.dropped.saturating_add(1);
            return if self.dropped == 1 || (self.dropped >= 512 && self.dropped.is_power_of_two()) {
                Advance::Gap
            } else {
                Advance::Nothing
            };
        };
        let Some(text) = text.get(known..).filter(|new| !new.is_empty()) else {
            return Advance::Nothing;
        };
        let offset = self.length;
        (self.length, self.dropped) = (offset + text.len(), 0);
        Advance::New { offset, text }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn lost_and_repeated_pieces_still_give_the_text_once(pieces in prop::collection::vec(("[aé😀]{1,3}", 0..3, any::<bool>()), 1..30)) {
            let (mut said, mut events) = (String::new(), Vec::new());
            for (piece, copies, replay) in pieces {
                events.extend((0..copies).map(|_| (said.len(), piece.clone())));
                said += &piece;
                events.extend(replay.then(|| (0, said.clone())));
            }
            events.push((0, said.clone()));

            let (mut cursor, mut heard) = (TextCursor::default(), String::new());
            for (offset, text) in &events {
                if let Advance::New { offset, text } = cursor.advance(7, *offset, text) {
                    prop_assert_eq!(offset, heard.len());
                    heard += text;
                }
            }
            prop_assert_eq!(heard, said);
        }
    }
}
