//! Tables for people.

use std::{io::Write, time::SystemTime};

use dispatchd_domain::{Code, Result, abridge};
use prost_types::Timestamp;
use tabwriter::TabWriter;

use crate::output;

pub(super) trait Row: prost::Name {
    const PLURAL: &str;
    const HEAD: &[&str];

    fn cells(&self) -> Vec<String>;
}

pub(super) fn print<T: Row>(items: &[T]) -> Result<()> {
    let head = T::HEAD.iter().map(|title| (*title).to_owned()).collect();
    aligned([head].into_iter().chain(items.iter().map(Row::cells)))
}

/// A cell cannot break out of its place, whoever wrote it.
pub(super) fn aligned(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let cell =
        |text: &String| if text.is_empty() { "-".to_owned() } else { abridge(text, usize::MAX) };
    let align = || {
        let mut table = TabWriter::new(Vec::new());
        for row in rows {
            writeln!(table, "{}", Vec::from_iter(row.iter().map(cell)).join("\t"))?;
        }
        table.into_inner().map_err(std::io::Error::other)
    };
    let table = align()
        .map_err(|error| Code::Internal.because(format!("A table cannot be drawn: {error}")))?;
    output::result(String::from_utf8_lossy(&table).trim_end())
}

pub(super) fn time(at: Option<Timestamp>) -> String {
    at.map(|at| Timestamp { nanos: 0, ..at }.to_string()).unwrap_or_default()
}

/// Up to now, if it has not ended.
pub(super) fn took(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    let moment = |at: Option<Timestamp>| {
        at.and_then(|at| at.try_into().ok()).unwrap_or_else(SystemTime::now)
    };
    let span = moment(end).duration_since(moment(start)).unwrap_or_default();
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        1..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds => humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string(),
    }
}

pub(super) fn dollars(usd: f64) -> String {
    if usd > 0.0 { format!("${usd:.4}") } else { String::new() }
}

/// A value of one of the API's enums, as people write it. Empty for one that is not given.
pub(super) fn word(name: &str, prefix: &str) -> String {
    let name = name.trim_start_matches(prefix);
    if name == "UNSPECIFIED" { String::new() } else { name.to_lowercase().replace('_', "-") }
}
