//! What `check` reports.

use std::fmt;

use dispatchd_domain::{Code, Error};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Problem {
    /// From the workspace's root.
    pub file: String,
    pub line: u64,
    pub severity: Severity,
    pub message: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
        };
        write!(
            f,
            "{}:{}: {severity}: {}\n  fix: {}",
            self.file, self.line, self.message, self.remedy
        )
    }
}

/// A problem that has not been given its place yet.
#[derive(Debug, PartialEq)]
pub(crate) struct Flaw {
    pub(crate) message: String,
    pub(crate) remedy: String,
}

pub(crate) fn flaw(message: impl Into<String>, remedy: impl Into<String>) -> Flaw {
    Flaw { message: message.into(), remedy: remedy.into() }
}

impl From<Flaw> for Error {
    fn from(Flaw { message, remedy }: Flaw) -> Self {
        Code::InvalidInput
            .because(format!("It cannot be used: {}. {remedy}", message.trim_end_matches('.')))
    }
}

/// A name that is not among `known`, with the nearest one as the remedy.
pub(crate) fn unknown<'a>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Flaw {
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |other: &str| strsim::jaro(&name.to_lowercase(), &other.to_lowercase());
    let remedy = match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.75 => format!("Did you mean `{nearest}`?"),
        Some(_) if known.len() <= 16 => format!("Remove it, or use one of: {}.", known.join(", ")),
        Some(_) => "Remove it, or check its spelling.".to_owned(),
        None => "Remove it, or define it first.".to_owned(),
    };
    flaw(format!("unknown {what} `{name}`"), remedy)
}

#[derive(Default)]
pub(crate) struct Problems(Vec<Problem>);

impl Problems {
    pub(crate) fn add(&mut self, severity: Severity, file: &str, line: u64, flaw: Flaw) {
        self.0.push(Problem {
            file: file.to_owned(),
            line,
            severity,
            message: flaw.message,
            remedy: flaw.remedy,
        });
    }

    /// An error about a file as a whole.
    pub(crate) fn reject(&mut self, file: &str, flaw: Flaw) {
        self.add(Severity::Error, file, 1, flaw);
    }

    pub(crate) fn sorted(mut self) -> Vec<Problem> {
        self.0.sort();
        self.0.dedup();
        self.0
    }
}
