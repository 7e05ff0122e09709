use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    document::Document,
    problem::{Flaw, flaw},
};

const DAY: Duration = Duration::from_hours(24);
const MOST_STORED_MIB: usize = 256;
const MOST_MEMORY_MIB: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub request_bytes: usize,
    pub file_bytes: usize,
    pub tool_result_bytes: usize,
    pub model_calls_per_turn: u32,
    pub queued_messages: u32,
    pub working_turns: u32,
    pub queued_turns: u32,
    pub app_hops: u32,
    pub subagent_depth: u32,
    pub live_children: u32,
    pub messages_per_minute: u32,
    pub stored_resources: u32,
    pub job_runs_per_hour: u32,
    pub dedup_for: Duration,
    pub sandboxes: u32,
    pub sandbox_time: Duration,
    pub sandbox_memory: usize,
    pub sandbox_processes: u32,
    pub sandbox_output_bytes: usize,
    pub sandbox_bytes: usize,
    pub script_time: Duration,
    pub script_memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 16 << 20,
            file_bytes: 1 << 20,
            tool_result_bytes: 50_000,
            model_calls_per_turn: 50,
            queued_messages: 100,
            working_turns: 10_000,
            queued_turns: 10_000,
            app_hops: 3,
            subagent_depth: 2,
            live_children: 8,
            messages_per_minute: 30,
            stored_resources: 1000,
            job_runs_per_hour: 300,
            dedup_for: 7 * DAY,
            sandboxes: 32,
            sandbox_time: Duration::from_secs(60),
            sandbox_memory: 512 << 20,
            sandbox_processes: 128,
            sandbox_output_bytes: 1 << 20,
            sandbox_bytes: 128 << 20,
            script_time: Duration::from_secs(5),
            script_memory: 64 << 20,
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct LimitsFile {
    /// The size of a request, or of an action's reply, such as `16 MiB`.
    request_bytes: Option<Quantity>,
    /// The size of a workspace file, such as `1 MiB`.
    file_bytes: Option<Quantity>,
    /// How much of a tool's result the model is shown, such as `50 KB`.
    tool_result_bytes: Option<Quantity>,
    /// The number of model calls for one message.
    #[schemars(range(min = 1, max = 10_000))]
    model_calls_per_turn: Option<u32>,
    /// The number of messages that may wait in one conversation.
    #[schemars(range(max = 1_000_000))]
    queued_messages: Option<u32>,
    /// The number of turns that one node works on at once. Read at start.
    #[schemars(range(min = 1, max = 10_000_000))]
    working_turns: Option<u32>,
    /// The number of turns that may wait for a worker, in the whole installation.
    #[schemars(range(min = 1, max = 1_000_000))]
    queued_turns: Option<u32>,
    /// How many times a request may be passed from app to app.
    #[schemars(range(max = 16))]
    app_hops: Option<u32>,
    /// How many levels of sub-agents there may be below an app's agent. 0 forbids them.
    #[schemars(range(max = 16))]
    subagent_depth: Option<u32>,
    /// The number of sub-agents that one agent may have working at once.
    #[schemars(range(min = 1, max = 1000))]
    live_children: Option<u32>,
    /// The number of messages that one person may send to one bot in a minute.
    #[schemars(range(min = 1, max = 1_000_000))]
    messages_per_minute: Option<u32>,
    /// The number of resources that one person may store, or that an organization may share.
    #[schemars(range(max = 100_000))]
    stored_resources: Option<u32>,
    /// The number of times that events may fire one job in an hour.
    #[schemars(range(min = 1, max = 100_000))]
    job_runs_per_hour: Option<u32>,
    /// How long the id of an event or a message is remembered, such as `7d`.
    dedup_for: Option<Quantity>,
    /// The number of sandboxes that one node has open at once. Read at start.
    #[schemars(range(min = 1, max = 10_000))]
    sandboxes: Option<u32>,
    /// How long one command may run in a sandbox, such as `60s`.
    sandbox_time: Option<Quantity>,
    /// The memory of all of a command's processes, such as `512 MiB`.
    sandbox_memory: Option<Quantity>,
    /// The number of processes and threads that a command may have at once.
    #[schemars(range(min = 1, max = 10_000))]
    sandbox_processes: Option<u32>,
    /// How much a command may print, such as `1 MiB`.
    sandbox_output_bytes: Option<Quantity>,
    /// The size of a conversation's workspace, such as `128 MiB`.
    sandbox_bytes: Option<Quantity>,
    /// How long a script or a program may compute, such as `5s`. Waiting does not count.
    script_time: Option<Quantity>,
    /// The memory of a script or a program, such as `64 MiB`.
    script_memory: Option<Quantity>,
}

impl LimitsFile {
    pub(crate) fn resolve(self, document: &mut Document<'_>) -> Limits {
        let default = Limits::default();
        let dedup_for =
            self.dedup_for.and_then(|given| document.check("/limits/dedupFor", given.days(3650)));
        let [sandbox_time, script_time] =
            [("sandboxTime", self.sandbox_time), ("scriptTime", self.script_time)]
                .map(|(key, given)| document.check(&format!("/limits/{key}"), given?.duration()));
        let [sandbox_memory, script_memory] =
            [("sandboxMemory", self.sandbox_memory), ("scriptMemory", self.script_memory)].map(
                |(key, given)| {
                    document.check(&format!("/limits/{key}"), given?.mebibytes(MOST_MEMORY_MIB))
                },
            );
        let mut size = |key: &str, given: Option<Quantity>| {
            document.check(&format!("/limits/{key}"), given?.mebibytes(MOST_STORED_MIB))
        };
        Limits {
            request_bytes: size("requestBytes", self.request_bytes)
                .unwrap_or(default.request_bytes),
            file_bytes: size("fileBytes", self.file_bytes).unwrap_or(default.file_bytes),
            tool_result_bytes: size("toolResultBytes", self.tool_result_bytes)
                .unwrap_or(default.tool_result_bytes),
            model_calls_per_turn: self.model_calls_per_turn.unwrap_or(default.model_calls_per_turn),
            queued_messages: self.queued_messages.unwrap_or(default.queued_messages),
            working_turns: self.working_turns.unwrap_or(default.working_turns),
            queued_turns: self.queued_turns.unwrap_or(default.queued_turns),
            app_hops: self.app_hops.unwrap_or(default.app_hops),
            subagent_depth: self.subagent_depth.unwrap_or(default.subagent_depth),
            live_children: self.live_children.unwrap_or(default.live_children),
            messages_per_minute: self.messages_per_minute.unwrap_or(default.messages_per_minute),
            stored_resources: self.stored_resources.unwrap_or(default.stored_resources),
            job_runs_per_hour: self.job_runs_per_hour.unwrap_or(default.job_runs_per_hour),
            dedup_for: dedup_for.unwrap_or(default.dedup_for),
            sandboxes: self.sandboxes.unwrap_or(default.sandboxes),
            sandbox_time: sandbox_time.unwrap_or(default.sandbox_time),
            sandbox_memory: sandbox_memory.unwrap_or(default.sandbox_memory),
            sandbox_processes: self.sandbox_processes.unwrap_or(default.sandbox_processes),
            sandbox_output_bytes: size("sandboxOutputBytes", self.sandbox_output_bytes)
                .unwrap_or(default.sandbox_output_bytes),
            sandbox_bytes: size("sandboxBytes", self.sandbox_bytes)
                .unwrap_or(default.sandbox_bytes),
            script_time: script_time.unwrap_or(default.script_time),
            script_memory: script_memory.unwrap_or(default.script_memory),
        }
    }
}

/// A length of time with its units, such as `90d` or `1h 30m`.
pub fn parse_span(text: &str) -> Option<Duration> {
    // humantime panics on a sum just past the longest `Duration`, which takes more to write.
    const MAX_BYTES: usize = 24;
    Some(text.trim())
        .filter(|text| text.len() <= MAX_BYTES)
        .and_then(|text| humantime::parse_duration(text).ok())
}

/// A bare number of bytes or seconds, or a number with its unit.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Quantity {
    Bare(f64),
    Text(String),
}

impl Quantity {
    fn text(&self) -> String {
        match self {
            Self::Bare(number) => number.to_string(),
            Self::Text(text) => text.trim().to_owned(),
        }
    }

    /// In bytes.
    fn mebibytes(&self, most: usize) -> Result<usize, Flaw> {
        let text = self.text();
        let bytes =
            text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
        bytes.filter(|bytes| (1..=most << 20).contains(bytes)).ok_or_else(|| {
            flaw(
                format!("`{text}` is not a size from 1 byte to {most} MiB"),
                "Write it like 50 KB or 16 MiB.",
            )
        })
    }

    pub(crate) fn duration(&self) -> Result<Duration, Flaw> {
        self.days(7)
    }

    /// Elsewhere a bare number is seconds, which nobody means by a long time.
    pub(crate) fn days_with_unit(&self, most: u32) -> Result<Duration, Flaw> {
        match self.text().parse::<f64>() {
            Ok(number) => {
                Err(flaw(format!("`{number}` has no unit"), "Write it like 30m, 72h or 7d."))
            }
            Err(_) => self.days(most),
        }
    }

    /// A time of up to `most` days.
    pub(crate) fn days(&self, most: u32) -> Result<Duration, Flaw> {
        let text = self.text();
        let duration = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => parse_span(&text),
        };
        let allowed = Duration::from_millis(1)..=most * DAY;
        duration.filter(|duration| allowed.contains(duration)).ok_or_else(|| {
            flaw(
                format!("`{text}` is not a time from 1 ms to {most} days"),
                "Write it like 500ms, 30s, 5m or 2d.",
            )
        })
    }
}
