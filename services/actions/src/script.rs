//! The `script` runner, and what its `ctx` does.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use dispatchd_domain::{
    ChosenNetwork, Code, MAX_NESTING, Redactor, Result, abridge, nests_too_deep,
};
use dispatchd_script::{HostCall, Limits, Machine, Setting, stuck};
use dispatchd_workspace::{HostPattern, ScriptRunner, SqlRunner, Workspace};
use futures::{StreamExt, TryFutureExt, stream::FuturesUnordered};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Call, Fetch, Halt, Host, Means, Outlet, SandboxOrder, sql};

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
) -> Result<Value, Halt> {
    let (name, network) = (call.action.name.as_str(), &runner.network);
    let outlet = Outlet::new(means, &call.app.name, &network.allow, vec![(name, network)]);
    let context = &Context { id, call, outlet, host, deeds: AtomicUsize::new(0) };

    let setting =
        Setting::Action { input: call.input.clone(), user: call.user(), call: id.to_owned() };
    let (mut machine, mut step) =
        Machine::start(runner.source.clone(), setting, script_limits(means.workspace)).await?;
    let (mut numbers, mut waiting, mut running) = (0.., VecDeque::new(), FuturesUnordered::new());
    loop {
        for line in step.logs {
            let line = call.quote(line.as_bytes()).await?;
            tracing::info!(script = runner.source.name, line, "a script has logged");
        }
        if let Some(failure) = step.failure {
            return Err(if numbers.start > 0 { partly_done(call, failure) } else { failure }.into());
        }
        waiting.extend(step.calls.into_iter().zip(numbers.by_ref()));
        let starting = waiting.drain(..waiting.len().min(CALLS_AT_ONCE - running.len()));
        running.extend(
            starting.map(
                |(asked, number)| async move { (number, context.answer(number, asked).await) },
            ),
        );
        match running.next().await {
            Some((number, answer)) => {
                let answer = match answer {
                    Ok(value) => Ok(value),
                    Err(Halt::Failed(error)) => Err(error),
                    Err(halt) => return Err(context.stop(halt).await?),
                };
                (machine, step) = machine.answer(vec![(number, answer)]).await?;
            }
            None => return Ok(fit(step.returned.ok_or_else(stuck)?, call.max_reply_bytes)?),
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
    /// How many of its calls may have changed something.
    deeds: AtomicUsize,
}

/// See `context` in the script crate's bridge.
#[derive(Deserialize)]
#[serde(tag = "name", content = "input", rename_all = "snake_case")]
enum Asked {
    Fetch(Value),
    Sql { sql: String, values: Option<Value> },
    Action { name: String, input: Option<Value> },
    Sleep { ms: f64 },
    GetToken { connection: String },
    RequireAuth { connection: String },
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
    /// After a halt a script is run again from its start, so one that may have changed something fails instead.
    async fn stop(&self, halt: Halt) -> Result<Halt> {
        let Self { call, host, .. } = *self;
        if call.action.is_repeatable() || self.deeds.load(Relaxed) == 0 {
            return Ok(halt);
        }
        let failure = match &halt {
            Halt::SignIn { connection, challenge }
                if call.wallet.renew(host, connection, challenge).await? =>
            {
                Code::ActionFailed.because(format!(
                    "its token for {connection} had ended. There is a new one now."
                ))
            }
            _ => host.give_up(halt),
        };
        Ok(partly_done(call, failure).into())
    }

    /// Counts `work` as a deed, unless it is `harmless` or turns out to have been refused.
    async fn doing<T>(
        &self,
        harmless: bool,
        work: impl Future<Output = Result<T, Halt>>,
        is_refusal: fn(&T) -> bool,
    ) -> Result<T, Halt> {
        self.deeds.fetch_add(usize::from(!harmless), Relaxed);
        let done = work.await;
        if !harmless
            && done.as_ref().map_or_else(|halt| !matches!(halt, Halt::Failed(_)), is_refusal)
        {
            self.deeds.fetch_sub(1, Relaxed);
        }
        done
    }

    async fn answer(
        &self,
        number: usize,
        HostCall { name, mut input }: HostCall,
    ) -> Result<Value, Halt> {
        let Self { call, outlet, host, .. } = self;
        // A person's token may go out in a request, and into nothing that is stored.
        if name != "fetch" {
            input = call.redacted(input, Redactor::json).await?;
        }
        let asked = serde_json::from_value(json!({ "name": name, "input": input }));
        let asked = asked.map_err(|error| {
            Code::InvalidInput.because(format!("The arguments are not valid: {error}."))
        })?;
        Ok(match asked {
            Asked::Fetch(request) => {
                let fetch = Fetch::read(&request)?;
                json!(
                    self.doing(
                        fetch.is_repeatable(),
                        fetch.through(outlet).err_into(),
                        |page| matches!(page.status, 401 | 403)
                    )
                    .await?
                )
            }
            Asked::Sql { sql, values } => {
                let values = values.unwrap_or_default();
                let runner = SqlRunner::of_script(&sql, &values)?;
                self.deeds.fetch_add(1, Relaxed);
                sql::run(&outlet.means.database(&call.app).await?, &runner, &values, call).await?
            }
            Asked::Action { name, input } => {
                let id = format!("{}.{number}", self.id);
                let harmless =
                    call.app.actions.get(name.as_str()).is_none_or(|action| action.read_only);
                let work = host.action(
                    &name,
                    input.unwrap_or_else(|| json!({})),
                    &id,
                    call.action.read_only,
                );
                self.doing(harmless, work, |_| false).await?
            }
            Asked::GetToken { connection } => {
                call.wallet.require(*host, self.listed(&connection)?).await?.expose().into()
            }
            Asked::RequireAuth { connection } => {
                return Err(Halt::sign_in(self.listed(&connection)?, ""));
            }
            Asked::Sleep { ms } => {
                tokio::time::sleep(Duration::from_millis(ms as u64)).await;
                Value::Null
            }
            Asked::Sandbox(SandboxOrder::Run(_) | SandboxOrder::Write(..))
            | Asked::Network { .. }
                if call.action.read_only =>
            {
                return Err(Code::Forbidden
                    .because("A readOnly script can only read the sandbox's files.")
                    .into());
            }
            Asked::Sandbox(order) => {
                self.doing(
                    matches!(order, SandboxOrder::Read(_)),
                    host.sandbox(order).err_into(),
                    |_| false,
                )
                .await?
            }
            Asked::Network { policy } => {
                let allow =
                    policy.map(
                        |policy| if let Policy::Allow(hosts) = policy { hosts } else { Vec::new() },
                    );
                allow.iter().flatten().try_for_each(|host| HostPattern::parse(host).map(drop))?;
                let chosen =
                    allow.map(|allow| ChosenNetwork { by: call.action.name.clone(), allow });
                host.sandbox(SandboxOrder::Choose(chosen)).await?
            }
        })
    }

    fn listed<'a>(&self, connection: &'a str) -> Result<&'a str> {
        let Call { app, action, .. } = self.call;
        let service = self
            .outlet
            .means
            .workspace
            .services
            .get(connection)
            .filter(|service| service.provision.is_some());
        match service.is_some()
            && (app.connections.contains(connection) || action.auth.as_deref() == Some(connection))
        {
            true => Ok(connection),
            false => Err(Code::NotFound.because(format!(
                "{:?} is not among the app's `connections` at which people sign in.",
                abridge(connection, 80)
            ))),
        }
    }
}
