//! The action pipeline. Every caller goes through it: authorize, validate, approve, release
//! secrets, run, redact, trim, check.
//!
//! Only [`Call::admit`] makes a [`Call`], and only a `Call` can be run. One that needs approval
//! comes out of it locked.

mod admission;
mod command;
mod databases;
mod fetch;
mod halt;
mod headers;
mod http;
mod mcp;
mod means;
mod outlet;
mod script;
mod sql;
mod wallet;

use std::{sync::Arc, time::Instant};

use dispatchd_domain::{Code, Error, Principal, Redactor, Result, SecretValue, abridge};
use dispatchd_telemetry::metrics;
use dispatchd_vault::{Purpose, Released};
use dispatchd_workspace::{Action, App, Runner};
use serde::Deserialize;
use serde_json::{Value, json};

pub use admission::{Admitted, Locked};
pub use databases::Databases;
pub use fetch::{Fetch, Page};
pub use halt::Halt;
pub use headers::header_map;
pub use mcp::{Lines, mirrored_headers};
pub use means::{Host, Means, SandboxOrder};
pub use outlet::Outlet;
pub use script::script_limits;

use crate::{mcp::Interview, wallet::Wallet};

/// How much of what a service or a program said an error quotes.
const QUOTE_BYTES: usize = 2000;

/// A call that its principal may make, with input that fits.
pub struct Call {
    app: Arc<App>,
    action: Arc<Action>,
    principal: Principal,
    input: Value,
    max_reply_bytes: usize,
    wallet: Wallet,
    /// What an MCP server has asked, and has been answered.
    interview: Interview,
    /// What an eval has it give in place of running.
    mock: Option<Result<Value>>,
}

impl Call {
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// The secrets that the call needs. It costs nothing if there are none.
    pub async fn release(&self, means: Means<'_>) -> Result<Released> {
        if self.mock.is_some() {
            return Ok(Released::default());
        }
        let purpose = match &self.action.runner {
            Runner::Mcp(runner) => Purpose::Connection(&runner.service.name),
            _ => Purpose::Action { app: &self.app.name, action: &self.action.name },
        };
        means.vault.release(means.workspace, means.trail, purpose, &self.action.secrets).await
    }

    /// For a call that had stopped with [`Halt::Asks`], and has perhaps been given `answer`.
    pub fn resume(&mut self, interview: &Value, answer: Option<&str>) {
        self.interview = Option::deserialize(interview).ok().flatten().unwrap_or_default();
        answer.into_iter().for_each(|answer| self.interview.answer(answer));
    }

    /// `id` is the same whenever this call is repeated.
    pub async fn run(
        self,
        id: &str,
        secrets: Released,
        means: Means<'_>,
        host: &dyn Host,
    ) -> Result<Value, Halt> {
        if let Some(mock) = self.mock {
            return Ok(mock?);
        }
        secrets.iter().for_each(|(_, value)| self.wallet.learn(value.expose()));
        let (action, began) = (&self.action, Instant::now());
        let running = async {
            match self.attempt(id, &secrets, means, host).await {
                // The token may only have ended early.
                Err(Halt::SignIn { connection, challenge })
                    if self.wallet.renew(host, &connection, &challenge).await? =>
                {
                    Box::pin(self.attempt(id, &secrets, means, host)).await
                }
                outcome => outcome,
            }
        };
        let outcome = tokio::time::timeout(action.timeout, running)
            .await
            .unwrap_or_else(|_| Err(self.timed_out().into()));
        metrics::action_called(
            &self.app.name,
            action.kind(),
            !matches!(outcome, Err(Halt::Failed(_))),
            began.elapsed(),
        );
        let output = match outcome {
            Ok(output) => self.redacted(output, Redactor::json).await?,
            Err(halt) => return Err(self.explain(halt).await?),
        };
        // The model must not take this for a call that did nothing, and make it again.
        self.shape(output).map_err(|cause| {
            Code::ActionFailed
                .because(format!("The action {} ran, but {cause}.", action.name))
                .into()
        })
    }

    async fn attempt(
        &self,
        id: &str,
        secrets: &Released,
        means: Means<'_>,
        host: &dyn Host,
    ) -> Result<Value, Halt> {
        let token = match &self.action.auth {
            Some(connection) => Some(self.wallet.require(host, connection).await?),
            None => None,
        };
        let scope = || {
            json!({
                "input": self.input,
                "user": self.user(),
                "call": { "id": id },
                "keys": means::keys(secrets),
                "auth": { "token": token.as_ref().map(SecretValue::expose) },
            })
        };
        match &self.action.runner {
            Runner::Http(runner) => http::run(means.http, runner, &scope(), id, self).await,
            Runner::Sql(runner) => {
                Ok(sql::run(&means.database(&self.app).await?, runner, &self.input, self).await?)
            }
            Runner::Command(runner) => Ok(command::run(runner, &scope(), self).await?),
            // Boxed, or every call would hold room for them.
            Runner::Script(runner) => Box::pin(script::run(runner, id, self, means, host)).await,
            Runner::Database(runner) => Ok(Box::pin(sql::tools::run(means, runner, self)).await?),
            Runner::Function(runner) => Ok((runner.0)(self.input.clone(), &self.principal, id)
                .await
                .map_err(|cause| Code::ActionFailed.because(cause))?),
            Runner::Mcp(runner) => Box::pin(mcp::run(runner, &scope(), self, means, host)).await,
        }
    }

    /// With no credential in it.
    async fn explain(&self, halt: Halt) -> Result<Halt> {
        Ok(match halt {
            Halt::Failed(Error { code, message }) => {
                let cause = self.redacted(message, Redactor::text).await?;
                code.because(format!("The action {} failed: {cause}", self.action.name)).into()
            }
            Halt::SignIn { connection, challenge } => Halt::SignIn {
                connection,
                challenge: abridge(&self.redacted(challenge, Redactor::text).await?, QUOTE_BYTES),
            },
            Halt::Asks { .. } => halt,
        })
    }

    fn user(&self) -> Value {
        means::user(&self.principal)
    }

    fn shape(&self, mut output: Value) -> Result<Value, String> {
        if let Some(expression) = &self.action.result {
            let trimmed = expression.evaluate(&[("result", &output), ("input", &self.input)]);
            output = trimmed.map_err(|cause| format!("its `result` expression failed: {cause}"))?;
        }
        match self.action.output.as_ref().and_then(|schema| schema.violations(&output)) {
            Some(violations) => {
                Err(format!("its result does not match its `outputSchema`: {violations}"))
            }
            None => Ok(output),
        }
    }

    fn timed_out(&self) -> Error {
        self.in_doubt(
            Code::ActionTimedOut.because(format!("it timed out after {:?}", self.action.timeout)),
        )
    }

    /// For a failure that came after the call had set out.
    fn in_doubt(&self, error: Error) -> Error {
        if self.action.read_only {
            return error;
        }
        error.code.because(format!("{error}. Its outcome is unknown: it may have taken effect"))
    }

    /// Text from outside for an error message. Cut it only after this, or half a secret would stay.
    async fn quote(&self, bytes: &[u8]) -> Result<String> {
        self.redacted(String::from_utf8_lossy(bytes).into_owned(), Redactor::text).await
    }

    /// A big reply takes a while, which must not hold up other turns.
    async fn redacted<T: Send + 'static>(
        &self,
        mut value: T,
        redact: fn(&Redactor, &mut T),
    ) -> Result<T> {
        let Some(redactor) = self.wallet.redactor() else { return Ok(value) };
        let redacting = tokio::task::spawn_blocking(move || {
            redact(&redactor, &mut value);
            value
        });
        // The panic's own message could quote the text.
        redacting
            .await
            .map_err(|_| self.in_doubt(Code::Internal.because("Redacting a reply crashed")))
    }
}

/// What a service or a program sent back: JSON if it is JSON, and otherwise text.
fn output_of(bytes: &[u8]) -> Result<Value> {
    let binary = |cause: &str| {
        Code::ActionFailed.because(format!("it ran, but its output is not UTF-8 text: {cause}"))
    };
    let text = str::from_utf8(bytes).map_err(|error| binary(&error.to_string()))?;
    if text.contains('\0') {
        return Err(binary("it holds a NUL byte"));
    }
    let text = text.trim_start_matches('\u{feff}').trim();
    Ok(if text.is_empty() {
        Value::Null
    } else {
        serde_json::from_str(text).unwrap_or_else(|_| text.into())
    })
}
