//! A thread as it goes on. Turns are sent whole, from SQL, so it does not matter when a reader joins.

use std::{collections::HashMap, time::Duration};

use actix_web::HttpResponse;
use dispatchd_admin::{Thread, Turn};
use dispatchd_agents::Watch;
use dispatchd_domain::{Event, Result, TaskId};
use dispatchd_gateway::{event_stream, frame};
use futures::stream;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{
    show::{Markup, markdown, turn::turns},
    visit::{ALL, Visit},
};

/// The browser then connects again, and so shows its credential again.
const LIFE: Duration = Duration::from_secs(60);
/// Lets a burst of events be one update.
const SOON: Duration = Duration::from_millis(50);
/// The end of a call is no event, so it is looked for: ever more seldom while nothing happens.
const QUICKEST: Duration = Duration::from_millis(400);
const SLOWEST: Duration = Duration::from_secs(3);

struct Follower {
    visit: Visit,
    thread: Thread,
    /// The oldest turn that can still change.
    first: Option<TaskId>,
    sent: HashMap<TaskId, Markup>,
    watch: Option<Watch>,
    /// What the model is saying, and what of that is in the turn already.
    draft: String,
    aside: String,
    draft_due: Option<Instant>,
    look_due: Instant,
    rest: Duration,
    ends_at: Instant,
}

pub(crate) async fn follow(v: &Visit) -> Result<HttpResponse> {
    let (thread, now) = (v.session()?.thread_get(v.segment("id")).await?, Instant::now());
    let follower = Follower {
        visit: v.clone(),
        thread,
        first: v.query.parsed("from")?,
        sent: HashMap::new(),
        watch: None,
        draft: String::new(),
        aside: String::new(),
        draft_due: None,
        look_due: now,
        rest: QUICKEST,
        ends_at: now + LIFE,
    };
    Ok(event_stream(stream::unfold(follower, async |mut follower| {
        while Instant::now() < follower.ends_at && !follower.visit.gateway.agents.is_retiring() {
            match follower.step().await {
                Ok(frames) if frames.is_empty() => {}
                Ok(frames) => return Some((frames, follower)),
                Err(error) => {
                    follower.ends_at = Instant::now();
                    return Some((status(&error.message), follower));
                }
            }
        }
        None
    })))
}

impl Follower {
    async fn step(&mut self) -> Result<Vec<u8>> {
        let now = Instant::now();
        let Some(watch) = self.watch.as_mut().filter(|_| now < self.look_due) else {
            return self.look().await;
        };
        if self.draft_due.take_if(|due| *due <= now).is_some() {
            return Ok(self.draft_frame());
        }
        let until = self.draft_due.map_or(self.look_due, |due| due.min(self.look_due));
        Ok(match timeout_at(until, watch.next()).await {
            Err(_time_is_up) => Vec::new(),
            Ok(event) => self.hear(event),
        })
    }

    fn hear(&mut self, event: Option<Event>) -> Vec<u8> {
        let soon = Instant::now() + SOON;
        match event {
            Some(Event::Text { offset, text, .. }) => {
                if offset == 0 {
                    self.draft.clear();
                    self.look_due = self.look_due.min(soon);
                }
                self.draft += &text;
                // All of it is sent each time, so a long one is sent less often.
                self.draft_due
                    .get_or_insert(soon + Duration::from_micros(10 * self.draft.len() as u64));
                Vec::new()
            }
            Some(Event::Activity { agent, activity, .. }) => {
                (self.look_due, self.rest) = (self.look_due.min(soon), QUICKEST);
                status(&activity.line(&agent))
            }
            Some(Event::Delayed(error)) => status(&error.message),
            Some(Event::PausesChanged) => {
                self.look_due = Instant::now();
                status("")
            }
            Some(Event::Ended { .. }) | None => {
                self.watch = None;
                Vec::new()
            }
        }
    }

    /// Sends the turns that have changed, and follows the oldest that is open.
    async fn look(&mut self) -> Result<Vec<u8>> {
        let session = self.visit.session()?.clone();
        let found = session.thread_turns(&self.thread, self.first.as_ref(), &ALL).await?.items;
        let mut frames = Vec::new();
        for (task, markup) in turns(&self.visit, &self.thread, &found)? {
            if self.sent.get(task.id()) != Some(&markup) {
                frames.extend(frame(("event", "turn"), &json!(markup.to_string())));
                self.sent.insert(task.id().clone(), markup);
            }
        }
        self.rest = if frames.is_empty() { SLOWEST.min(self.rest * 2) } else { QUICKEST };
        self.look_due = Instant::now() + self.rest;
        let Some(open) = found.iter().rfind(|turn| turn.tree.task.outcome.is_none()) else {
            self.ends_at = Instant::now();
            return Ok([frames, frame(("event", "idle"), &json!(null))].concat());
        };
        let before = (self.is_draft_shown(), self.draft.len());
        self.attend(open).await?;
        if before != (self.is_draft_shown(), self.draft.len()) {
            frames.extend(self.draft_frame());
        }
        Ok(frames)
    }

    async fn attend(&mut self, open: &Turn) -> Result<()> {
        let (id, mut asides) =
            (open.tree.task.id(), open.tree.branches.iter().map(|branch| &branch.aside));
        self.aside = asides.rfind(|aside| !aside.is_empty()).cloned().unwrap_or_default();
        self.first = Some(id.clone());
        if self.watch.as_ref().is_none_or(|watch| watch.task().id() != id) {
            self.draft.clear();
            self.watch = Some(self.visit.session()?.thread_watch(open).await?);
        }
        Ok(())
    }

    fn is_draft_shown(&self) -> bool {
        self.draft.trim() != self.aside.trim()
    }

    fn draft_frame(&self) -> Vec<u8> {
        frame(
            ("event", "draft"),
            &json!(markdown(if self.is_draft_shown() { &self.draft } else { "" }).to_string()),
        )
    }
}

fn status(line: &str) -> Vec<u8> {
    frame(("event", "status"), &json!(line))
}
