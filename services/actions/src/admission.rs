//! What is settled before a call runs: who may make it, with what input, and on whose approval.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{Approval, Code, Result};
use dispatchd_identity::Member;
use dispatchd_workspace::{Action, App, Gate, Mocks, Workspace};
use serde_json::{Value, json};

use crate::{Call, wallet::Wallet};

pub enum Admitted {
    Ready(Call),
    Locked(Locked),
}

/// A call that cannot run until a person has approved it.
pub struct Locked {
    call: Call,
    pub approval: Approval,
    pub expires: Duration,
}

impl Call {
    pub fn admit(
        workspace: &Workspace,
        app: &Arc<App>,
        action: &Arc<Action>,
        member: &Member,
        mut input: Value,
    ) -> Result<Admitted> {
        member.authorize_action(app, action)?;
        let invalid = |cause: &str| {
            Code::InvalidInput
                .because(format!("The input of {} is not valid: {cause}.", action.name))
        };
        action
            .input
            .complete(input.as_object_mut().ok_or_else(|| invalid("it must be a JSON object"))?);
        if let Some(violations) = action.input.violations(&input) {
            return Err(invalid(&violations));
        }
        let max_reply_bytes = workspace.limits.request_bytes;
        let call = Self {
            app: app.clone(),
            action: action.clone(),
            principal: member.principal.clone(),
            input,
            max_reply_bytes,
            wallet: Wallet::new(action.redactor.clone()),
            interview: Default::default(),
            mock: workspace.mocks.as_ref().and_then(|mocks| mock(mocks, app, action)),
        };
        let tool = || json!({ "name": action.own_name(), "readOnly": action.read_only });
        Ok(
            match action.gate.as_ref().filter(|gate| gate.stops(&tool(), &call.input, &call.user()))
            {
                None => Admitted::Ready(call),
                Some(gate) => {
                    let approval = Approval {
                        action: action.name.clone(),
                        input: call.input.clone(),
                        definition: gate.definition.clone(),
                        repeatable: action.is_repeatable(),
                        by: gate.by.clone(),
                        deliver_to: gate.deliver_to.clone(),
                    };
                    Admitted::Locked(Locked { call, approval, expires: gate.expires })
                }
            },
        )
    }
}

impl Admitted {
    /// The call, if what a person has approved, if anything, is the action as it now stands.
    pub fn unlock(self, approved: Option<&str>) -> Result<Call> {
        let (call, needed) = match self {
            Self::Ready(call) => (call, None),
            Self::Locked(Locked { call, approval, .. }) => (call, Some(approval.definition)),
        };
        let is_intact =
            || approved.and(call.action.gate.as_ref()).is_none_or(Gate::has_its_programs);
        if needed.as_deref() == approved && is_intact() {
            return Ok(call);
        }
        let name = &call.action.name;
        Err(Code::NotApproved.because(match approved {
            Some(_) => format!("The action {name} was changed while its approval waited, so it did not run. Call it again for a new approval."),
            None => format!("The action {name} needs approval now, so it was not run. Call it again."),
        }))
    }
}

/// An eval has databases of its own, so SQL may run, but not on one that the app names.
fn mock(mocks: &Mocks, app: &App, action: &Action) -> Option<Result<Value>> {
    let name = format!("{}/{}", app.name, action.name);
    (mocks.has(&name) || !action.runner.is_sql() || app.own_postgres.is_some())
        .then(|| mocks.give(&name))
}
