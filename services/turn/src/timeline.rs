//! What was done for each task of a conversation, and when, for people to read.

use std::collections::HashMap;

use dispatchd_domain::{CallResult, ConversationId, Entry, TaskId, Timestamp, ToolCall, Usage};

use crate::Turn;

#[derive(Debug, PartialEq)]
pub struct Moment {
    /// The journal does not say when a model call began. This is when the task could first have
    /// made it, or `None` if that was as soon as the task was accepted.
    pub start: Option<Timestamp>,
    /// `None` for a call that has no result yet.
    pub end: Option<Timestamp>,
    pub deed: Deed,
    /// What a model said along with its calls.
    pub aside: String,
}

#[derive(Debug, PartialEq)]
pub enum Deed {
    Model(Usage),
    Call { call: ToolCall, child: Option<TaskId>, result: Option<CallResult> },
}

/// Each task's moments, from a journal with the time at which each entry was stored. It may begin at a compaction.
pub fn timelines(
    conversation: ConversationId,
    journal: &[(Timestamp, Entry)],
) -> HashMap<TaskId, Vec<Moment>> {
    let mut turn = Turn::replay(conversation, &[]);
    let mut timelines = HashMap::<_, Vec<_>>::new();
    let (mut free_since, mut first_call) = (None, 0);
    for (at, entry) in journal {
        let working = turn.request().map(|request| request.task.clone());
        turn.apply(entry);
        let Some(task) = working else { continue };
        let moments = timelines.entry(task).or_default();
        match entry {
            Entry::Replied(reply) => {
                let deed = Deed::Model(reply.usage);
                let aside = if reply.calls.is_empty() { String::new() } else { reply.text.clone() };
                moments.push(Moment { start: free_since, end: Some(*at), deed, aside });
                first_call = moments.len();
                moments.extend(begun(&reply.calls, *at));
                free_since = Some(*at);
            }
            Entry::ProgramCalled { calls, .. } => moments.extend(begun(calls, *at)),
            Entry::CallDelegated { index, request } => {
                if let Some(Moment { deed: Deed::Call { child, .. }, .. }) =
                    moments.get_mut(first_call + index)
                {
                    *child = Some(request.task.clone());
                }
            }
            Entry::CallEnded { index, result } => {
                end(moments.get_mut(first_call + index), *at, result.clone());
                free_since = Some(*at);
            }
            Entry::CallStopped { index, error } => {
                end(moments.get_mut(first_call + index), *at, Err(error.clone()));
                free_since = Some(*at);
            }
            // An answer is stored with the reply that follows it, so its time says nothing.
            Entry::CallAnswered { index, result, .. } => {
                end(moments.get_mut(first_call + index), *at, result.clone())
            }
            Entry::Unanswered { usage, .. } | Entry::Compacted { usage, .. } => {
                let deed = Deed::Model(*usage);
                moments.push(Moment {
                    start: free_since.replace(*at),
                    end: Some(*at),
                    deed,
                    aside: String::new(),
                });
            }
            Entry::Resumed { index: None, .. } => free_since = Some(*at),
            Entry::Ended { .. } | Entry::SetAside { .. } if turn.request().is_none() => {
                free_since = None
            }
            Entry::Asked(_)
            | Entry::CallStarted { .. }
            | Entry::ProgramStarted { .. }
            | Entry::CallAwaits { .. }
            | Entry::Reported { .. }
            | Entry::Dismissed(_)
            | Entry::SetAside { .. }
            | Entry::Paused { .. }
            | Entry::Resumed { .. }
            | Entry::Ended { .. } => {}
        }
    }
    timelines
}

fn begun(calls: &[ToolCall], at: Timestamp) -> impl Iterator<Item = Moment> {
    calls.iter().map(move |call| Moment {
        start: Some(at),
        end: None,
        deed: Deed::Call { call: call.clone(), child: None, result: None },
        aside: String::new(),
    })
}

fn end(call: Option<&mut Moment>, at: Timestamp, result: CallResult) {
    if let Some(Moment { end, deed: Deed::Call { result: slot, .. }, .. }) = call {
        (*end, *slot) = (Some(at), Some(result));
    }
}
