//! Stopping an agent that is getting nowhere.

use dispatchd_domain::{Code, Error, Exchange, Job, Result, ToolCall, abridge};

use crate::tools::Errand;

const MAX_SAME_FAILURES: usize = 3;

pub(super) fn check(
    Errand { workspace, request, .. }: Errand<'_>,
    job: &Job,
    history: &[Exchange],
) -> Result<()> {
    let (agent, limit) = (request.agent(), workspace.limits.model_calls_per_turn);
    if job.model_calls >= limit {
        return Err(Code::LimitReached.because(format!(
            "The agent {agent} made {limit} model calls without finishing (limits.modelCallsPerTurn)."
        )));
    }
    match repeated_failure(history) {
        None => Ok(()),
        Some((call, error)) => Err(Code::LimitReached.because(format!(
            "The agent {agent} was stopped, since the same call of {} failed {MAX_SAME_FAILURES} times. {error}",
            abridge(call.target().0, 80)
        ))),
    }
}

/// A call of the last round that has failed in the same way in enough rounds, with no word from
/// anyone and no success of its own in between.
fn repeated_failure(history: &[Exchange]) -> Option<(&ToolCall, &Error)> {
    let rounds = history.iter().rev().map_while(|exchange| match exchange {
        Exchange::Round { reply, results } => Some(reply.calls.iter().zip(results.iter())),
        Exchange::Summary { .. } | Exchange::Asked(_) | Exchange::Noted(_) => None,
    });
    let mut failures =
        rounds.clone().next()?.filter_map(|(call, result)| Some((call, result.as_ref().err()?)));
    failures.find(|(call, error)| {
        let tries = rounds
            .clone()
            .filter_map(|mut round| round.find(|(other, _)| other.target() == call.target()));
        tries.take_while(|(_, result)| result.as_ref().err() == Some(error)).count()
            >= MAX_SAME_FAILURES
    })
}
