//! Calling an action with no model involved.

use std::sync::Arc;

use dispatchd_actions::Call;
use dispatchd_domain::{Audit, Code, Error, MessageId, Result, Trail};
use dispatchd_identity::Member;
use dispatchd_workspace::{Action, App};
use serde_json::Value;

use crate::Agents;

impl Agents {
    /// The call goes on if the caller hangs up.
    pub async fn call(
        self: &Arc<Self>,
        member: &Member,
        app: &Arc<App>,
        action: &Arc<Action>,
        input: Value,
    ) -> Result<Value> {
        let (agents, revision, id) = (self.clone(), self.revision(), MessageId::generate());
        let (trail, target) =
            (Trail::direct(&member.principal), format!("{}/{}", app.name, action.name));
        let call = Call::admit(&revision.workspace, app, action, member, input);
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
                call.run(id.as_str(), secrets, &agents.http, &revision.databases).await
            };
            let outcome = outcome.await;
            agents.record(record("action.call").ended(&outcome)).await;
            outcome
        };
        self.runtime
            .spawn(run)
            .await
            .map_err(|error| Code::Internal.because(format!("The action crashed: {error}")))?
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
