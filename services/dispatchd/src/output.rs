//! Results go to stdout, and everything else to stderr.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use dispatchd_domain::{Code, Error, Result};
use serde_json::json;

pub(crate) fn result(text: impl Display) -> Result<()> {
    match write_line(io::stdout().lock(), text) {
        // As with `| head`, the reader has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.map_err(|error| {
            Code::Internal.because(format!("The result cannot be written: {error}"))
        }),
    }
}

pub(crate) fn json(value: &serde_json::Value) -> Result<()> {
    result(format_args!("{value:#}"))
}

pub(crate) fn progress(text: impl Display) {
    if let Err(error) = write_line(io::stderr().lock(), text) {
        tracing::debug!(%error, "stderr is closed");
    }
}

pub(crate) fn error(error: &Error, as_json: bool) {
    if !as_json || json(&json!({ "error": error })).is_err() {
        progress(format_args!("error: {error}"));
    }
}

/// A line of a task's progress, from `depth` delegations below it.
pub(crate) fn activity(depth: u64, text: &str) {
    progress(indented(depth, text));
}

pub(crate) fn indented(depth: u64, text: &str) -> String {
    format!("{}> {text}", "  ".repeat(depth.min(16) as usize))
}

/// A model's text must not be able to drive a terminal.
pub(crate) fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}

fn write_line(mut stream: impl Write + IsTerminal, text: impl Display) -> io::Result<()> {
    let line = format!("{text}\n");
    let line = if stream.is_terminal() { harmless(&line) } else { line };
    stream.write_all(line.as_bytes())
}
