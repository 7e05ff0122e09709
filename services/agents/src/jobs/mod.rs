//! Jobs. A time, an event or a person fires one, which stores a run, and the `Scheduler` makes a task of that.

mod due;
mod events;
mod run;
mod scheduler;

use dispatchd_domain::{
    Address, Code, DEFAULT_ORG, JobSpec, Letter, Recipient, Result, Role, RunState, Timestamp,
    Trigger,
};
use dispatchd_identity::Member;
use dispatchd_store::{Closing, Posting};
use dispatchd_workspace::{Clock, Schedule};

pub use self::events::{Happening, Listeners, RunReceipt};
pub(crate) use self::{
    events::{Completion, Unheard},
    scheduler::Scheduler,
};
use crate::Agents;

/// The answer by which a run stays quiet.
pub(crate) const NO_REPLY: &str = "NO_REPLY";

const DAY_MILLIS: i64 = 24 * 60 * 60 * 1000;

/// `None` for a job that waits for an event.
fn schedule(spec: &JobSpec) -> Option<Result<Schedule>> {
    match &spec.trigger {
        Trigger::Schedule { when, zone, .. } => Some(Schedule::parse(when, zone)),
        Trigger::Event { .. } => None,
    }
}

pub(crate) fn clock(spec: &JobSpec) -> Clock {
    match &spec.trigger {
        Trigger::Schedule { zone, .. } => Clock::of(zone).unwrap_or(Clock::UTC),
        Trigger::Event { .. } => Clock::UTC,
    }
}

/// None if it is disabled, has had its one time or waits for an event.
pub fn next_times(spec: &JobSpec, most: usize) -> Vec<Timestamp> {
    let schedule = schedule(spec).filter(|_| spec.enabled).and_then(Result::ok);
    schedule
        .map(|schedule| schedule.times_after(Timestamp::now()).take(most).collect())
        .unwrap_or_default()
}

/// Refuses a job that would never run.
pub(crate) fn check_has_a_time(spec: &JobSpec) -> Result<()> {
    match &spec.trigger {
        Trigger::Schedule { when, .. } if spec.enabled && next_times(spec, 1).is_empty() => {
            Err(Code::InvalidInput.because(format!(
                "{when} has passed. It is now {}.",
                clock(spec).spell(Timestamp::now())
            )))
        }
        Trigger::Schedule { .. } | Trigger::Event { .. } => Ok(()),
    }
}

impl Agents {
    /// Checks what its text alone cannot show of a job that `author` stores.
    pub(crate) async fn check_stored(&self, spec: &mut JobSpec, author: &Member) -> Result<()> {
        author.authorize_app(self.revision().workspace.app(spec.app.as_str())?)?;
        check_has_a_time(spec)?;
        let mut recipients = [spec.deliver_to.take(), spec.on_failure.take()];
        for recipient in recipients.iter_mut().flatten() {
            self.vouch_for(recipient, spec, author).await?;
        }
        [spec.deliver_to, spec.on_failure] = recipients;
        Ok(())
    }

    /// A job must not be a way to make the bot write to anyone at all.
    async fn vouch_for(
        &self,
        recipient: &mut Recipient,
        spec: &JobSpec,
        author: &Member,
    ) -> Result<()> {
        let principal = &author.principal;
        if principal.org != DEFAULT_ORG {
            return Err(Code::Forbidden.because(format!(
                "The organization {} has no channels to deliver to.",
                principal.org
            )));
        }
        let Recipient::Chat(chat) = recipient else {
            return self.address(recipient, spec).map(drop);
        };
        match self.store.chat_known_to(chat, &principal.subject).await? {
            Some(known) => chat.shared = known.shared,
            None if author.role >= Role::Admin => {}
            None => {
                return Err(Code::Forbidden.because(format!(
                    "A job of {} can deliver to a saved destination, or to a chat in which they have written to the bot, and {chat} is neither.",
                    principal.subject
                )));
            }
        }
        Ok(())
    }

    fn address(&self, recipient: &Recipient, spec: &JobSpec) -> Result<Address> {
        match recipient {
            Recipient::Chat(address) => Ok(address.clone()),
            Recipient::Saved(name) => {
                let revision = self.revision();
                let saved = revision
                    .destinations
                    .iter()
                    .find(|saved| saved.name == *name && saved.is_open_to(&spec.app));
                saved.map(|saved| saved.address.clone()).ok_or_else(|| {
                    Code::NotFound.because(format!(
                        "No destination named {name} is saved for the app {}.",
                        spec.app
                    ))
                })
            }
        }
    }

    /// The end of a run that gave no answer. Each failure is reported, and any other cause once a day.
    fn trouble(&self, spec: &JobSpec, state: RunState, note: String) -> Closing {
        let what = match state {
            RunState::Missed => "missed its time",
            RunState::Skipped => "skipped a run",
            RunState::Stopped => "has stopped",
            _ => "failed",
        };
        let mut recipients = spec.on_failure.iter().chain(&spec.deliver_to);
        let notice =
            recipients.find_map(|recipient| self.address(recipient, spec).ok()).map(|to| {
                let posting =
                    Posting::new(to, Letter::Plain(format!("The job {spec} {what}. {note}")));
                match state {
                    RunState::Failed => posting,
                    _ => posting.once(format!(
                        "job {} {} {}",
                        spec.id(),
                        state.as_str(),
                        Timestamp::now().0 / DAY_MILLIS
                    )),
                }
            });
        Closing { state, note, notice }
    }
}
