//! Calling an action with no model involved.

use std::sync::Arc;

use dispatchd_actions::{Admitted, Call};
use dispatchd_domain::{
    Approval, Audit, Code, ContextId, Error, MAX_NESTING, MessageId, Outcome, Part, Performer,
    Request, Result, Trail, nests_too_deep,
};
use dispatchd_identity::Member;
use dispatchd_telemetry::{genai, spans};
use dispatchd_workspace::{Action, App};
use serde_json::Value;
use tracing::Instrument;

use crate::{Agents, ApprovalView, Interest, jobs::Completion};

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
        let (trail, target) =
            (Trail::direct(&member.principal), format!("{}/{}", app.name, action.name));
        let span = genai::execute_tool(&action.name, &id, &input);
        let (traced, app_name, action_name, given) =
            (span.clone(), app.name.clone(), action.name.clone(), input.clone());
        let call = match Call::admit(&revision.workspace, app, action, member, input) {
            Ok(Admitted::Locked(locked)) => {
                return self.await_approval(member, app, locked.approval).await;
            }
            admitted => admitted.and_then(|admitted| admitted.unlock(None)),
        };
        let run = async move {
            let record =
                |operation| Audit::new(trail.clone(), operation, &target).with("call", &id);
            let outcome = async {
                let call = call?;
                let secrets = call.release(&agents.vault, &revision.workspace, &trail).await?;
                // No journal shows this call, so a crash in it would otherwise leave no trace.
                if !call.action().read_only {
                    agents.store.audit_append(vec![record("action.start")]).await?;
                }
                let result =
                    call.run(id.as_str(), secrets, &agents.http, &revision.databases).await?;
                let (id, principal) = (id.as_str(), &trail.principal);
                agents
                    .action_ran(Completion {
                        id,
                        principal,
                        app: &app_name,
                        action: &action_name,
                        input: &given,
                        result: &result,
                        causes: &[],
                    })
                    .await;
                Ok::<_, Error>(result)
            };
            let outcome = outcome.await;
            if let Err(error) = &outcome {
                spans::fail(&span, error.code);
            }
            agents.record(record("action.call").ended(&outcome)).await;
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
    async fn record(&self, audit: Audit) {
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
