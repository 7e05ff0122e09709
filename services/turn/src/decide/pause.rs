//! Going on after a wait for a person.

use dispatchd_domain::{
    CallResult, Code, Entry, Need, PauseId, Resolution, SignInNeed, Verdict, text_of,
};

use super::Step;
use crate::state::{Call, Phase};

impl Step<'_> {
    pub(super) fn resumed(&mut self, id: &PauseId, resolution: Resolution) {
        if self.turn.phase == Phase::Paused(id.clone()) {
            return self.record(Entry::Resumed { index: None, resolution });
        }
        let waiting = self.turn.calls().into_iter().find_map(|(call, state)| match state {
            Call::Paused(pause) if pause.id == *id => Some((call, pause)),
            _ => None,
        });
        let Some((call, pause)) = waiting else { return };
        self.record(Entry::Resumed { index: Some(call.index), resolution: resolution.clone() });
        match (&pause.need, &resolution, &pause.rerun) {
            (Need::Approval(approval), Resolution::Approved(_), _) => {
                self.run(call, approval.repeatable)
            }
            (Need::SignIn(_), Resolution::SignedIn, Some(rerun))
            | (Need::Question(_), Resolution::Answered(_), Some(rerun)) => {
                self.run(call, rerun.repeatable)
            }
            (Need::Question(_), Resolution::Answered(parts), None) => {
                self.give(call.index, Ok(text_of(parts)))
            }
            (Need::Question(_), Resolution::Expired, None) => {
                let cause = "The page has not answered, and may have been closed. It is not known whether the command ran.";
                self.give(call.index, Err(Code::OutcomeUnknown.because(cause)));
            }
            (Need::SignIn(SignInNeed { connection, .. }), ..) => {
                let cause = format!(
                    "The person has not signed in to {connection}, so the call was not made."
                );
                self.give(call.index, Err(Code::SignInRequired.because(cause)));
            }
            _ => self.give(call.index, refusal(&resolution)),
        }
    }
}

fn refusal(resolution: &Resolution) -> CallResult {
    Err(Code::NotApproved.because(match resolution {
        Resolution::Denied(Verdict { by, note }) if note.is_empty() => {
            format!("The call was denied by {by}, and did not run.")
        }
        Resolution::Denied(Verdict { by, note }) => {
            format!("The call was denied by {by}, and did not run. Their note: {note}")
        }
        Resolution::Expired => {
            "The request for approval expired with no decision, so the call did not run.".to_owned()
        }
        Resolution::Approved(_)
        | Resolution::Answered(_)
        | Resolution::Extended
        | Resolution::SignedIn
        | Resolution::Voided => "The call was not approved, and did not run.".to_owned(),
    }))
}
