//! Where an action runs: for whom, in which app and with which sandbox.

use std::{future::poll_fn, pin::pin, sync::Arc};

use async_trait::async_trait;
use dispatchd_actions::{Admitted, Call, Halt, Host, Means, SandboxOrder};
use dispatchd_domain::{Audit, Code, Error, Result, SecretValue, Trail};
use dispatchd_identity::{Member, token_hash};
use dispatchd_vault::{Released, SignInStep};
use dispatchd_workspace::App;
use serde_json::{Value, json};

use crate::{Agents, Revision, feed::with_news, jobs::Completion, workbench::Desk};

/// How many scripts may call each other in a row.
const MAX_DEPTH: usize = 8;
/// Ample for one call of an action, in a build without optimization too.
const STACK_OF_A_CALL: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub(crate) agents: &'a Agents,
    pub(crate) revision: &'a Revision,
    pub(crate) member: &'a Member,
    pub(crate) app: &'a Arc<App>,
    pub(crate) trail: &'a Trail,
    /// See [`dispatchd_domain::Request::jobs`].
    pub(crate) causes: &'a [String],
    pub(crate) desk: &'a Desk,
    /// How many scripts lie above.
    pub(crate) depth: usize,
}

impl<'a> Scene<'a> {
    pub(crate) fn means(self) -> Means<'a> {
        let (Agents { http, vault, lines, .. }, Revision { workspace, databases, .. }) =
            (self.agents, self.revision);
        Means { http, vault, workspace, databases, lines, trail: self.trail }
    }

    /// Runs the call, and fires the jobs that wait for it.
    pub(crate) async fn run(
        self,
        call: Call,
        id: &str,
        secrets: Released,
        input: &Value,
    ) -> Result<Value, Halt> {
        let action = call.action().name.clone();
        let result = call.run(id, secrets, self.means(), &self).await?;
        let (principal, app) = (&self.trail.principal, &self.app.name);
        self.agents
            .action_ran(Completion {
                id,
                principal,
                app,
                action: &action,
                input,
                result: &result,
                causes: self.causes,
            })
            .await;
        Ok(result)
    }

    /// For a call that no journal shows. It is audited whether or not it was admitted.
    pub(crate) async fn run_unjournaled(
        self,
        action: &str,
        call: Result<Call>,
        id: &str,
        input: &Value,
    ) -> Result<Value, Halt> {
        let target = format!("{}/{action}", self.app.name);
        let record =
            |operation| Audit::new(self.trail.clone(), operation, &target).with("call", id);
        let outcome = async {
            let call = call?;
            let secrets = call.release(self.means()).await?;
            // A crash in it would otherwise leave no trace.
            if !call.action().read_only {
                self.agents.store.audit_append(vec![record("action.start")]).await?;
            }
            self.run(call, id, secrets, input).await
        };
        let outcome = outcome.await;
        let ended = match &outcome {
            Ok(_) => record("action.call"),
            Err(Halt::Failed(error)) => record("action.call").failed(error.code),
            Err(Halt::SignIn { .. } | Halt::Asks { .. }) => {
                record("action.call").failed(Code::SignInRequired)
            }
        };
        self.agents.record(with_news(&self.revision.workspace, ended)).await;
        outcome
    }

    fn admit_from_script(self, name: &str, input: Value, read_only: bool) -> Result<Call> {
        let (app, refuse) = (self.app, |cause: &str| {
            Err(Code::Forbidden.because(format!("The action {name} {cause}.")))
        });
        let action = app.action(name)?;
        if self.depth >= MAX_DEPTH {
            return Err(Code::LimitReached
                .because(format!("Scripts may call each other {MAX_DEPTH} deep.")));
        }
        match Call::admit(&self.revision.workspace, app, action, self.member, input)? {
            _ if read_only && !action.read_only => refuse("is not readOnly, and this script is"),
            Admitted::Locked(_) => refuse("needs approval, which a script cannot wait for"),
            Admitted::Ready(call) => Ok(call),
        }
    }
}

#[async_trait]
impl Host for Scene<'_> {
    async fn action(
        &self,
        name: &str,
        input: Value,
        id: &str,
        read_only: bool,
    ) -> Result<Value, Halt> {
        let call = self.admit_from_script(name, input.clone(), read_only);
        let below = Self { depth: self.depth + 1, ..*self };
        let mut run = pin!(below.run_unjournaled(name, call, id, &input));
        // Each script is polled from within the one that called it, all on one stack.
        poll_fn(|context| {
            stacker::maybe_grow(STACK_OF_A_CALL, 2 * STACK_OF_A_CALL, || run.as_mut().poll(context))
        })
        .await
    }

    async fn token(
        &self,
        connection: &str,
        refused: Option<&SecretValue>,
    ) -> Result<Option<SecretValue>> {
        let service = self.member.service(&self.revision.workspace, connection)?;
        let step = SignInStep::Token { refused: refused.map(|token| token_hash(token.expose())) };
        self.agents.take_sign_in_step(self.trail, &service, step).await
    }

    fn give_up(&self, halt: Halt) -> Error {
        self.agents.give_up(&self.trail.principal, halt)
    }

    async fn sandbox(&self, order: SandboxOrder) -> Result<Value> {
        let mut session = self.open_sandbox().await?;
        let outcome = match order {
            SandboxOrder::Run(command) => session.run(&command).await.map(|ran| json!(ran)),
            SandboxOrder::Read(path) => session.read_text(&path).await.map(Value::from),
            SandboxOrder::Write(path, text) => {
                session.write(&path, text.as_bytes()).await.map(Value::from)
            }
            SandboxOrder::Choose(network) => {
                session.choose(network);
                Ok(Value::Null)
            }
        };
        session.close(outcome).await
    }
}
