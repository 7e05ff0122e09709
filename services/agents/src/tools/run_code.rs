//! `run-code`: a program of the model's, which calls its tools.
//!
//! A program runs until it can only wait, and the calls that it has made by then are one wave. It
//! gets their results together and in order. So the journal's waves bring a new run of it to the same place.

use std::collections::VecDeque;

use dispatchd_actions::script_limits;
use dispatchd_domain::{
    BuiltIn, CallId, CallResult, Code, Error, MAX_NESTING, Request, Result, ToolCall,
    nests_too_deep,
};
use dispatchd_models::Tool;
use dispatchd_script::{Machine, Setting, Source, Step, stuck};
use dispatchd_turn::{Plan, Wave};
use dispatchd_workspace::{Template, Workspace};
use serde_json::{Value, json};

use super::{MAX_CALLS_IN_A_REPLY, Planning, invalid, object_of, text};

const TOOL: BuiltIn = BuiltIn::RunCode;
const MAX_CALLS: usize = 1000;
/// Of one result. The journal holds each whole.
const MAX_RESULT_BYTES: usize = 1 << 20;

pub(super) fn tool() -> Tool {
    Tool {
        name: TOOL.to_string(),
        description: "Runs JavaScript that calls your other tools, and gives you what it returns and logs. Use it for many \
            calls, or to work through large results. `code` is the body of an async function. \
            `await tools['name'](input)` gives a tool's result, parsed if it is JSON, and throws if the call fails. \
            Promise.all makes calls side by side. It has no imports, timers or network of its own."
            .to_owned(),
        schema: object_of(json!({ "code": { "type": "string" } }), &["code"]),
    }
}

pub(super) fn plan(input: &Value, planning: &Planning<'_>) -> Result<Plan> {
    if planning.is_for_program {
        return Err(invalid(TOOL, "a program cannot run another"));
    }
    text(TOOL, input, "code").map(|_| Plan::Program)
}

/// A result, if a program can be given it.
pub(crate) fn fit_for_program(result: String) -> CallResult {
    if result.len() > MAX_RESULT_BYTES {
        let cause = format!(
            "The call ran, but its result is larger than the {MAX_RESULT_BYTES} bytes that a program is given."
        );
        return Err(Code::TooLarge.because(cause));
    }
    Ok(result)
}

pub(crate) struct Program {
    machine: Machine,
    record: Record,
}

#[derive(Default)]
struct Record {
    waves: usize,
    answered: usize,
    /// The calls that have no result yet. The next wave is at their front.
    open: VecDeque<ToolCall>,
    /// Of all inputs, results and logs.
    bytes: usize,
    max_bytes: usize,
    logs: Vec<String>,
    returned: Option<Value>,
}

pub(crate) enum Stepped {
    Calls(Box<Program>, Vec<ToolCall>),
    Ended(String),
}

impl Program {
    /// How many waves it has been given.
    pub(crate) fn waves(&self) -> usize {
        self.record.waves
    }

    pub(crate) async fn start(
        workspace: &Workspace,
        request: &Request,
        id: &CallId,
        input: &Value,
    ) -> Result<Self> {
        // On its first line, so that a stack trace counts lines as the model does.
        let text = format!("export default async (tools) => {{ {}\n}}", text(TOOL, input, "code")?);
        let seed = id
            .to_string()
            .bytes()
            .fold(0_u32, |seed, byte| seed.wrapping_mul(31).wrapping_add(byte.into()));
        let setting = Setting::Program { now: request.task.generated_at().0, seed };
        let (machine, step) = Machine::start(
            Source { name: "code".to_owned(), text },
            setting,
            script_limits(workspace),
        )
        .await?;
        let mut record = Record { max_bytes: workspace.limits.request_bytes, ..Record::default() };
        record.take(step).map(|()| Self { machine, record })
    }

    /// Gives it the waves that it has not had.
    pub(crate) async fn step(self, waves: Vec<Wave>) -> Result<Stepped> {
        let Self { mut machine, mut record } = self;
        for wave in waves {
            let step;
            (machine, step) = machine.answer(record.answer(wave)?).await?;
            record.take(step)?;
        }
        let next = Vec::from_iter(record.next_wave().cloned());
        match &record.returned {
            _ if !next.is_empty() => Ok(Stepped::Calls(Box::new(Self { machine, record }), next)),
            None => Err(record.failed(stuck())),
            Some(Value::Null) if !record.logs.is_empty() => {
                Ok(Stepped::Ended(record.logs.join("\n")))
            }
            Some(value) => {
                let text =
                    if value == "" { value.to_string().into() } else { Template::text_of(value) };
                Ok(Stepped::Ended(text.into_owned() + &record.log()))
            }
        }
    }
}

impl Record {
    fn next_wave(&self) -> impl Iterator<Item = &ToolCall> {
        self.open.iter().take(MAX_CALLS_IN_A_REPLY)
    }

    fn answer(&mut self, wave: Wave) -> Result<Vec<(usize, Result<Value>)>> {
        if !self.next_wave().map(|call| &call.name).eq(wave.iter().map(|(call, _)| &call.name)) {
            return Err(self
                .failed(Code::ActionFailed.because("it took another course when it was resumed")));
        }
        let first = self.answered;
        self.open.drain(..wave.len());
        (self.waves, self.answered) = (self.waves + 1, first + wave.len());
        self.bytes += wave.iter().flat_map(|(_, result)| result).map(String::len).sum::<usize>();
        Ok((first..)
            .zip(wave.into_iter().map(|(call, result)| result.map(|text| structured(&call, text))))
            .collect())
    }

    fn take(&mut self, Step { calls, logs, returned, failure }: Step) -> Result<()> {
        let too_much = |cause: String| Some(Code::LimitReached.because(cause));
        self.bytes += logs
            .iter()
            .map(String::len)
            .chain(calls.iter().map(|call| call.name.len() + call.input.to_string().len()))
            .sum::<usize>();
        let excess = if self.bytes > self.max_bytes {
            too_much(format!(
                "its inputs, results and logs take more than {} bytes (limits.requestBytes)",
                self.max_bytes
            ))
        } else if self.answered + self.open.len() + calls.len() > MAX_CALLS {
            too_much(format!("it would make more than {MAX_CALLS} calls"))
        } else if calls.iter().any(|call| nests_too_deep(&call.input)) {
            too_much(format!("an input is nested more than {MAX_NESTING} levels deep"))
        } else {
            self.logs.extend(logs);
            None
        };
        if let Some(failure) = failure.or(excess) {
            return Err(self.failed(failure));
        }
        self.open.extend(calls.into_iter().map(|call| ToolCall {
            id: String::new(),
            name: call.name,
            input: call.input,
        }));
        self.returned = returned;
        Ok(())
    }

    fn failed(&self, cause: Error) -> Error {
        const LOG_BYTES: usize = 4000;
        let done = match self.answered {
            0 => String::new(),
            calls => format!(
                "\nIts first {} not undone.",
                if calls == 1 { "call is".to_owned() } else { format!("{calls} calls are") }
            ),
        };
        let log = self.log();
        cause.code.because(format!(
            "The program failed: {cause}{done}{}",
            &log[..log.floor_char_boundary(LOG_BYTES)]
        ))
    }

    fn log(&self) -> String {
        if self.logs.is_empty() {
            String::new()
        } else {
            format!("\n[Logged:]\n{}", self.logs.join("\n"))
        }
    }
}

/// A file or an agent's answer stays text, even if it reads as JSON.
fn structured(call: &ToolCall, text: String) -> Value {
    match BuiltIn::named(call.target().0) {
        Some(
            BuiltIn::ReadFile
            | BuiltIn::CallAgent
            | BuiltIn::AskUser
            | BuiltIn::Resources
            | BuiltIn::ReadMore,
        ) => text.into(),
        _ => serde_json::from_str(&text).unwrap_or_else(|_| text.into()),
    }
}
