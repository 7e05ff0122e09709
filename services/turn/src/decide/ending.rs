//! Ending tasks. Each ends once, and leaves no call without a result and no sub-agent at work.

use dispatchd_domain::{Arrival, Code, Entry, Job, Outcome, Request, TaskId, Usage};

use super::{Step, outcome_unknown};
use crate::state::Call;

impl Step<'_> {
    /// The model has answered. That is final for all but a task whose sub-agents are at work.
    pub(super) fn conclude(&mut self, text: String) {
        let Some(job) = self.turn.job().cloned() else { return };
        let outcome = Outcome::Completed(text.clone());
        if self.turn.assignments().any(|open| open.owner == job.request.task) {
            job.joined.iter().for_each(|joined| self.end_request(joined, &outcome));
            self.record(Entry::SetAside { task: job.request.task.clone(), text });
        } else {
            self.end_turn(&outcome);
        }
    }

    pub(super) fn canceled(&mut self, task: &TaskId) {
        let agenda = &self.turn.agenda;
        let aside = agenda.aside.iter().find(|job| job.request.task == *task);
        let queued = agenda.queue.iter().filter_map(message);
        let joined = agenda.working.iter().flat_map(|job| &job.joined).map(AsRef::as_ref);
        if self.turn.is_working_on(task) {
            self.end_turn(&Outcome::Canceled);
        } else if let Some(job) = aside.cloned() {
            self.end_job(&job, &Outcome::Canceled);
        } else if let Some(request) =
            queued.chain(joined).find(|request| request.task == *task).cloned()
        {
            self.end_request(&request, &Outcome::Canceled);
        }
    }

    pub(super) fn end_turn(&mut self, outcome: &Outcome) {
        for (call, state) in self.turn.calls() {
            let error = match state {
                Call::Ended(_) => continue,
                Call::Running { marked: true, .. } | Call::Program { .. } | Call::Delegated => {
                    outcome_unknown()
                }
                Call::Running { marked: false, .. } | Call::Awaiting(_) | Call::Paused(_) => {
                    Code::Canceled.because("The call was stopped before it gave a result.")
                }
            };
            self.record(Entry::CallStopped { index: call.index, error });
        }
        if let Some(job) = self.turn.job().cloned() {
            self.end_job(&job, outcome);
        }
    }

    fn end_job(&mut self, job: &Job, outcome: &Outcome) {
        let owned = self.turn.assignments().filter(|open| open.owner == job.request.task);
        let owned: Vec<_> = owned.map(|open| open.task.clone()).collect();
        let queue = self.turn.agenda.queue.iter().filter(|arrival| job.is_addressed_by(arrival));
        let sequels: Vec<_> = queue.filter_map(message).cloned().collect();

        for request in job.joined.iter().map(AsRef::as_ref).chain(&sequels) {
            self.end_request(request, outcome);
        }
        self.record(ended(&job.request, outcome, (job.usage, job.own_usage)));
        owned.into_iter().for_each(|task| self.record(Entry::Dismissed(task)));
    }

    /// For one that has had no turn of its own, and so has spent nothing.
    fn end_request(&mut self, request: &Request, outcome: &Outcome) {
        self.record(ended(request, outcome, Default::default()));
    }
}

fn message(arrival: &Arrival) -> Option<&Request> {
    match arrival {
        Arrival::Message(request) => Some(request),
        Arrival::Note { .. } => None,
    }
}

fn ended(request: &Request, outcome: &Outcome, (usage, own_usage): (Usage, Usage)) -> Entry {
    Entry::Ended {
        task: request.task.clone(),
        reply_to: request.reply_to().cloned(),
        outcome: outcome.clone(),
        usage,
        own_usage,
    }
}
