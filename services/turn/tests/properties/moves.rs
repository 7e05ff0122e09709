//! What can happen to a conversation. A number picks one of whatever there is at the time.

use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Tool {
    Safe,
    Unsafe,
    Refused,
    Program,
    Gated,
    Question,
    Agent,
    Spawn { wait: bool },
    Send { to: usize, wait: bool },
    Wait(usize),
    Dismiss(usize),
}

#[derive(Clone, Debug)]
pub(crate) enum Model {
    Calls(Vec<Tool>),
    Summarizes(usize),
    Overflows,
    IsOverBudget,
    Fails,
}

#[derive(Clone, Debug)]
pub(crate) enum Move {
    Ask {
        naming: Option<usize>,
    },
    Cancel(usize),
    /// Ends one running effect. If that is a model call or a program, this is how.
    Finish(usize, Model),
    ChildEnds {
        which: usize,
        fails: bool,
    },
    /// Also of a pause that is closed, which the store would not let through.
    Resolve {
        which: usize,
        favourably: bool,
    },
    Crash,
}

pub(crate) fn moves() -> impl Strategy<Value = Vec<Move>> {
    let (pick, flag) = (any::<usize>, any::<bool>);
    let tool = prop_oneof![
        prop::sample::select(vec![Tool::Safe, Tool::Unsafe, Tool::Refused, Tool::Program]),
        prop::sample::select(vec![Tool::Gated, Tool::Question, Tool::Agent]),
        prop::bool::weighted(0.3).prop_map(|wait| Tool::Spawn { wait }),
        prop_oneof![
            (pick(), flag()).prop_map(|(to, wait)| Tool::Send { to, wait }),
            pick().prop_map(Tool::Wait),
            pick().prop_map(Tool::Dismiss),
        ],
    ];
    let model = prop_oneof![
        9 => prop::collection::vec(tool, 0..4).prop_map(Model::Calls),
        3 => Just(Model::Calls(Vec::new())),
        1 => pick().prop_map(Model::Summarizes),
        2 => prop::sample::select(vec![Model::Overflows, Model::IsOverBudget, Model::Fails]),
    ];
    let one = prop_oneof![
        3 => prop::option::weighted(0.3, pick()).prop_map(|naming| Move::Ask { naming }),
        1 => pick().prop_map(Move::Cancel),
        10 => (pick(), model).prop_map(|(which, model)| Move::Finish(which, model)),
        3 => (pick(), flag()).prop_map(|(which, fails)| Move::ChildEnds { which, fails }),
        4 => (pick(), prop::bool::weighted(0.7)).prop_map(|(which, favourably)| Move::Resolve { which, favourably }),
        2 => Just(Move::Crash),
    ];
    prop::collection::vec(one, 0..120)
}
