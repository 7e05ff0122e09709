//! Times, amounts and names.

use std::{borrow::Borrow, fmt::Display, time::Duration};

use dispatchd_domain::{Inlet, Request, Timestamp, Usage};

use super::Markup;

/// How much of a long text a page has.
const SHOWN_BYTES: usize = 20_000;

/// In UTC. A script then words it for the reader's zone.
pub(crate) fn time(at: impl Borrow<Timestamp>) -> Markup {
    let at = jiff::Timestamp::from_millisecond(at.borrow().0).unwrap_or_default();
    Markup(format!(r#"<time datetime="{at}">{}</time>"#, at.strftime("%Y-%m-%d %H:%M UTC")))
}

pub(crate) fn span(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{} ms", span.as_millis()),
        1..60 => format!("{:.1} s", span.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// To three digits, as 0.25, 1.5k or 12M.
pub(crate) fn amount(number: f64) -> String {
    let (scale, unit) = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(scale, _)| number.abs() >= *scale)
        .unwrap_or((1.0, ""));
    match format!("{:.2e}", number / scale).parse::<f64>() {
        Ok(rounded) if rounded == 0.0 || (1e-6..1e6).contains(&rounded.abs()) => {
            format!("{}{unit}", rounded + 0.0)
        }
        _ => format!("{number:.1e}"),
    }
}

/// Empty if nothing was spent.
pub(crate) fn cost(usage: &Usage) -> String {
    let tokens = (usage.tokens() > 0).then(|| format!("{} tokens", amount(usage.tokens() as f64)));
    let dollars = (usage.usd > 0.0).then(|| dispatchd_domain::Unit::Usd.spell(usage.usd));
    Vec::from_iter(dollars.into_iter().chain(tokens)).join(" · ")
}

pub(crate) fn cut(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(SHOWN_BYTES)) {
        (whole, "") => whole.to_owned(),
        (start, rest) => format!("{start}\n… and {} bytes more", rest.len()),
    }
}

pub(crate) fn list(items: impl IntoIterator<Item = impl Display>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}

pub(crate) fn inlet(request: &Request) -> String {
    match request.inlet() {
        Inlet::Web => "Web".to_owned(),
        Inlet::CommandLine => "CLI".to_owned(),
        Inlet::Program => "A2A".to_owned(),
        Inlet::Mcp => "MCP".to_owned(),
        Inlet::Job => "Job".to_owned(),
        Inlet::Channel(name) => capital(name),
    }
}

pub(crate) fn capital(name: &str) -> String {
    let mut letters = name.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// The colour of the word for a state.
pub(crate) fn tone(state: &str) -> &'static str {
    match state {
        "completed" | "approved" | "sent" | "active" | "listening" | "OK" => "good",
        "working" | "running" | "queued" => "busy",
        "input-required" | "auth-required" | "pending" | "missed" | "stopping" => "wait",
        "failed" | "denied" | "parked" | "stopped" | "failing" | "disabled" => "bad",
        _ => "plain",
    }
}
