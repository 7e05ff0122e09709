//! Turning a call that has stopped for a person into a pause, after which it is run again.

use std::{sync::Arc, time::Duration};

use dispatchd_actions::Halt;
use dispatchd_domain::{Code, Need, Pause, Rerun, Result, Timestamp};
use serde_json::json;

use super::{Due, Errand, Ran};
use crate::Agents;

const SIGN_IN_LIFE: Duration = Duration::from_hours(24);
/// One, and one more for further scopes. A service that refuses even then will not be content.
const MOST_SIGN_INS: u64 = 2;

pub(super) fn pause_for(
    agents: &Agents,
    errand: Errand<'_>,
    due: &Due,
    halt: Halt,
    repeatable: bool,
) -> Result<Ran> {
    let request = errand.request;
    let mut memo = json!({ "signIns": due.resumed.memo["signIns"] });
    let (need, end) = match halt {
        Halt::SignIn { connection, challenge } => {
            let sign_ins = memo["signIns"][&connection].as_u64().unwrap_or_default();
            if sign_ins == MOST_SIGN_INS {
                return Err(Code::Forbidden.because(format!(
                    "{connection} still refuses the call after {MOST_SIGN_INS} sign-ins."
                )));
            }
            memo["signIns"][&connection] = (sign_ins + 1).into();
            (
                Need::SignIn(agents.sign_in_need(&request.principal, connection, challenge)?),
                Some(Timestamp::now().plus(SIGN_IN_LIFE)),
            )
        }
        Halt::Asks { is_private: true, .. } if request.is_public() => {
            return Err(Code::Forbidden.because("The server has a link for the person, which others here must not see. They can ask again in a direct chat."));
        }
        Halt::Asks { question, interview, .. } if !request.is_unattended() => {
            memo["interview"] = *interview;
            (Need::Question(question), None)
        }
        Halt::Asks { .. } | Halt::Failed(_) => return Err(agents.give_up(&request.principal, halt)),
    };
    let rerun = Some(Box::new(Rerun { approved: due.approved.clone(), repeatable, memo }));
    Ok(Ran::Paused(Arc::new(Pause { rerun, ..Pause::new(request, need, end) })))
}
