//! What the actor and the store do, with no I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use dispatchd_domain::*;
use dispatchd_turn::{Decision, Effect, Input, Plan, Summary, Thought, Turn};

use crate::moves::{Model, Move, Tool};

pub(crate) struct World {
    pub(crate) conversation: ConversationId,
    pub(crate) turn: Turn,
    pub(crate) journal: Vec<Entry>,
    /// Where a replay starts.
    base: usize,
    uncommitted: Vec<Entry>,
    inbox: Vec<Notice>,
    /// Effects that are no longer awaited stay here, so that late results are tried too.
    running: Vec<Effect>,
    children: Vec<Arc<Request>>,
    pauses: Vec<Arc<Pause>>,
    pub(crate) resolutions: HashMap<PauseId, Resolution>,
    pub(crate) tasks: Vec<TaskId>,
    /// By a cancel or by a step.
    ended: HashSet<TaskId>,
    /// The requests that a model call has been started with.
    given: HashSet<TaskId>,
    pub(crate) unsafe_calls: HashSet<CallId>,
    pub(crate) gated: HashMap<CallId, PauseId>,
    /// Those that stopped for a person do not count.
    pub(crate) runs: HashMap<CallId, usize>,
    halted: HashSet<CallId>,
}

fn pick<T: Clone>(items: &[T], which: usize) -> Option<T> {
    items.get(which.checked_rem(items.len())?).cloned()
}

fn any_call() -> ToolCall {
    ToolCall { id: "c".into(), name: "tool".into(), input: serde_json::json!({}) }
}

impl World {
    pub(crate) fn new() -> Self {
        let conversation = ConversationId::generate();
        Self {
            turn: Turn::replay(conversation.clone(), &[]),
            conversation,
            journal: Vec::new(),
            base: 0,
            uncommitted: Vec::new(),
            inbox: Vec::new(),
            running: Vec::new(),
            children: Vec::new(),
            pauses: Vec::new(),
            resolutions: HashMap::new(),
            tasks: Vec::new(),
            ended: HashSet::new(),
            given: HashSet::new(),
            unsafe_calls: HashSet::new(),
            gated: HashMap::new(),
            runs: HashMap::new(),
            halted: HashSet::new(),
        }
    }

    pub(crate) fn play(&mut self, next: Move) {
        match next {
            Move::Ask { naming } => {
                let (owner, parts) =
                    (Principal::owner(Proof::Local), vec![Part::Text("hi".into())]);
                let request = Request::new(
                    AppName::dispatch(),
                    owner,
                    MessageId::generate(),
                    ContextId::generate(),
                    parts,
                );
                let continues = naming.and_then(|which| pick(&self.tasks, which));
                self.tasks.push(request.task.clone());
                self.notify(Notice::Asked(Arc::new(Request { continues, ..request })));
            }
            Move::Cancel(which) => {
                pick(&self.tasks, which).into_iter().for_each(|task| self.cancel(task))
            }
            Move::Finish(which, model) if !self.running.is_empty() => {
                match self.running.remove(which % self.running.len()) {
                    Effect::CallModel { since } => self.think(since, model),
                    Effect::RunProgram { call, waves } => self.step_program(call, waves, model),
                    Effect::RunCall { call, marked } => self.finish_call(call, marked, model),
                }
            }
            Move::ChildEnds { which, fails } if !self.children.is_empty() => {
                let call =
                    self.children.remove(which % self.children.len()).reply_to().unwrap().clone();
                let outcome = if fails {
                    Outcome::Failed(Code::Internal.because("no"))
                } else {
                    Outcome::Completed("done".into())
                };
                self.notify(Notice::Answered { call, outcome, usage: Usage::default() });
            }
            Move::Resolve { which, favourably } => {
                let recent = &self.pauses[self.pauses.len().saturating_sub(3)..];
                pick(recent, which).into_iter().for_each(|pause| self.resolve(&pause, favourably));
            }
            Move::Crash => {
                self.running.clear();
                self.uncommitted.clear();
                self.turn = Turn::replay(self.conversation.clone(), &self.journal[self.base..]);
                let mut decision = self.turn.resume();
                for notice in self.inbox.clone() {
                    decision.append(self.turn.next(Input::Notice(notice)));
                }
                self.perform(decision);
            }
            Move::Finish(..) | Move::ChildEnds { .. } => {}
        }
        self.assert_nothing_waits_unseen();
    }

    /// Gives all that is waited for, and has the model answer each time.
    pub(crate) fn wind_down(&mut self) {
        while !(self.running.is_empty() && self.children.is_empty() && self.open_pause().is_none())
        {
            self.play(Move::Finish(0, Model::Calls(Vec::new())));
            self.play(Move::ChildEnds { which: 0, fails: false });
            self.open_pause().into_iter().for_each(|pause| self.resolve(&pause, true));
        }
    }

    /// A task that has not ended waits on something that runs, on a child, or on a pause that its root shows.
    fn assert_nothing_waits_unseen(&self) {
        let is_moving = self.running.iter().any(|effect| self.turn.awaits(effect));
        let has_open_tasks = self.tasks.iter().any(|task| !self.ended.contains(task));
        assert!(
            !has_open_tasks
                || is_moving
                || !self.children.is_empty()
                || self.open_pause().is_some()
        );
        assert!(self.open_pause().is_none_or(|pause| {
            self.turn.request().is_some_and(|request| request.task == pause.task)
        }));
    }

    fn open_pause(&self) -> Option<Arc<Pause>> {
        self.pauses.iter().find(|pause| !self.resolutions.contains_key(&pause.id)).cloned()
    }

    fn resolve(&mut self, pause: &Pause, favourably: bool) {
        let verdict = Verdict { by: "ben@example.com".into(), note: String::new() };
        let image = Part::Image {
            media_type: "image/png".into(),
            source: Source::Url("https://example.com".into()),
        };
        let resolution = match (&pause.need, favourably) {
            (Need::Approval(_), true) => Resolution::Approved(verdict),
            (Need::Approval(_), false) => Resolution::Denied(verdict),
            (Need::Question(_), true) => Resolution::Answered(vec![Part::Text("yes".into())]),
            (Need::Question(_), false) => Resolution::Answered(vec![image]),
            (Need::Budget(_), true) => Resolution::Extended,
            (Need::SignIn(_), true) => Resolution::SignedIn,
            (Need::Budget(_) | Need::SignIn(_), false) => Resolution::Expired,
        };
        self.resolutions.entry(pause.id.clone()).or_insert(resolution.clone());
        self.notify(Notice::Resumed { pause: pause.id.clone(), resolution });
    }

    fn cancel(&mut self, task: TaskId) {
        self.children.retain(|child| child.parent.as_ref().unwrap().task != task);
        for pause in self.pauses.iter().filter(|pause| pause.task == task) {
            self.resolutions.entry(pause.id.clone()).or_insert(Resolution::Voided);
        }
        self.ended.insert(task.clone());
        self.notify(Notice::Canceled(task));
    }

    fn notify(&mut self, notice: Notice) {
        self.inbox.push(notice.clone());
        self.feed(Input::Notice(notice));
    }

    fn feed(&mut self, input: Input) {
        let decision = self.turn.next(input);
        self.perform(decision);
    }

    fn perform(&mut self, decision: Decision) {
        let ends_a_call = |entry: &&Entry| {
            matches!(
                entry,
                Entry::CallEnded { .. } | Entry::CallAnswered { .. } | Entry::CallStopped { .. }
            )
        };
        let audited = decision.audits.iter().filter(|audit| audit.operation == "action.call");
        assert_eq!(audited.count(), decision.entries.iter().filter(ends_a_call).count());

        let commit = decision.needs_commit();
        self.uncommitted.extend(decision.entries);
        if commit {
            self.commit();
        }
        for effect in decision.effects {
            if self.turn.awaits(&effect) {
                self.start(effect);
            }
        }
    }

    fn commit(&mut self) {
        for entry in std::mem::take(&mut self.uncommitted) {
            match &entry {
                Entry::CallDelegated { request, .. } => self.children.push(request.clone()),
                Entry::Dismissed(task) => self.children.retain(|child| child.task != *task),
                Entry::Paused { pause, .. } => self.pauses.push(pause.clone()),
                Entry::Compacted { .. } => self.base = self.journal.len(),
                Entry::Ended { task, outcome, .. } => {
                    let was_heard =
                        self.given.contains(task) || !matches!(outcome, Outcome::Completed(_));
                    assert!(was_heard, "a message was answered that the model was never given");
                    self.ended.insert(task.clone());
                }
                _ => {}
            }
            self.journal.push(entry);
        }
        self.inbox.clear();
        assert_eq!(Turn::replay(self.conversation.clone(), &self.journal[self.base..]), self.turn);
        let is_orphan =
            |child: &Arc<Request>| self.ended.contains(&child.parent.as_ref().unwrap().task);
        assert!(!self.children.iter().any(is_orphan), "a task has ended before its child");
    }

    fn start(&mut self, effect: Effect) {
        let request = self.turn.request().unwrap();
        assert!(!self.ended.contains(&request.task), "work has begun for a task that has ended");
        match &effect {
            Effect::RunCall { call, marked } => {
                assert_eq!(*marked, self.unsafe_calls.contains(call));
                assert_eq!(self.turn.approved(call).is_some(), self.gated.contains_key(call));
                let memo = self.turn.resumption(call).map(|resumed| resumed.memo.clone());
                assert_eq!(memo, self.halted.contains(call).then(|| call.to_string().into()));
                *self.runs.entry(call.clone()).or_default() += 1;
            }
            Effect::RunProgram { call, waves } => {
                assert_eq!(self.turn.waves(call, 0).map(|given| given.len()), Some(*waves));
                assert!(!self.running.contains(&effect), "a program runs twice at once");
            }
            Effect::CallModel { .. } => {
                let asked = self.turn.history().iter().filter_map(|exchange| match exchange {
                    Exchange::Asked(request) => Some(request.task.clone()),
                    _ => None,
                });
                let asked: Vec<_> = asked.collect();
                assert!(
                    self.turn.job().unwrap().requests().all(|open| asked.contains(&open.task)),
                    "open work was compacted away"
                );
                assert!(
                    !matches!(self.turn.history().last(), Some(Exchange::Round { reply, .. }) if reply.calls.is_empty())
                );
                assert!(
                    !self.running.iter().any(|other| self.turn.awaits(other)),
                    "two turns at once"
                );
                self.given.extend(asked);
            }
        }
        self.running.push(effect);
    }

    fn think(&mut self, since: u64, model: Model) {
        let thought = match (
            self.turn.request().cloned().filter(|_| self.turn.awaits(&Effect::CallModel { since })),
            model,
        ) {
            (None, _) => Thought::Replied { reply: Reply::default(), plans: Vec::new() },
            (Some(request), Model::Calls(tools)) => {
                let plans = tools
                    .iter()
                    .enumerate()
                    .map(|(index, tool)| self.plan(&request, self.turn.next_call_id(index), *tool))
                    .collect();

                Thought::Replied {
                    reply: Reply {
                        text: "text".into(),
                        calls: vec![any_call(); tools.len()],
                        ..Reply::default()
                    },
                    plans,
                }
            }
            (_, Model::Summarizes(covers)) => {
                let covers = covers % self.turn.history().len();
                Thought::Summarized(Summary {
                    text: "so far".into(),
                    covers,
                    usage: Usage::default(),
                })
            }
            (_, Model::Overflows) => {
                Thought::Unanswered { usage: Usage::default(), overflowed: true }
            }
            (Some(request), Model::IsOverBudget) => {
                let budget = Budget { span: Span::Task, unit: Unit::Usd, limit: 1.0 };
                let short = Shortfall {
                    budget,
                    ledger: String::new(),
                    spent: 1.0,
                    extension: 0.0,
                    needed: 1.0,
                };
                Thought::Paused(Arc::new(Pause::new(&request, Need::Budget(short), None)))
            }
            (_, Model::Fails) => Thought::Failed(Code::ModelUnavailable.because("no")),
        };
        self.feed(Input::Thought { since, thought });
    }

    /// Two of the model's moves stand for a call that stops for a person.
    fn finish_call(&mut self, call: CallId, marked: bool, model: Model) {
        let is_awaited = self.turn.awaits(&Effect::RunCall { call: call.clone(), marked });
        let (request, need) = match (self.turn.request().cloned().filter(|_| is_awaited), model) {
            (Some(request), Model::IsOverBudget) => (
                request,
                Need::SignIn(SignInNeed {
                    connection: "crm".into(),
                    url: String::new(),
                    challenge: String::new(),
                }),
            ),
            (Some(request), Model::Overflows) => {
                (request, Need::Question(Question::new("Which?".into(), Vec::new())))
            }
            _ => return self.feed(Input::CallEnded { call, result: Ok("done".into()) }),
        };
        let rerun = Rerun {
            approved: self.turn.approved(&call).map(str::to_owned),
            repeatable: !marked,
            memo: call.to_string().into(),
        };
        self.runs.entry(call.clone()).and_modify(|runs| *runs -= 1);
        self.runs.retain(|_, runs| *runs > 0);
        self.halted.insert(call.clone());
        let pause =
            Arc::new(Pause { rerun: Some(Box::new(rerun)), ..Pause::new(&request, need, None) });
        self.feed(Input::CallPaused { call, pause });
    }

    fn step_program(&mut self, call: CallId, waves: usize, model: Model) {
        let is_awaited = self.turn.awaits(&Effect::RunProgram { call: call.clone(), waves });
        let input = match (self.turn.request().cloned().filter(|_| is_awaited), model) {
            (Some(request), Model::Calls(tools)) if !tools.is_empty() => {
                let plan = |(index, tool): (usize, &Tool)| {
                    self.plan(&request, self.turn.next_inner_call_id(&call, index), *tool)
                };
                let plans = tools.iter().enumerate().map(plan).collect();
                Input::ProgramCalled { call, calls: vec![any_call(); tools.len()], plans }
            }
            (None, _) => Input::ProgramCalled {
                call,
                calls: vec![any_call()],
                plans: vec![Plan::Run { repeatable: false }],
            },
            (Some(_), _) => Input::CallEnded { call, result: Ok("done".into()) },
        };
        self.feed(input);
    }

    fn plan(&mut self, request: &Request, call: CallId, tool: Tool) -> Plan {
        let refused = Plan::Give(Err(Code::NotFound.because("no such tool")));
        let assign = |context, wait| {
            let request = Arc::new(request.assign(
                call.clone(),
                Performer::App.spawn(None),
                context,
                "go".into(),
            ));
            if wait {
                Plan::Delegate(request)
            } else {
                Plan::Detach { request, receipt: "started".into() }
            }
        };
        let team = self.turn.team();
        match tool {
            Tool::Safe => Plan::Run { repeatable: true },
            Tool::Unsafe => {
                self.unsafe_calls.insert(call);
                Plan::Run { repeatable: false }
            }
            Tool::Refused => refused,
            Tool::Program if self.turn.is_thinking() => Plan::Program,
            Tool::Program => refused,
            Tool::Gated => {
                let approval = Approval {
                    deliver_to: None,
                    action: "pay".into(),
                    input: 1.into(),
                    definition: "d".into(),
                    repeatable: false,
                    by: None,
                };
                let pause = Pause::new(request, Need::Approval(approval), None);
                self.unsafe_calls.insert(call.clone());
                self.gated.insert(call, pause.id.clone());
                Plan::Pause(Arc::new(pause))
            }
            Tool::Question => {
                let question = Question::new("Sure?".into(), Vec::new());
                Plan::Pause(Arc::new(Pause::new(request, Need::Question(question), None)))
            }
            Tool::Agent => Plan::Delegate(Arc::new(request.delegate(
                call,
                AppName::dispatch(),
                ContextId::generate(),
                "go".into(),
            ))),
            Tool::Spawn { wait } => assign(ContextId::spawned(&call), wait),
            Tool::Send { to, wait } => {
                pick(team, to).map_or(refused, |to| assign(to.context, wait))
            }
            Tool::Wait(which) => pick(team, which).map_or(refused, |one| Plan::Await(vec![one.id])),
            Tool::Dismiss(which) => pick(team, which).map_or(refused, |one| Plan::Dismiss(one.id)),
        }
    }
}
