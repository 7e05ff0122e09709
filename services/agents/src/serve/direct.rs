//! A2A's ways to call one action with no model.

use std::sync::Arc;

use dispatchd_a2a::{Invocation, Operation, Submission, invoked};
use dispatchd_actions::Call;
use dispatchd_domain::{Audit, Code, Part, Result, Trail, abridge};
use dispatchd_identity::{Member, no_credential};
use dispatchd_workspace::{Action, App, Template};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::Served;
use crate::{Agents, Called};

impl Agents {
    /// A stranger has no name to keep a task under, so the answer is a bare message.
    pub(super) async fn serve_stranger(
        self: &Arc<Self>,
        app: &Arc<App>,
        operation: Operation,
    ) -> Result<Served> {
        let public = |name: &str| {
            offered(app, name)
                .ok()
                .filter(|action| action.public.is_some())
                .ok_or_else(no_credential)
        };
        let answer = async |submission: &Submission| {
            let (name, input) = call_in(submission).ok_or_else(no_credential)?;
            let result = self.call_publicly(app, public(name)?, input.clone()).await?;
            Result::<_>::Ok(json!({ "message": invoked(result) }))
        };
        Ok(match operation {
            Operation::Send { submission, .. } => answer(&submission).await?.into(),
            Operation::Stream { submission, .. } => {
                Served::Stream(stream::iter([Ok(answer(&submission).await?)]).boxed())
            }
            Operation::Invoke(Invocation { name, input }) => {
                let action = read_only(public(&name)?)?;
                native_result(&name, self.call_publicly(app, action, input).await)?.into()
            }
            _ => return Err(no_credential()),
        })
    }

    /// A call that could never run is refused as a bad request, and leaves no task.
    pub(super) async fn check_direct(
        &self,
        member: &Member,
        app: &Arc<App>,
        submission: &Submission,
    ) -> Result<()> {
        let Some((name, input)) = call_in(submission) else { return Ok(()) };
        let admit = || {
            member.authorize_app(app)?;
            Call::admit(&self.revision().workspace, app, offered(app, name)?, member, input.clone())
                .map(drop)
        };
        let Err(refusal) = admit() else { return Ok(()) };
        let target = format!("{}/{}", app.name, abridge(name, 80));
        Err(self
            .refuse(Audit::new(Trail::direct(&member.principal), "action.call", &target), refusal)
            .await)
    }

    pub(super) async fn invoke(
        self: &Arc<Self>,
        member: &Member,
        app: &Arc<App>,
        Invocation { name, input }: Invocation,
    ) -> Result<Value> {
        member.authorize_app(app)?;
        let called = self.call(member, app, read_only(offered(app, &name)?)?, input).await;
        let result = called.and_then(|called| match called {
            Called::Done(result) => Ok(result),
            Called::Pending(approval) => {
                Err(Code::NotApproved.because(approval.record.pause.line()))
            }
        });
        native_result(&name, result)
    }
}

fn call_in(submission: &Submission) -> Option<(&str, &Value)> {
    let [Part::Data(input)] = &submission.parts[..] else { return None };
    Some((submission.action.as_deref()?, input))
}

fn offered<'a>(app: &'a App, name: &str) -> Result<&'a Arc<Action>> {
    app.actions.get(name).filter(|action| action.agent_tool).ok_or_else(|| {
        Code::InvalidInput.because(format!(
            "The card of {} has no action named {:?}.",
            app.name,
            abridge(name, 80)
        ))
    })
}

/// agent-native's client repeats `actions/invoke` when it gets no answer.
fn read_only(action: &Arc<Action>) -> Result<&Arc<Action>> {
    Some(action).filter(|action| action.read_only).ok_or_else(|| {
        Code::Unsupported.because(format!(
            "actions/invoke calls only readOnly actions. Call {} with the data part `invokeAction`.",
            action.name
        ))
    })
}

/// An action that ran and failed is a result there. A refusal is an error.
fn native_result(action: &str, result: Result<Value>) -> Result<Value> {
    let (status, output) = match result {
        Ok(result) => ("completed", Template::text_of(&result).into_owned()),
        Err(error)
            if matches!(
                error.code,
                Code::ActionFailed | Code::ActionTimedOut | Code::NotApproved
            ) =>
        {
            ("failed", error.message)
        }
        Err(refusal) => return Err(refusal),
    };
    Ok(json!({ "action": action, "status": status, "output": output }))
}
