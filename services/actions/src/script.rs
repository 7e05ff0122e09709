//! The `script` runner, and what its `ctx` does.

use std::{collections::VecDeque, time::Duration};

use dispatchd_domain::{ChosenNetwork, Code, MAX_NESTING, Result, nests_too_deep};
use dispatchd_script::{HostCall, Limits, Machine, Setting, stuck};
use dispatchd_workspace::{HostPattern, ScriptRunner, SqlRunner, Workspace};
use futures::{StreamExt, stream::FuturesUnordered};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Call, Fetch, Host, Means, Outlet, SandboxOrder, sql};

/// Further ones wait their turn.
const CALLS_AT_ONCE: usize = 16;

pub fn script_limits(Workspace { limits, .. }: &Workspace) -> Limits {
    Limits { memory_bytes: limits.script_memory, computing: limits.script_time }
}

pub(crate) async fn run(
    runner: &ScriptRunner,
    id: &str,
    call: &Call,
    means: Means<'_>,
    host: &dyn Host,
) -> Result<Value> {
    let (name, network) = (call.action.name.as_str(), &runner.network);
    let outlet = Outlet::new(means, &call.app.name, &network.allow, vec![(name, network)]);
    let context = &Context { id, call, outlet, host };

    let setting =
        Setting::Action { input: call.input.clone(), user: call.user(), call: id.to_owned() };
    let (mut machine, mut step) =
        Machine::start(runner.source.clone(), setting, script_limits(means.workspace)).await?;
    let (mut numbers, mut waiting, mut running) = (0.., VecDeque::new(), FuturesUnordered::new());
    loop {
        step.logs.iter().for_each(|line| {
            tracing::info!(script = runner.source.name, line, "a script has logged")
        });
        if let Some(failure) = step.failure {
            return Err(if numbers.start > 0 { partly_done(call, failure) } else { failure });
        }
        waiting.extend(step.calls.into_iter().zip(numbers.by_ref()));
        let starting = waiting.drain(..waiting.len().min(CALLS_AT_ONCE - running.len()));
        running.extend(
            starting.map(
                |(asked, number)| async move { (number, context.answer(number, asked).await) },
            ),
        );
        match running.next().await {
            Some(answer) => (machine, step) = machine.answer(vec![answer]).await?,
            None => return fit(step.returned.ok_or_else(stuck)?, call.max_reply_bytes),
        }
    }
}

fn partly_done(call: &Call, failure: dispatchd_domain::Error) -> dispatchd_domain::Error {
    match call.action.is_repeatable() {
        true => failure,
        false => failure.code.because(format!("{failure}\nWhat it did before that stays done.")),
    }
}

fn fit(result: Value, limit: usize) -> Result<Value> {
    let refuse =
        |cause: String| Err(Code::ActionFailed.because(format!("it ran, but its result {cause}")));
    if nests_too_deep(&result) {
        return refuse(format!("is nested more than {MAX_NESTING} levels deep"));
    }
    if result.to_string().len() > limit {
        return refuse(format!("is larger than {limit} bytes (limits.requestBytes)"));
    }
    Ok(result)
}

struct Context<'a> {
    id: &'a str,
    call: &'a Call,
    outlet: Outlet<'a>,
    host: &'a dyn Host,
}

/// See `context` in the script crate's bridge.
#[derive(Deserialize)]
#[serde(tag = "name", content = "input", rename_all = "snake_case")]
enum Asked {
    Fetch(Value),
    Sql { sql: String, values: Option<Value> },
    Action { name: String, input: Option<Value> },
    Sleep { ms: f64 },
    Sandbox(SandboxOrder),
    Network { policy: Option<Policy> },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Policy {
    Deny,
    Allow(Vec<String>),
}

impl Context<'_> {
    async fn answer(&self, number: usize, HostCall { name, input }: HostCall) -> Result<Value> {
        let asked = serde_json::from_value(json!({ "name": name, "input": input }));
        let Self { call, outlet, host, .. } = self;
        match asked.map_err(|error| {
            Code::InvalidInput.because(format!("The arguments are not valid: {error}."))
        })? {
            Asked::Fetch(request) => Ok(json!(Fetch::read(&request)?.through(outlet).await?)),
            Asked::Sql { sql, values } => {
                let values = values.unwrap_or_default();
                let runner = SqlRunner::of_script(&sql, &values)?;
                sql::run(&outlet.means.database(&call.app).await?, &runner, &values, call).await
            }
            Asked::Action { name, input } => {
                let id = format!("{}.{number}", self.id);
                host.action(&name, input.unwrap_or_else(|| json!({})), &id, call.action.read_only)
                    .await
            }
            Asked::Sleep { ms } => {
                tokio::time::sleep(Duration::from_millis(ms as u64)).await;
                Ok(Value::Null)
            }
            Asked::Sandbox(SandboxOrder::Run(_) | SandboxOrder::Write(..))
            | Asked::Network { .. }
                if call.action.read_only =>
            {
                Err(Code::Forbidden.because("A readOnly script can only read the sandbox's files."))
            }
            Asked::Sandbox(order) => host.sandbox(order).await,
            Asked::Network { policy } => {
                let allow =
                    policy.map(
                        |policy| if let Policy::Allow(hosts) = policy { hosts } else { Vec::new() },
                    );
                allow.iter().flatten().try_for_each(|host| HostPattern::parse(host).map(drop))?;
                let chosen =
                    allow.map(|allow| ChosenNetwork { by: call.action.name.clone(), allow });
                host.sandbox(SandboxOrder::Choose(chosen)).await
            }
        }
    }
}
