//! Why a call to a platform did not work, by what is to be done about it.

use std::time::Duration;

use dispatchd_domain::Error;
use dispatchd_net::SendError;

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) kind: Kind,
    pub(crate) cause: String,
    /// The platform's own name for it, if it has one.
    pub(crate) code: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It was not made, or not taken, for a rate limit.
    Later(Duration),
    /// It had no effect, and may work the next time.
    Transient,
    /// It may have had its effect.
    Unknown,
    /// The platform would take it without its markup.
    Content,
    Permanent,
}

impl Kind {
    pub(crate) fn because(self, cause: impl Into<String>) -> Failure {
        Failure { kind: self, cause: cause.into(), code: String::new() }
    }
}

impl Failure {
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.kind, Kind::Content | Kind::Permanent)
    }
}

/// For a step that can be done without: it is given up if it can never work.
pub(crate) fn unless_final<T>(doing: &str, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(failure) if failure.is_final() => {
            tracing::info!(cause = failure.cause, "{doing} did not work");
            Ok(None)
        }
        other => other.map(Some),
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.code.is_transient() { Kind::Transient } else { Kind::Permanent }
            .because(error.message)
    }
}

impl From<SendError> for Failure {
    fn from(SendError { error, may_have_arrived }: SendError) -> Self {
        if may_have_arrived { Kind::Unknown } else { Kind::Transient }.because(error.message)
    }
}
