//! A run's way from its job's queue to a task, and from the task's end to a chat.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{
    Audit, Code, Error, EventSource, JobSpec, Letter, Outcome, Part, Principal, Proof, Request,
    Result, RunOrder, RunState, TaskId, Timestamp,
};
use dispatchd_identity::Member;
use dispatchd_store::{Closing, NewRun, OpenRun, Outset, Posting};
use futures::{StreamExt, stream};
use serde_json::json;

use super::{NO_REPLY, clock};
use crate::Agents;

/// A run that has had no task for this long is started again, which the dedup of its id makes safe.
const START_PATIENCE: Duration = Duration::from_secs(3);

/// Enough to fill the store's batches.
const STARTS_AT_ONCE: usize = 128;

const CLOSES_AT_ONCE: u32 = 500;

impl Agents {
    /// Runs a job now, whether or not it is enabled. Gives the run's task.
    pub async fn job_run(
        self: &Arc<Self>,
        org: &str,
        spec: JobSpec,
        audit: Audit,
    ) -> Result<TaskId> {
        let (now, cause) = (Timestamp::now(), format!("run by {}", audit.trail.principal.subject));
        let order = RunOrder { spec, event: None, causes: Vec::new() };
        let new = NewRun::new(&order.spec, cause, now, Outset::Queued(Box::new(order.clone())));
        let run = OpenRun { id: new.id.clone(), org: org.to_owned(), due_at: now, order };
        if !self.store.run_add_started(org, new, audit).await? {
            return Err(Code::AlreadyExists.because(format!(
                "A run of {} has not ended, and runs do not overlap.",
                run.order.spec
            )));
        }
        if let Err(refusal) = self.start_run(&run).await {
            // Its caller is told, and so does not expect it to start later.
            let closing = Closing {
                state: state_after(&refusal),
                note: refusal.message.clone(),
                notice: None,
            };
            return self.store.runs_close(vec![(run.id, closing)]).await.and(Err(refusal));
        }
        Ok(run.id)
    }

    /// Whom a job runs as, if they may still run it.
    pub async fn job_runner(&self, org: &str, spec: &JobSpec) -> Result<Member> {
        let principal =
            Principal { org: org.to_owned(), subject: spec.run_as.clone(), proof: Proof::Job };
        let workspace = &self.revision().workspace;
        let member =
            Member::look_up(&self.store, &workspace.people, &principal).await?.enabled()?;
        member.authorize_app(workspace.app(spec.app.as_str())?).map(|()| member)
    }

    /// Gives how many were next in their jobs' queues.
    pub(super) async fn start_runs(self: &Arc<Self>, most: u32) -> Result<usize> {
        let runs = self.store.runs_start(Timestamp::now().minus(START_PATIENCE), most).await?;
        let count = runs.len();
        fail::fail_point!("run_marked", count > 0, |_| Ok(count));
        let start = async |run: OpenRun| match self.start_run(&run).await {
            Err(refusal) if !refusal.code.is_transient() => Some((
                run.id,
                self.trouble(&run.order.spec, state_after(&refusal), refusal.message),
            )),
            Err(error) => {
                tracing::warn!(job = %run.order.spec, %error, "a run will be started again");
                None
            }
            Ok(()) => None,
        };
        let refused: Vec<_> =
            stream::iter(runs).map(start).buffer_unordered(STARTS_AT_ONCE).collect().await;
        self.store.runs_close(refused.into_iter().flatten().collect()).await.map(|()| count)
    }

    /// Records the runs whose tasks have ended, and posts what they said. Gives how many there were.
    pub async fn close_runs(&self) -> Result<usize> {
        let over = self.store.runs_over(CLOSES_AT_ONCE).await?;
        let closings = Vec::from_iter(
            over.into_iter().map(|(run, outcome)| (run.id.clone(), self.closing(&run, outcome))),
        );
        let count = closings.len();
        self.store.runs_close(closings).await.map(|()| count)
    }

    async fn start_run(self: &Arc<Self>, run: &OpenRun) -> Result<()> {
        let RunOrder { spec, event, causes } = &run.order;
        let member = self.job_runner(&run.org, spec).await?;
        let chat = spec.deliver_to.as_ref().map(|to| self.address(to, spec)).transpose()?;
        let (clock, id) = (clock(spec), run.id.as_str());
        let about = json!({ "job": spec.to_string(), "due": clock.spell(run.due_at), "now": clock.spell(Timestamp::now()) });
        let parts = [Part::Text(spec.prompt.clone()), event.clone().unwrap_or(Part::Data(about))];
        let request = Request {
            task: run.id.clone(),
            root: run.id.clone(),
            jobs: causes.iter().cloned().chain([spec.id()]).collect(),
            chat: chat.map(Arc::new),
            ..Request::new(
                spec.app.clone(),
                member.principal.clone(),
                id.parse()?,
                format!("job-{id}").parse()?,
                parts.into(),
            )
        };
        self.submit(&member, request, EventSource::jobs()).await?;
        fail::fail_point!("run_started");
        Ok(())
    }

    fn closing(
        &self,
        OpenRun { id, order: RunOrder { spec, .. }, .. }: &OpenRun,
        outcome: Outcome,
    ) -> Closing {
        let plain = |state| Closing { state, note: String::new(), notice: None };
        match outcome {
            Outcome::Canceled => plain(RunState::Canceled),
            Outcome::Failed(error) => self.trouble(spec, RunState::Failed, error.message),
            Outcome::Completed(answer) if is_quiet(&answer) => plain(RunState::Quiet),
            Outcome::Completed(answer) => {
                match spec.deliver_to.as_ref().map(|to| self.address(to, spec)).transpose() {
                    Ok(to) => Closing {
                        notice: to.map(|to| Posting::new(to, Letter::Text(answer)).about(id)),
                        ..plain(RunState::Completed)
                    },
                    Err(gone) => self.trouble(spec, RunState::Failed, gone.message),
                }
            }
        }
    }
}

fn state_after(refusal: &Error) -> RunState {
    if refusal.code == Code::Forbidden { RunState::Stopped } else { RunState::Failed }
}

/// Models dress the word up, or give their reason before or after it.
fn is_quiet(answer: &str) -> bool {
    let is_the_word = |line: &str| line.trim_matches(|c: char| !c.is_alphanumeric()) == NO_REPLY;
    let mut lines = answer.trim().lines();
    lines.next().is_none_or(is_the_word) || lines.next_back().is_some_and(is_the_word)
}
