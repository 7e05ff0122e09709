//! One program in a QuickJS runtime of its own.

use std::time::{Duration, Instant};

use dispatchd_domain::{Code, Error, Result, abridge};
use rquickjs::{
    CatchResultExt, CaughtError, Context, Ctx, Function, Module, Object, Runtime, Value,
};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{Limits, Setting, Source, Step};

const BRIDGE: &str = "dispatchd:bridge";
/// Well within the 2 MiB of the thread that runs it.
const STACK_BYTES: usize = 768 << 10;
const QUOTE_BYTES: usize = 2000;

pub(crate) struct Engine {
    context: Context,
    limits: Limits,
    spent: Duration,
}

/// See `news` in the bridge.
#[derive(Default, Deserialize)]
struct News {
    #[serde(flatten)]
    step: Step,
    thrown: Option<String>,
}

pub struct SyntaxError {
    pub line: u64,
    pub message: String,
}

/// Compiles it, and runs none of it.
pub fn check(source: &Source) -> Result<(), SyntaxError> {
    let context = context().map_err(|error| SyntaxError { line: 1, message: error.message })?;
    let compiled = context.with(|ctx| caught(&ctx, declare(&ctx, source).map(drop)));
    compiled.map_err(|thrown| {
        let (message, stack) = thrown.split_once('\n').unwrap_or((&thrown, ""));
        let place = stack.split_once(&format!("{}:", source.name)).map_or("", |(_, place)| place);
        let line = place.split(|c: char| !c.is_ascii_digit()).next().and_then(|n| n.parse().ok());
        SyntaxError { line: line.unwrap_or(1), message: message.to_owned() }
    })
}

impl Engine {
    pub(crate) fn new(limits: Limits) -> Result<Self> {
        let context = context()?;
        context.runtime().set_memory_limit(limits.memory_bytes);
        context.runtime().set_host_promise_rejection_tracker(Some(Box::new(track)));
        Ok(Self { context, limits, spent: Duration::ZERO })
    }

    pub(crate) fn start(
        &mut self,
        source: &Source,
        setting: &Setting,
        unwanted: CancellationToken,
    ) -> Step {
        self.step(unwanted, |ctx| {
            Module::evaluate(ctx.clone(), BRIDGE, include_str!("bridge.js"))?.finish::<()>()?;
            let (module, loaded) = declare(ctx, source)?.eval()?;
            bridge(ctx, "start")?.call((loaded, module.namespace()?, json!(setting).to_string()))
        })
    }

    pub(crate) fn answer(&mut self, answers: &str, unwanted: CancellationToken) -> Step {
        self.step(unwanted, |ctx| bridge(ctx, "settle")?.call((answers,)))
    }

    fn step(
        &mut self,
        unwanted: CancellationToken,
        begin: impl FnOnce(&Ctx<'_>) -> rquickjs::Result<()>,
    ) -> Step {
        let (began, left) = (Instant::now(), self.limits.computing.saturating_sub(self.spent));
        let must_stop = move || began.elapsed() > left || unwanted.is_cancelled();
        self.context.runtime().set_interrupt_handler(Some(Box::new(must_stop.clone())));

        let report = self.context.with(|ctx| {
            caught(&ctx, begin(&ctx))?;
            if let Err(failed) = ctx.drain_jobs() {
                caught(
                    &ctx,
                    failed.into_value(&ctx).and_then(|thrown| Err::<(), _>(ctx.throw(thrown))),
                )?;
            }
            caught(&ctx, bridge(&ctx, "report").and_then(|report| report.call::<_, String>(())))
        });
        self.spent += began.elapsed();

        let read = |report: String| {
            serde_json::from_str(&report)
                .map_err(|error| format!("its values cannot be read: {error}"))
        };
        let News { step, thrown } = report
            .and_then(read)
            .unwrap_or_else(|cause| News { thrown: Some(cause), ..News::default() });
        let failure = match must_stop() {
            true => Some(self.limits.out_of_time()),
            false => thrown.map(|thrown| self.failure(&thrown)),
        };
        Step { failure, ..step }
    }

    fn failure(&self, thrown: &str) -> Error {
        let is_frame = |line: &&str| line.starts_with("    at ");
        let message = Vec::from_iter(thrown.lines().filter(|line| !is_frame(line))).join(" ");
        let own = |frame: &&str| !frame.contains(BRIDGE) && !frame.contains("(native)");
        let stack: String = thrown
            .lines()
            .filter(is_frame)
            .filter(own)
            .take(10)
            .flat_map(|frame| ["\n", frame])
            .collect();
        match message.trim_start_matches("InternalError: ").trim() {
            "out of memory" => Code::LimitReached.because(format!(
                "it needs more than {} bytes of memory (limits.scriptMemory){stack}",
                self.limits.memory_bytes
            )),
            _ => Code::ActionFailed.because(abridge(&message, QUOTE_BYTES) + &stack),
        }
    }
}

fn context() -> Result<Context> {
    let context = Runtime::new().and_then(|runtime| {
        runtime.set_max_stack_size(STACK_BYTES);
        Context::full(&runtime)
    });
    context
        .map_err(|error| Code::Internal.because(format!("JavaScript cannot be started: {error}")))
}

fn declare<'js>(ctx: &Ctx<'js>, source: &Source) -> rquickjs::Result<Module<'js>> {
    Module::declare(ctx.clone(), source.name.as_str(), source.text.as_str())
}

fn bridge<'js>(ctx: &Ctx<'js>, name: &str) -> rquickjs::Result<Function<'js>> {
    ctx.globals().get::<_, Object<'_>>("__bridge")?.get(name)
}

/// Tells the bridge of a rejection that nothing handles, or that something handles after all.
fn track<'js>(ctx: Ctx<'js>, promise: Value<'js>, reason: Value<'js>, is_handled: bool) {
    let told =
        bridge(&ctx, "track").and_then(|track| track.call::<_, ()>((promise, reason, is_handled)));
    // Only a limit makes it fail, and the program is about to meet that too.
    if told.is_err() {
        ctx.catch();
    }
}

/// The error is worded as the bridge words one.
fn caught<T>(ctx: &Ctx<'_>, result: rquickjs::Result<T>) -> Result<T, String> {
    result.catch(ctx).map_err(|error| match error {
        CaughtError::Exception(thrown) => {
            let part = |name| thrown.get::<_, String>(name).unwrap_or_default();
            format!("{}: {}\n{}", part("name"), part("message"), part("stack"))
        }
        CaughtError::Value(value) if value.is_null() => "out of memory".to_owned(),
        other => other.to_string(),
    })
}
