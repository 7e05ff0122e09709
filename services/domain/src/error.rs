//! One error type for everything that reaches a person or a model.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A stable code for programs, and a sentence that names the cause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
}

macro_rules! codes {
    ($($variant:ident = $name:literal,)*) => {
        /// The kinds of failure. `docs/errors.md` gives the remedy for each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Code {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    InvalidInput = "INVALID_INPUT",
    TooLarge = "TOO_LARGE",
    Unauthenticated = "UNAUTHENTICATED",
    Forbidden = "FORBIDDEN",
    NotFound = "NOT_FOUND",
    AlreadyExists = "ALREADY_EXISTS",
    Conflict = "CONFLICT",
    Declared = "DECLARED",
    MethodNotAllowed = "METHOD_NOT_ALLOWED",
    TaskNotFound = "TASK_NOT_FOUND",
    TaskNotCancelable = "TASK_NOT_CANCELABLE",
    NotPending = "NOT_PENDING",
    NotApproved = "NOT_APPROVED",
    SignInRequired = "SIGN_IN_REQUIRED",
    Unsupported = "UNSUPPORTED",
    UnsupportedMedia = "UNSUPPORTED_MEDIA",
    QueueFull = "QUEUE_FULL",
    LimitReached = "LIMIT_REACHED",
    SecretDenied = "SECRET_DENIED",
    VaultSealed = "VAULT_SEALED",
    ActionFailed = "ACTION_FAILED",
    ActionTimedOut = "ACTION_TIMED_OUT",
    OutcomeUnknown = "OUTCOME_UNKNOWN",
    RemoteFailed = "REMOTE_FAILED",
    Canceled = "CANCELED",
    ModelUnavailable = "MODEL_UNAVAILABLE",
    ModelDenied = "MODEL_DENIED",
    ModelRejected = "MODEL_REJECTED",
    StoreUnavailable = "STORE_UNAVAILABLE",
    Unreachable = "UNREACHABLE",
    Paused = "PAUSED",
    Misconfigured = "MISCONFIGURED",
    Internal = "INTERNAL",
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into() }
    }

    /// Whether the same request may succeed later with nothing changed.
    pub fn is_transient(self) -> bool {
        match self {
            Self::QueueFull
            | Self::ModelUnavailable
            | Self::StoreUnavailable
            | Self::Unreachable
            | Self::Paused => true,
            Self::InvalidInput
            | Self::TooLarge
            | Self::Unauthenticated
            | Self::Forbidden
            | Self::NotFound
            | Self::AlreadyExists
            | Self::Conflict
            | Self::Declared
            | Self::SecretDenied
            | Self::VaultSealed
            | Self::MethodNotAllowed
            | Self::TaskNotFound
            | Self::TaskNotCancelable
            | Self::NotPending
            | Self::NotApproved
            | Self::SignInRequired
            | Self::Unsupported
            | Self::UnsupportedMedia
            | Self::LimitReached
            | Self::ActionFailed
            | Self::ActionTimedOut
            | Self::OutcomeUnknown
            | Self::RemoteFailed
            | Self::Canceled
            | Self::ModelDenied
            | Self::ModelRejected
            | Self::Misconfigured
            | Self::Internal => false,
        }
    }
}

impl Error {
    /// Puts what was being done in front of the cause.
    #[must_use]
    pub fn context(self, doing: impl std::fmt::Display) -> Self {
        self.code.because(format!("{doing}: {}", self.message))
    }
}
