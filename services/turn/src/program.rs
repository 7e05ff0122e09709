//! Programs: calls that make calls. Theirs join the round, and are like any other but for who gets the result.

use dispatchd_domain::{CallId, CallResult, ToolCall};

use crate::{
    Turn,
    state::{Call, Phase},
};

/// The calls that a program has made together, each with its result.
pub type Wave = Vec<(ToolCall, CallResult)>;

impl Turn {
    /// The id that call `index` will have if a program's calls are the next entry.
    pub fn next_inner_call_id(&self, program: &CallId, index: usize) -> CallId {
        CallId {
            index: self.calls_in_round() + self.inner_calls().len() + index,
            ..program.clone()
        }
    }

    pub fn is_made_by_program(&self, call: &CallId) -> bool {
        self.call(call).is_some() && call.index >= self.calls_in_round()
    }

    /// What a program has been given, after the first `skipped` waves. `None` while it waits, or if the call is no program.
    pub fn waves(&self, program: &CallId, skipped: usize) -> Option<Vec<Wave>> {
        let Call::Program { waves } = self.call(program)? else { return None };
        let ended = |index| match self.call(&CallId { index, ..program.clone() })? {
            Call::Ended(result) => Some((self.open_call(index)?.1.clone(), result.clone())),
            _ => None,
        };
        waves.iter().skip(skipped).map(|wave| wave.clone().map(ended).collect()).collect()
    }

    /// Each program that can go on, with how many waves it has had.
    pub(crate) fn ready_programs(&self) -> Vec<(CallId, usize)> {
        let Phase::Calling { at, calls, .. } = &self.phase else { return Vec::new() };
        let has_ended = |index| matches!(calls.get(index), Some(Call::Ended(_)));
        let ready = |(index, call): (usize, &Call)| match call {
            Call::Program { waves }
                if waves.last().is_none_or(|last| last.clone().all(has_ended)) =>
            {
                Some((self.call_id(*at, index), waves.len()))
            }
            _ => None,
        };
        calls.iter().enumerate().filter_map(ready).collect()
    }

    pub(crate) fn add_wave(&mut self, program: usize, made: &[ToolCall]) {
        let Phase::Calling { inner, calls, .. } = &mut self.phase else { return };
        let wave = calls.len()..calls.len() + made.len();
        if let Some(Call::Program { waves }) = calls.get_mut(program) {
            waves.push(wave.clone());
            inner.extend_from_slice(made);
            calls.resize(wave.end, Call::Running { marked: false, approved: None, resumed: None });
        }
    }

    fn inner_calls(&self) -> &[ToolCall] {
        if let Phase::Calling { inner, .. } = &self.phase { inner } else { &[] }
    }
}
