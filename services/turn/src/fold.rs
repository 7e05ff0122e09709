//! What each entry does to the state.

use std::sync::Arc;

use dispatchd_domain::{
    Agenda, Arrival, CallResult, Code, Entry, Exchange, Job, Need, Outcome, Part, Reply,
    Resolution, TaskId, Usage, abridge, text_of,
};

use crate::{
    Turn,
    state::{Call, Phase, Resumption},
};

const QUOTE_BYTES: usize = 200;

impl Turn {
    pub(crate) fn apply(&mut self, entry: &Entry) {
        self.position += 1;
        match entry {
            Entry::Asked(request) => self.agenda.queue.push_back(Arrival::Message(request.clone())),
            Entry::Replied(reply) => self.open_round(reply),
            Entry::Unanswered { usage, overflowed } => {
                self.count_model_call(*usage, *overflowed);
                self.think();
            }
            Entry::Compacted { position, agenda, .. } => {
                (self.position, self.agenda) = (position + 1, Agenda::clone(agenda));
                self.think();
            }
            Entry::ProgramStarted { index } => {
                self.set_call(*index, Call::Program { waves: Vec::new() })
            }
            Entry::ProgramCalled { index, calls } => self.add_wave(*index, calls),
            Entry::CallStarted { index } => {
                if let Some(Call::Running { marked, .. }) = self.call_mut(*index) {
                    *marked = true;
                }
            }
            Entry::CallDelegated { index, request } => {
                self.set_call(*index, Call::Delegated);
                self.enlist(request);
            }
            Entry::CallAwaits { index, sub_agents } => {
                self.set_call(*index, Call::Awaiting(sub_agents.clone()))
            }
            Entry::CallEnded { index, result } => self.end_call(*index, result),
            Entry::CallStopped { index, error } => {
                self.set_call(*index, Call::Ended(Err(error.clone())))
            }
            Entry::CallAnswered { index, result, usage } => {
                if let Some((call, _)) = self.open_call(*index) {
                    self.close_assignment(&call, result);
                }
                self.agenda.working.iter_mut().for_each(|job| job.usage += *usage);
                self.end_call(*index, result);
            }
            Entry::Reported { call, result, usage } => self.take_report(call, result, *usage),
            Entry::Dismissed(task) => self.dismiss(task),
            Entry::SetAside { .. } => {
                self.agenda.aside.extend(self.agenda.working.take());
                self.phase = Phase::Idle;
            }
            Entry::Paused { index: Some(index), pause } => {
                self.set_call(*index, Call::Paused(pause.clone()))
            }
            Entry::Paused { index: None, pause } => self.phase = Phase::Paused(pause.id.clone()),
            Entry::Resumed { index: Some(index), resolution } => {
                self.resume_call(*index, resolution)
            }
            Entry::Resumed { index: None, .. } => {
                self.take_arrivals();
                self.think();
            }
            Entry::Ended { task, outcome, .. } => self.end(task, outcome),
        }
        // What is queued must not join a turn that is ending.
        self.close_finished_round(!matches!(entry, Entry::CallStopped { .. }));
        self.begin_next();
    }

    fn think(&mut self) {
        self.phase = Phase::Thinking { since: self.position };
    }

    fn count_model_call(&mut self, usage: Usage, overflowed: bool) {
        let Some(job) = &mut self.agenda.working else { return };
        job.usage += usage;
        job.own_usage += usage;
        job.model_calls += u32::from(!overflowed);
        job.overflows = if overflowed { job.overflows + 1 } else { 0 };
    }

    fn open_round(&mut self, reply: &Arc<Reply>) {
        self.count_model_call(reply.usage, false);
        let calls =
            vec![Call::Running { marked: false, approved: None, resumed: None }; reply.calls.len()];
        self.phase = Phase::Calling {
            at: self.position - 1,
            reply: reply.clone(),
            inner: Vec::new(),
            calls,
        };
    }

    fn call_mut(&mut self, index: usize) -> Option<&mut Call> {
        let Phase::Calling { calls, .. } = &mut self.phase else { return None };
        calls.get_mut(index)
    }

    fn set_call(&mut self, index: usize, state: Call) {
        if let Some(call) = self.call_mut(index) {
            *call = state;
        }
    }

    fn end_call(&mut self, index: usize, result: &CallResult) {
        let ended = Call::Ended(result.clone());
        let was = self.call_mut(index).map(|call| std::mem::replace(call, ended));
        if let Some(Call::Awaiting(sub_agents)) = was {
            self.forget_reports(&sub_agents);
        }
    }

    fn resume_call(&mut self, index: usize, resolution: &Resolution) {
        let Some(Call::Paused(pause)) = self.call_mut(index).cloned() else { return };
        // A call's result is text, so the attachments of an answer follow it.
        if let Resolution::Answered(parts) = resolution {
            let parts: Arc<[Part]> =
                parts.iter().filter(|part| part.is_attachment()).cloned().collect();
            if !parts.is_empty() {
                self.agenda.queue.push_back(Arrival::Note { task: pause.task.clone(), parts });
            }
        }
        let (approved, answer) = match (&pause.need, resolution, &pause.rerun) {
            (Need::Approval(approval), Resolution::Approved(_), _) => {
                (Some(approval.definition.clone()), None)
            }
            (Need::SignIn(_), Resolution::SignedIn, Some(rerun)) => (rerun.approved.clone(), None),
            (Need::Question(_), Resolution::Answered(parts), Some(rerun)) => {
                (rerun.approved.clone(), Some(text_of(parts)))
            }
            _ => return,
        };
        let resumed = pause
            .rerun
            .as_ref()
            .map(|rerun| Arc::new(Resumption { memo: rerun.memo.clone(), answer }));
        self.set_call(index, Call::Running { marked: false, approved, resumed });
    }

    fn close_finished_round(&mut self, may_go_on: bool) {
        let Phase::Calling { reply, calls, .. } = &self.phase else { return };
        let results = calls.iter().map(|call| match call {
            Call::Ended(result) => Some(result),
            Call::Running { .. }
            | Call::Program { .. }
            | Call::Delegated
            | Call::Awaiting(_)
            | Call::Paused(_) => None,
        });
        let Some(results) = results.collect::<Option<Vec<_>>>() else { return };

        // An answer ends the turn, unless more has come for this very job. A reply that the
        // provider paused must go back with nothing after it.
        let Agenda { history, working, queue, .. } = &mut self.agenda;
        let has_more = |job: &Job| queue.iter().any(|arrival| job.is_addressed_by(arrival));
        let goes_on =
            !reply.paused && (!calls.is_empty() || working.as_ref().is_some_and(has_more));
        let results = results.into_iter().take(reply.calls.len()).cloned().collect();
        history.push(Exchange::Round { reply: reply.clone(), results });
        if may_go_on && goes_on {
            self.take_arrivals();
        }
        self.forget_old_sub_agents();
        self.think();
    }

    /// Gives the model what has come since its last call, but for what is another job's.
    fn take_arrivals(&mut self) {
        let Agenda { history, working: Some(job), aside, queue, .. } = &mut self.agenda else {
            return;
        };
        queue.retain(|arrival| {
            let belongs = match arrival {
                Arrival::Message(request) => {
                    request.performer == job.request.performer
                        && request.performer.has_model()
                        && !aside.iter().any(|other| other.is_addressed_by(arrival))
                }
                Arrival::Note { .. } => job.is_addressed_by(arrival),
            };
            if belongs {
                give(arrival, job, history);
            }
            !belongs
        });
    }

    fn begin_next(&mut self) {
        while self.agenda.working.is_none()
            && let Some(arrival) = self.agenda.queue.pop_front()
        {
            let Agenda { history, working, aside, .. } = &mut self.agenda;
            let woken = aside.iter().position(|job| job.is_addressed_by(&arrival));
            match (woken, &arrival) {
                (Some(place), _) => give(&arrival, working.insert(aside.remove(place)), history),
                (None, Arrival::Message(request)) => {
                    history.push(Exchange::Asked(request.clone()));
                    *working = Some(Job::new(request.clone()));
                }
                // Its task has ended.
                (None, Arrival::Note { .. }) => continue,
            }
            self.think();
        }
    }

    fn end(&mut self, task: &TaskId, outcome: &Outcome) {
        let Some(job) = self.agenda.working.take_if(|job| job.request.task == *task) else {
            return self.end_other(task, outcome);
        };
        let history = &mut self.agenda.history;
        self.phase = Phase::Idle;
        // Without a note, the model would take an unanswered request for one still open.
        let text = match outcome {
            Outcome::Completed(_) => return,
            Outcome::Failed(error) => {
                // Left in place, a message that the provider refuses would fail every later turn too.
                if error.code == Code::ModelRejected {
                    let is_new = |last: &mut Exchange| {
                        matches!(last, Exchange::Asked(_) | Exchange::Noted(_))
                    };
                    while history.pop_if(is_new).is_some() {}
                    if let Some((Exchange::Summary { kept, .. }, rest)) = history.split_first_mut()
                    {
                        *kept = rest.len().min(*kept);
                    }
                    if job.model_calls == 0 {
                        return;
                    }
                }
                format!("[This request failed: {error}]")
            }
            Outcome::Canceled => "[This request was canceled.]".to_owned(),
        };
        history.push(remark(text));
    }

    /// Ends a task that is not the one whose turn it is.
    fn end_other(&mut self, task: &TaskId, outcome: &Outcome) {
        let Agenda { history, working, aside, queue, .. } = &mut self.agenda;
        queue.retain(
            |arrival| !matches!(arrival, Arrival::Message(request) if request.task == *task),
        );
        let was_aside = aside.extract_if(.., |job| job.request.task == *task).count() > 0;
        match working {
            None if was_aside => {
                history.push(remark("[The work in the background was canceled.]".to_owned()))
            }
            None => {}
            Some(job) => {
                let joined = job.joined.extract_if(.., |joined| joined.task == *task).last();
                // The model has read it, and would go on to do it.
                if let Some(withdrawn) = joined.filter(|_| *outcome == Outcome::Canceled) {
                    let quote = abridge(&text_of(&withdrawn.parts), QUOTE_BYTES);
                    let parts = [Part::Text(format!(
                        "[This message is withdrawn, so do no more for it: {quote}]"
                    ))]
                    .into();
                    queue.push_back(Arrival::Note { task: job.request.task.clone(), parts });
                }
            }
        }
    }
}

/// Words in the model's place.
fn remark(text: String) -> Exchange {
    Exchange::Round { reply: Arc::new(Reply { text, ..Reply::default() }), results: Arc::new([]) }
}

fn give(arrival: &Arrival, job: &mut Job, history: &mut Vec<Exchange>) {
    match arrival {
        Arrival::Message(request) => {
            job.joined.push(request.clone());
            history.push(Exchange::Asked(request.clone()));
        }
        Arrival::Note { parts, .. } => history.push(Exchange::Noted(parts.clone())),
    }
}
