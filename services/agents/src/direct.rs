//! Calling an action with no model involved.

use std::sync::Arc;

use dispatchd_actions::{Admitted, Call};
use dispatchd_domain::{
    Approval, Audit, Code, ContextId, Error, MAX_NESTING, MessageId, Outcome, Part, Performer,
    Proof, Request, Result, Trail, nests_too_deep,
};
use dispatchd_identity::Member;
use dispatchd_telemetry::{genai, spans};
use dispatchd_workspace::{Action, App};
use serde_json::Value;
use tracing::Instrument;

use crate::{Agents, ApprovalView, Interest, scene::Scene, workbench::Desk};

pub enum Called {
    Done(Value),
    /// It has become a task, which runs it once a person has approved.
    Pending(Box<ApprovalView>),
}

impl Agents {
    /// The call goes on if the caller hangs up.
    pub async fn call(
        self: &Arc<Self>,
        member: &Member,
        app: &Arc<App>,
        action: &Arc<Action>,
        input: Value,
    ) -> Result<Called> {
        let (agents, revision, id) = (self.clone(), self.revision(), MessageId::generate());
        let span = genai::execute_tool(&action.name, &id, &input);
        let (traced, given) = (span.clone(), input.clone());
        let call = match Call::admit(&revision.workspace, app, action, member, input) {
            _ if member.principal.proof == Proof::Extension && !action.tool_callable => {
                Err(Code::Forbidden.because(format!(
                    "An extension may not call {} (toolCallable: false).",
                    action.name
                )))
            }
            Ok(Admitted::Locked(locked)) => {
                return self.await_approval(member, app, locked.approval).await;
            }
            admitted => admitted.and_then(|admitted| admitted.unlock(None)),
        };
        let (member, app, action) = (member.clone(), app.clone(), action.clone());
        let run = async move {
            let scene = Scene {
                agents: &agents,
                revision: &revision,
                member: &member,
                app: &app,
                trail: &Trail::direct(&member.principal),
                causes: &[],
                desk: &Desk::default(),
                depth: 0,
            };
            let outcome = scene.run_unjournaled(&action.name, call, id.as_str(), &given).await;
            let outcome = outcome.map_err(|halt| agents.give_up(&member.principal, halt));
            if let Err(error) = &outcome {
                spans::fail(&span, error.code);
            }
            outcome.map(Called::Done)
        };
        self.calls
            .spawn_on(run.instrument(traced), &self.runtime)
            .await
            .map_err(|error| Code::Internal.because(format!("The action crashed: {error}")))?
    }

    async fn await_approval(
        self: &Arc<Self>,
        member: &Member,
        app: &App,
        call: Approval,
    ) -> Result<Called> {
        if nests_too_deep(&call.input) {
            return Err(Code::InvalidInput
                .because(format!("The input is nested more than {MAX_NESTING} levels deep.")));
        }
        let (principal, parts) = (member.principal.clone(), vec![Part::Data(call.input)]);
        let request = Request::new(
            app.name.clone(),
            principal,
            MessageId::generate(),
            ContextId::generate(),
            parts,
        );
        let request = Request { performer: Performer::Action(call.action), ..request };
        let mut watch = self.accept(member, request, Interest::Outcome).await?;
        watch.finish().await?;
        // It can have ended too, if its action was changed or its approver was very quick.
        match (watch.task().pauses.first(), watch.task().outcome.clone()) {
            (Some(pause), _) => self
                .stored_approval(&member.principal.org, &pause.id)
                .await
                .map(Box::new)
                .map(Called::Pending),
            (None, outcome) => result_of(outcome.unwrap_or(Outcome::Canceled)).map(Called::Done),
        }
    }

    /// Puts a refusal in the audit log, and gives it back.
    pub async fn refuse(&self, attempt: Audit, refusal: Error) -> Error {
        self.record(attempt.failed(refusal.code)).await;
        refusal
    }

    /// For what has happened already. The caller must learn its outcome even if the log cannot.
    pub(crate) async fn record(&self, audit: Audit) {
        if let Err(error) = self.store.audit_append(vec![audit.clone()]).await {
            tracing::error!(%error, ?audit, "a record is missing from the audit log");
        }
    }
}

/// What a direct call's task has come to.
pub(crate) fn result_of(outcome: Outcome) -> Result<Value> {
    match outcome {
        Outcome::Completed(json) => serde_json::from_str(&json).map_err(|error| {
            Code::Internal
                .because(format!("The action ran, but its result cannot be read: {error}"))
        }),
        Outcome::Failed(error) => Err(error),
        Outcome::Canceled => Err(Code::Canceled.because("The call was canceled.")),
    }
}
