//! Why a call to a remote agent did not work, by what is to be done about it.

use std::time::Duration;

use dispatchd_a2a::{RpcError, wire::error_code};
use dispatchd_domain::{Code, Error};
use dispatchd_net::SendError;

/// Its message is a clause about the agent, such as "it answered 502".
#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    pub error: Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It had no effect, and may work the next time.
    Unsent,
    /// The same, after this long.
    Busy(Duration),
    /// It may have had its effect, and may work the next time.
    Unsure,
    /// The credential is not taken.
    Unauthenticated,
    /// The agent itself says that there is no such task, or that the task is past this.
    Moot,
    Refused,
}

impl Kind {
    pub fn because(self, cause: impl Into<String>) -> Fault {
        Fault { kind: self, error: Code::RemoteFailed.because(cause) }
    }

    /// A proxy's 404 is told from the agent's by having no error in its body.
    pub(crate) fn of_status(status: u16, has_error: bool, retry_after: Option<Duration>) -> Self {
        match status {
            400 | 404 | 409 if has_error => Self::Moot,
            401 => Self::Unauthenticated,
            429 => retry_after.map_or(Self::Unsent, Self::Busy),
            408 | 500.. => Self::Unsure,
            _ => Self::Refused,
        }
    }
}

impl Fault {
    pub fn refused(error: Error) -> Self {
        Self { kind: Kind::Refused, error }
    }

    pub fn may_pass(&self) -> bool {
        matches!(self.kind, Kind::Unsent | Kind::Busy(_) | Kind::Unsure)
    }

    /// The body is not quoted: it may be a page from a server that was never meant to be read here.
    pub(crate) fn off_spec(expected: &str) -> Self {
        Kind::Refused.because(format!("its answer is not {expected}"))
    }

    /// For a response that has begun.
    pub(crate) fn broken(error: Error) -> Self {
        if error.code == Code::TooLarge { Kind::Refused } else { Kind::Unsure }
            .because(error.message)
    }
}

impl From<SendError> for Fault {
    fn from(SendError { error, may_have_arrived }: SendError) -> Self {
        match error.code.is_transient() {
            true if may_have_arrived => Kind::Unsure.because(error.message),
            true => Kind::Unsent.because(error.message),
            false => Self::refused(error),
        }
    }
}

impl From<RpcError> for Fault {
    fn from(RpcError { code, cause }: RpcError) -> Self {
        let kind = match code {
            error_code::INTERNAL_ERROR => Kind::Unsure,
            error_code::TASK_NOT_FOUND
            | error_code::TASK_NOT_CANCELABLE
            | error_code::UNSUPPORTED_OPERATION => Kind::Moot,
            _ => Kind::Refused,
        };
        kind.because(format!("it answered with the error {code}: {cause}"))
    }
}
