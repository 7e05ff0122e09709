//! Drives the state machine with random orders of messages, results, cancels and crashes.

#![cfg(test)]

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use dispatchd_domain::{
    AppName, CallId, Code, ContextId, ConversationId, Entry, Exchange, MessageId, Notice, Outcome,
    Part, Principal, Proof, Reply, Request, TaskId, Timestamp, ToolCall, Usage,
};
use dispatchd_turn::{Decision, Effect, Input, Plan, Turn, timelines};
use proptest::{prelude::*, test_runner::RngSeed};

#[derive(Clone, Copy, Debug)]
enum Tool {
    Safe,
    Unsafe,
    Agent,
    Refused,
}

#[derive(Clone, Debug)]
enum Move {
    Ask,
    Cancel(usize),
    /// Ends one running effect. A model call gives these tool calls, or fails on `None`.
    Finish(usize, Option<Vec<Tool>>),
    ChildEnds(usize),
    Crash,
}

/// What the actor and the store do, with no I/O.
struct World {
    conversation: ConversationId,
    turn: Turn,
    journal: Vec<Entry>,
    uncommitted: Vec<Entry>,
    inbox: Vec<Notice>,
    /// Effects that are no longer awaited stay here, so that late results are tried too.
    running: Vec<Effect>,
    children: Vec<CallId>,
    tasks: Vec<TaskId>,
    unsafe_calls: HashSet<CallId>,
    runs: HashMap<CallId, usize>,
}

fn request() -> Request {
    let parts = vec![Part::Text("hi".into())];
    Request::new(
        AppName::dispatch(),
        Principal::owner(Proof::Local),
        MessageId::generate(),
        ContextId::generate(),
        parts,
    )
}

impl World {
    fn new() -> Self {
        let conversation = ConversationId::generate();
        Self {
            turn: Turn::replay(conversation.clone(), &[]),
            conversation,
            journal: Vec::new(),
            uncommitted: Vec::new(),
            inbox: Vec::new(),
            running: Vec::new(),
            children: Vec::new(),
            tasks: Vec::new(),
            unsafe_calls: HashSet::new(),
            runs: HashMap::new(),
        }
    }

    fn perform(&mut self, decision: Decision) {
        let commit = decision.needs_commit();
        let ends_a_call =
            |entry: &&Entry| matches!(entry, Entry::CallEnded { .. } | Entry::CallAnswered { .. });
        assert_eq!(decision.audits.len(), decision.entries.iter().filter(ends_a_call).count());
        self.uncommitted.extend(decision.entries);
        if commit {
            for entry in self.uncommitted.drain(..) {
                if let Entry::CallDelegated { request, .. } = &entry {
                    self.children.extend(request.reply_to().cloned());
                }
                self.journal.push(entry);
            }
            self.inbox.clear();
            assert_eq!(Turn::replay(self.conversation.clone(), &self.journal), self.turn);
        }
        for effect in decision.effects.into_iter().filter(|effect| self.turn.awaits(effect)) {
            if let Effect::RunCall { call, marked } = &effect {
                assert_eq!(*marked, self.unsafe_calls.contains(call));
                *self.runs.entry(call.clone()).or_default() += 1;
            }
            self.running.push(effect);
        }
    }

    fn feed(&mut self, input: Input) {
        let decision = self.turn.next(input);
        self.perform(decision);
    }

    fn notify(&mut self, notice: Notice) {
        self.inbox.push(notice.clone());
        self.feed(Input::Notice(notice));
    }

    fn reply(&mut self, since: u64, tools: &[Tool]) {
        let awaited = self.turn.awaits(&Effect::CallModel { since });
        let mut plan = |(index, tool): (usize, &Tool)| {
            let call = self.turn.next_call_id(index);
            match tool {
                Tool::Safe => Plan::Run { repeatable: true },
                Tool::Unsafe => {
                    self.unsafe_calls.extend(awaited.then_some(call));
                    Plan::Run { repeatable: false }
                }
                Tool::Agent => Plan::Delegate(Arc::new(request().delegate(
                    call,
                    AppName::dispatch(),
                    ContextId::generate(),
                    "go".into(),
                ))),
                Tool::Refused => Plan::Refuse(Code::NotFound.because("no such tool")),
            }
        };
        let plans = tools.iter().enumerate().map(&mut plan).collect();
        let calls =
            vec![
                ToolCall { id: "c".into(), name: "tool".into(), input: serde_json::json!({}) };
                tools.len()
            ];
        self.feed(Input::Replied {
            since,
            reply: Reply { text: "text".into(), calls, ..Reply::default() },
            plans,
        });
    }

    fn play(&mut self, next: Move) {
        match next {
            Move::Ask => {
                let request = request();
                self.tasks.push(request.task.clone());
                self.notify(Notice::Asked(Arc::new(request)));
            }
            Move::Cancel(n) if !self.tasks.is_empty() => {
                self.notify(Notice::Canceled(self.tasks[n % self.tasks.len()].clone()));
            }
            Move::Finish(n, tools) if !self.running.is_empty() => {
                match (self.running.remove(n % self.running.len()), tools) {
                    (Effect::CallModel { since }, Some(tools)) => self.reply(since, &tools),
                    (Effect::CallModel { since }, None) => {
                        self.feed(Input::ModelFailed {
                            since,
                            error: Code::ModelRejected.because("no"),
                        });
                    }
                    (Effect::RunCall { call, .. }, _) => {
                        self.feed(Input::CallEnded { call, result: Ok("done".into()) })
                    }
                }
            }
            Move::ChildEnds(n) if !self.children.is_empty() => {
                let call = self.children.remove(n % self.children.len());
                self.notify(Notice::Answered {
                    call,
                    outcome: Outcome::Completed("done".into()),
                    usage: Usage::default(),
                });
            }
            Move::Crash => {
                self.running.clear();
                self.uncommitted.clear();
                self.turn = Turn::replay(self.conversation.clone(), &self.journal);
                let mut decision = self.turn.resume();
                for notice in self.inbox.clone() {
                    decision.append(self.turn.next(Input::Notice(notice)));
                }
                self.perform(decision);
            }
            Move::Cancel(_) | Move::Finish(..) | Move::ChildEnds(_) => {}
        }
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    let tool =
        prop_oneof![Just(Tool::Safe), Just(Tool::Unsafe), Just(Tool::Agent), Just(Tool::Refused)];
    let reply = prop::option::weighted(0.9, prop::collection::vec(tool, 0..4));
    let one = prop_oneof![
        2 => Just(Move::Ask),
        1 => any::<usize>().prop_map(Move::Cancel),
        8 => (any::<usize>(), reply).prop_map(|(n, tools)| Move::Finish(n, tools)),
        2 => any::<usize>().prop_map(Move::ChildEnds),
        2 => Just(Move::Crash),
    ];
    prop::collection::vec(one, 0..80)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_events_keeps_the_invariants(moves in moves()) {
        let mut world = World::new();
        for next in moves {
            world.play(next);
        }
        while !(world.running.is_empty() && world.children.is_empty()) {
            world.play(Move::Finish(0, Some(Vec::new())));
            world.play(Move::ChildEnds(0));
        }

        prop_assert!(world.turn.request().is_none(), "a turn waits for nothing");
        for task in &world.tasks {
            let endings = world.journal.iter().filter(|entry| matches!(entry, Entry::Ended { task: ended, .. } if ended == task));
            prop_assert_eq!(endings.count(), 1);
        }
        for call in &world.unsafe_calls {
            prop_assert_eq!(world.runs.get(call), Some(&1));
        }
        let count = |count: fn(&Entry) -> usize| world.journal.iter().map(count).sum::<usize>();
        prop_assert_eq!(
            count(|entry| if let Entry::Replied(reply) = entry { reply.calls.len() } else { 0 }),
            count(|entry| matches!(entry, Entry::CallEnded { .. } | Entry::CallAnswered { .. }).into())
        );
        let dated = Vec::from_iter((0..).map(Timestamp).zip(world.journal.iter().cloned()));
        let moments = Vec::from_iter(timelines(world.conversation.clone(), &dated).into_values().flatten());
        prop_assert_eq!(moments.len(), count(|entry| if let Entry::Replied(reply) = entry { 1 + reply.calls.len() } else { 0 }));
        prop_assert!(moments.iter().all(|moment| moment.start < moment.end), "{moments:?}");
        for exchange in world.turn.history() {
            if let Exchange::Round { reply, results } = exchange {
                prop_assert_eq!(reply.calls.len(), results.len());
            }
        }
    }
}
