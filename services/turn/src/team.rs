//! What a conversation keeps of its sub-agents.

use dispatchd_domain::{
    Agenda, Arrival, Assignment, CallId, CallResult, Code, Part, Performer, Request, SubAgent,
    TaskId, Usage, abridge, text_of,
};

use crate::{Turn, state::Call};

/// How many of those that have ended can still be read and sent to.
const REMEMBERED: usize = 32;
const BRIEF_BYTES: usize = 200;

impl Turn {
    /// Whether any task waits on a sub-agent that works for another, whose pauses are then its own too.
    pub fn is_entangled(&self) -> bool {
        let calls = self.calls();
        self.team().iter().any(|sub_agent| {
            let is_awaited = calls.iter().any(
                |(_, call)| matches!(call, Call::Awaiting(ids) if ids.contains(&sub_agent.id)),
            );
            let awaiting = self.request().filter(|_| is_awaited).map(|request| &request.task);
            let mut tasks = sub_agent.open.iter().map(|open| &open.owner).chain(awaiting);
            tasks.next().is_some_and(|first| tasks.any(|other| other != first))
        })
    }

    pub(crate) fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.team().iter().flat_map(|sub_agent| &sub_agent.open)
    }

    /// The reports of these sub-agents, once none of them is working.
    pub(crate) fn reports(&self, ids: &[TaskId]) -> Option<String> {
        let named = self.team().iter().filter(|sub_agent| ids.contains(&sub_agent.id));
        let reports = named.map(|sub_agent| (!sub_agent.is_working()).then(|| sub_agent.report()));
        Some(reports.collect::<Option<Vec<_>>>()?.join("\n\n"))
    }

    /// Notes a request, if it goes to a sub-agent.
    pub(crate) fn enlist(&mut self, request: &Request) {
        let (Performer::SubAgent(_), Some(parent)) = (&request.performer, &request.parent) else {
            return;
        };
        let team = &mut self.agenda.team;
        let known = team.iter().position(|sub_agent| sub_agent.context == request.context);
        let mut sub_agent = known.map(|place| team.remove(place)).unwrap_or_else(|| SubAgent {
            id: request.task.clone(),
            context: request.context.clone(),
            performer: request.performer.clone(),
            brief: abridge(&text_of(&request.parts), BRIEF_BYTES),
            open: Vec::new(),
            result: None,
        });
        let (call, owner) = (parent.call.clone(), parent.task.clone());
        sub_agent.open.push(Assignment { call, task: request.task.clone(), owner });
        sub_agent.result = None;
        team.push(sub_agent);
    }

    /// Done between rounds, so that no call is waiting for one that is forgotten.
    pub(crate) fn forget_old_sub_agents(&mut self) {
        let team = &mut self.agenda.team;
        let ended = team.iter().filter(|sub_agent| !sub_agent.is_working()).count();
        let mut surplus = 0..ended.saturating_sub(REMEMBERED);
        team.retain(|sub_agent| sub_agent.is_working() || surplus.next().is_none());
    }

    pub(crate) fn close_assignment(
        &mut self,
        call: &CallId,
        result: &CallResult,
    ) -> Option<Closed> {
        self.agenda.team.iter_mut().find_map(|sub_agent| {
            let place = sub_agent.open.iter().position(|open| open.call == *call)?;
            let owner = sub_agent.open.remove(place).owner;
            let is_news = sub_agent.result.replace(result.clone()).as_ref() != Some(result);
            Some(Closed { note: note(sub_agent, &owner), owner, is_news })
        })
    }

    pub(crate) fn take_report(&mut self, call: &CallId, result: &CallResult, usage: Usage) {
        let Some(Closed { owner, note, is_news }) = self.close_assignment(call, result) else {
            return;
        };
        // Messages that shared a sub-agent's turn share its answer, which is passed on once.
        let is_known = !is_news && self.is_working_on(&owner);
        let Agenda { working, aside, queue, .. } = &mut self.agenda;
        if !is_known && !queue.contains(&note) {
            queue.push_back(note);
        }
        let jobs = working.iter_mut().chain(aside);
        jobs.filter(|job| job.request.task == owner).for_each(|job| job.usage += usage);
    }

    /// The task that gave the assignment is told, unless it is the one that has withdrawn it.
    pub(crate) fn dismiss(&mut self, task: &TaskId) {
        let call = self.assignments().find(|open| open.task == *task).map(|open| open.call.clone());
        let canceled = Err(Code::Canceled.because("It was canceled."));
        if let Some(closed) = call.and_then(|call| self.close_assignment(&call, &canceled))
            && !self.is_working_on(&closed.owner)
        {
            self.agenda.queue.push_back(closed.note);
        }
    }

    /// For reports that the working job has read as a call's result.
    pub(crate) fn forget_reports(&mut self, ids: &[TaskId]) {
        let Agenda { working: Some(job), queue, team, .. } = &mut self.agenda else { return };
        for sub_agent in team.iter().filter(|sub_agent| ids.contains(&sub_agent.id)) {
            let read = note(sub_agent, &job.request.task);
            queue.retain(|arrival| *arrival != read);
        }
    }
}

pub(crate) struct Closed {
    owner: TaskId,
    note: Arrival,
    is_news: bool,
}

fn note(from: &SubAgent, to: &TaskId) -> Arrival {
    Arrival::Note { task: to.clone(), parts: [Part::Text(from.report())].into() }
}
