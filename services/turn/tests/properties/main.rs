//! Drives the state machine with random orders of messages, results, decisions, cancels and crashes.

#![cfg(test)]

mod moves;
mod world;

use std::collections::HashMap;

use dispatchd_domain::{Entry, Exchange, Resolution, Timestamp};
use dispatchd_turn::timelines;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{moves::moves, world::World};

fn count(world: &World, weigh: impl Fn(&Entry) -> usize) -> usize {
    world.journal.iter().map(weigh).sum()
}

/// A committed step never runs again, and a call that needs approval runs only with it.
fn no_unsafe_call_runs_twice(world: &World) {
    for (call, runs) in &world.runs {
        assert!(!world.unsafe_calls.contains(call) || *runs == 1, "{call} ran {runs} times");
    }
    for (call, pause) in &world.gated {
        let is_approved = matches!(world.resolutions.get(pause), Some(Resolution::Approved(_)));
        assert!(is_approved || !world.runs.contains_key(call), "{call} ran with no approval");
    }
}

fn every_call_has_one_result(world: &World) {
    let (mut open, mut made) = (Vec::new(), 0);
    for entry in &world.journal {
        match entry {
            Entry::CallEnded { index, .. }
            | Entry::CallAnswered { index, .. }
            | Entry::CallStopped { index, .. } => {
                open.remove(open.iter().position(|other| other == index).expect("a second result"));
            }
            Entry::Replied(reply) => {
                made = reply.calls.len();
                assert_eq!(std::mem::replace(&mut open, (0..made).collect()), [0; 0])
            }
            Entry::ProgramCalled { index, calls } => {
                assert!(open.contains(index), "a program has called after its end");
                open.extend(made..made + calls.len());
                made += calls.len();
            }
            Entry::Compacted { .. } | Entry::SetAside { .. } => assert_eq!(open, [0; 0]),
            _ => {}
        }
    }
    assert_eq!(open, [0; 0]);
    for exchange in world.turn.history() {
        if let Exchange::Round { reply, results } = exchange {
            assert_eq!(reply.calls.len(), results.len());
        }
    }
}

fn every_task_ends_once(world: &World) {
    let mut endings = HashMap::<_, usize>::new();
    for entry in &world.journal {
        if let Entry::Ended { task, .. } = entry {
            *endings.entry(task).or_default() += 1;
        }
    }
    assert_eq!(endings, world.tasks.iter().map(|task| (task, 1)).collect());
    assert!(world.turn.request().is_none(), "a turn waits for nothing");
    assert!(world.turn.team().iter().all(|sub_agent| !sub_agent.is_working()));
}

fn the_timeline_is_whole(world: &World) {
    let dated = Vec::from_iter((0..).map(Timestamp).zip(world.journal.iter().cloned()));
    let moments =
        Vec::from_iter(timelines(world.conversation.clone(), &dated).into_values().flatten());
    let expected = count(world, |entry| match entry {
        Entry::Replied(reply) => 1 + reply.calls.len(),
        Entry::ProgramCalled { calls, .. } => calls.len(),
        Entry::Unanswered { .. } | Entry::Compacted { .. } => 1,
        _ => 0,
    });
    assert_eq!(moments.len(), expected);
    assert!(moments.iter().all(|moment| moment.start < moment.end), "{moments:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_order_of_events_keeps_the_invariants(moves in moves()) {
        let mut world = World::new();
        for next in moves {
            world.play(next);
        }
        world.wind_down();

        no_unsafe_call_runs_twice(&world);
        every_call_has_one_result(&world);
        every_task_ends_once(&world);
        the_timeline_is_whole(&world);
    }
}
