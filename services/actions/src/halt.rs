//! Why a call has given no result.

use dispatchd_domain::{Error, Question};
use serde_json::Value;

/// But for a failure, the call is to be run again once a person has helped.
#[derive(Debug)]
pub enum Halt {
    Failed(Error),
    SignIn {
        connection: String,
        /// The `WWW-Authenticate` header with which it has refused, if it has.
        challenge: String,
    },
    Asks {
        question: Question,
        /// Whether it has a link, which is most likely the person's own.
        is_private: bool,
        /// For [`crate::Call::resume`].
        interview: Box<Value>,
    },
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Halt {
    pub(crate) fn sign_in(connection: &str, challenge: &str) -> Self {
        Self::SignIn { connection: connection.to_owned(), challenge: challenge.to_owned() }
    }

    /// Whether a service's answer means that a sign-in would help.
    pub(crate) fn challenge_in(response: &dispatchd_net::Response) -> Option<&str> {
        let challenge = response.header("www-authenticate").unwrap_or_default();
        let status = response.status().as_u16();
        (status == 401 || (status == 403 && lacks_scope(challenge))).then_some(challenge)
    }
}

pub(crate) fn lacks_scope(challenge: &str) -> bool {
    challenge.contains("insufficient_scope")
}
