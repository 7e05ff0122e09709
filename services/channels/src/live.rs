//! Showing a task's work as it goes. None of this is owed: the answer comes through the outbox, and
//! takes the draft's place.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use dispatchd_agents::Watch;
use dispatchd_domain::{Activity, Address, Event, TaskId, Timestamp, abridge};
use dispatchd_store::{DraftRecord, Extent};
use futures::{StreamExt, stream};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;

use crate::{
    Channels,
    bot::Bot,
    failure::{Kind, Result},
    platform::{Draft, Status},
};

/// An answer that comes within one needs no draft.
const TICK: Duration = Duration::from_millis(400);
/// Slack closes a stream after about five minutes.
pub(crate) const DRAFT_LIFE: Duration = Duration::from_mins(4);
/// Nobody is watching by then.
const FOLLOW_FOR: Duration = Duration::from_mins(30);
/// How long anything that is owed waits for something that is only shown.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_STEPS: usize = 40;
const STEP_BYTES: usize = 120;
const MAX_TEXT_BYTES: usize = 256 << 10;

/// What a task has said and done so far. A call's input is left out, since others may be reading.
#[derive(Default)]
pub(crate) struct View {
    pub(crate) text: String,
    /// Which agent is working on what.
    pub(crate) steps: Vec<String>,
    /// Raised whenever either may have changed.
    pub(crate) version: u64,
    /// The model's attempt, and where its text begins. A step makes the text before it final.
    attempt: Option<(u64, usize)>,
}

impl View {
    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.text.trim().is_empty()
    }

    fn take(&mut self, event: Event) {
        self.version += 1;
        match event {
            Event::Text { attempt, text, .. } => {
                match self.attempt {
                    Some((same, _)) if same == attempt => {}
                    Some((_, start)) => {
                        self.text.truncate(start);
                        self.attempt = Some((attempt, start));
                    }
                    None => {
                        self.text += if self.text.is_empty() { "" } else { "\n\n" };
                        self.attempt = Some((attempt, self.text.len()));
                    }
                }
                self.text += if self.text.len() < MAX_TEXT_BYTES { &text } else { "" };
            }
            Event::Activity { agent, activity, depth, .. } => {
                self.attempt.take_if(|_| depth == 0);
                let step = match activity {
                    Activity::Delegated { to, .. } => format!("{agent} asks {to}"),
                    Activity::Called { tool, .. } => format!("{agent} calls {tool}"),
                    Activity::CallFailed { tool, .. } => format!("{agent} could not use {tool}"),
                    Activity::Held { .. } => format!("{agent} waits for someone there"),
                };
                self.steps
                    .extend((self.steps.len() < MAX_STEPS).then(|| abridge(&step, STEP_BYTES)));
            }
            Event::Delayed(_) | Event::PausesChanged | Event::Ended { .. } => {}
        }
    }
}

#[derive(Default)]
pub(crate) struct Followers(DashMap<TaskId, Arc<Leash>>);

struct Leash {
    pulled: CancellationToken,
    quiet: CancellationToken,
}

impl Followers {
    /// Waits for this node to show no more of the task, so that nothing of it lands after what is sent next.
    pub(crate) async fn hush(&self, task: &TaskId) {
        let Some((_, leash)) = self.0.remove(task) else { return };
        leash.pulled.cancel();
        if tokio::time::timeout(PATIENCE, leash.quiet.cancelled()).await.is_err() {
            tracing::debug!(%task, "a draft is still being written");
        }
    }
}

impl Channels {
    /// Shows the task until it ends or waits for a person.
    pub(crate) fn follow(self: &Arc<Self>, bot: &Arc<Bot>, watch: Watch) {
        let (task, Some(address)) = (watch.task().id().clone(), watch.task().request.chat.clone())
        else {
            return;
        };
        let leash = Arc::new(Leash {
            pulled: self.stopping.child_token(),
            quiet: CancellationToken::new(),
        });
        if let Some(earlier) = self.followers.0.insert(task.clone(), leash.clone()) {
            earlier.pulled.cancel();
        }
        let follower = Follower { channels: self.clone(), bot: bot.clone(), address, task };
        self.work.spawn(async move {
            let _quiet = leash.quiet.drop_guard_ref();
            if let Err(failure) = follower.run(watch, &leash.pulled).await {
                tracing::debug!(task = %follower.task, cause = failure.cause, "a task's work is no longer shown");
            }
            follower.channels.followers.0.remove_if(&follower.task, |_, held| Arc::ptr_eq(held, &leash));
        });
    }

    /// Sets a thread's status by the tasks that are open in it.
    pub(crate) async fn restate(&self, bot: &Bot, thread: &Address) -> Result<()> {
        let open = self.store().tasks_open_in(Extent::Thread(thread)).await?;
        let status = match open.iter().all(|task| task.is_paused) {
            true if open.is_empty() => Status::Idle,
            true => Status::Waiting,
            false => Status::Working,
        };
        bot.state(thread, status).await;
        Ok(())
    }
}

impl Bot {
    pub(crate) async fn state(&self, thread: &Address, status: Status) {
        let set = tokio::time::timeout(PATIENCE, self.platform.status(thread, status)).await;
        if !matches!(set, Ok(Ok(()))) {
            tracing::debug!(%thread, ?set, "a status was not set");
        }
    }
}

struct Follower {
    channels: Arc<Channels>,
    bot: Arc<Bot>,
    address: Arc<Address>,
    task: TaskId,
}

impl Follower {
    async fn run(&self, watch: Watch, pulled: &CancellationToken) -> Result<()> {
        // As a stream, a wait for the next event is not started over by each tick.
        let next = async |mut watch: Watch| Some((watch.next_until_paused().await?, watch));
        let mut events =
            stream::unfold(watch, next).take_until(tokio::time::sleep(FOLLOW_FOR)).boxed();
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let new_draft = || self.bot.platform.clone().draft(&self.address);
        let Some(mut draft) = new_draft() else { return Ok(()) };
        let (mut view, mut opened) = (View::default(), None::<Instant>);
        loop {
            tokio::select! {
                biased;
                () = pulled.cancelled() => return Ok(()),
                event = events.next() => match event {
                    Some(event) => { view.take(event); continue }
                    None => return Ok(()),
                },
                _ = ticks.tick() => {}
            }
            if opened.take_if(|opened| opened.elapsed() > DRAFT_LIFE).is_some() {
                // With no row, it has become a message that is owed, on another node.
                if self.channels.store().draft_get(&self.task).await?.is_none() {
                    return Ok(());
                }
                self.remove(&*draft).await?;
                draft = new_draft().unwrap_or(draft);
            }
            if opened.is_none() && draft.lasts() && !view.is_empty() {
                self.open(&mut *draft, &view).await?;
                opened = Some(Instant::now());
            } else if let Err(failure) = draft.show(&view).await
                && !matches!(failure.kind, Kind::Later(_))
            {
                return Err(failure);
            }
        }
    }

    async fn open(&self, draft: &mut dyn Draft, view: &View) -> Result<()> {
        let store = self.channels.store();
        if !store.draft_begin(&self.task).await? {
            return Err(Kind::Permanent.because("the task has ended, or has a draft"));
        }
        if let Err(failure) = draft.show(view).await {
            // One that may exist is looked for when the answer comes.
            if failure.kind != Kind::Unknown {
                store.draft_forget(&self.task).await?;
            }
            return Err(failure);
        }
        match draft.posted() {
            Some(posted) if store.draft_locate(&self.task, posted).await? => Ok(()),
            _ => self
                .remove(draft)
                .await
                .and(Err(Kind::Permanent.because("the answer has overtaken the draft"))),
        }
    }

    async fn remove(&self, draft: &dyn Draft) -> Result<()> {
        let record = DraftRecord { opened_at: Timestamp::now(), posted: draft.posted().cloned() };
        self.bot.platform.close_draft(&self.address, &record, false).await?;
        Ok(self.channels.store().draft_forget(&self.task).await?)
    }
}
