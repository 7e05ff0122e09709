//! Refusals in OAuth's own words.

use dispatchd_domain::{Code, Error};

#[derive(Debug)]
pub struct OAuthError {
    /// The standard's name for it.
    pub name: &'static str,
    pub cause: Error,
}

impl OAuthError {
    pub fn new(name: &'static str, cause: impl Into<String>) -> Self {
        Self { name, cause: Code::InvalidInput.because(cause) }
    }
}

impl From<Error> for OAuthError {
    fn from(cause: Error) -> Self {
        let name = match cause.code {
            code if code.is_transient() => "temporarily_unavailable",
            Code::Internal => "server_error",
            _ => "invalid_request",
        };
        Self { name, cause }
    }
}
