//! What becomes of a job whose time has come.

use std::time::Duration;

use dispatchd_domain::{Result, RunOrder, RunState, Timestamp, Trigger, counted};
use dispatchd_store::{Advance, DueJob, NewRun, Outset};

use super::{clock, schedule};
use crate::Agents;

/// A run that starts within this of its time is on time.
const GRACE: Duration = Duration::from_secs(60);

/// Missed times are counted up to here.
const MAX_COUNTED: usize = 1000;

impl Agents {
    /// Gives how many were due.
    pub(super) async fn fire_due(&self, most: u32) -> Result<usize> {
        let now = Timestamp::now();
        let due = self.store.jobs_due(now, most).await?;
        let count = due.len();
        self.store
            .jobs_advance(due.into_iter().map(|job| self.advance(job, now)).collect())
            .await?;
        Ok(count)
    }

    /// Of the times that have passed, only the last can get a run.
    fn advance(&self, DueJob { org, spec, due_at, is_busy }: DueJob, now: Timestamp) -> Advance {
        let closed = |at, state, note| {
            NewRun::new(
                &spec,
                "schedule".to_owned(),
                at,
                Outset::Closed(Box::new(self.trouble(&spec, state, note))),
            )
        };
        let mut advance = Advance { org, job: spec.id(), from: due_at, to: None, runs: Vec::new() };
        let schedule = match schedule(&spec) {
            Some(Ok(schedule)) => schedule,
            Some(Err(error)) => {
                return Advance {
                    runs: vec![closed(due_at, RunState::Stopped, error.message)],
                    ..advance
                };
            }
            None => return advance,
        };
        let last = schedule.latest(now).map_or(due_at, |last| last.max(due_at));
        let is_late = now.since(last) > GRACE;
        let runs_last =
            !is_late || matches!(spec.trigger, Trigger::Schedule { catches_up: true, .. });
        let times = [due_at].into_iter().chain(schedule.times_after(due_at));
        let missed = times
            .take_while(|time| *time < last || (*time == last && !runs_last))
            .take(MAX_COUNTED)
            .count();
        if missed > 0 {
            let count = format!(
                "{}{}",
                if missed == MAX_COUNTED { "at least " } else { "" },
                counted(missed, "time")
            );
            let note =
                format!("No worker was running for {count}, from {}.", clock(&spec).spell(due_at));
            advance.runs.push(closed(due_at, RunState::Missed, note));
        }
        if runs_last && is_busy {
            let note =
                "The run before it has not ended, and may be waiting for an approval or a budget.";
            advance.runs.push(closed(last, RunState::Skipped, note.to_owned()));
        } else if runs_last {
            let order = RunOrder { spec: spec.clone(), event: None, causes: Vec::new() };
            let cause = if is_late { "schedule, late" } else { "schedule" };
            advance.runs.push(NewRun::new(
                &spec,
                cause.to_owned(),
                last,
                Outset::Queued(Box::new(order)),
            ));
        }
        Advance { to: schedule.after(now), ..advance }
    }
}
