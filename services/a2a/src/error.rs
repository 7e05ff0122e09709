//! Our errors as A2A's, and back.

use a2a::{error_code as rpc, errordetails};
use dispatchd_domain::{Code, Error, abridge};
use serde_json::{Value, json};

use crate::{Dialect, dialect::camel_name};

/// JSON-RPC's code for a server's own errors, where A2A has none.
const SERVER_ERROR: i32 = -32000;
const DOMAIN: &str = "dispatchd";
const QUOTE_BYTES: usize = 2000;

#[derive(Debug)]
pub struct RpcError {
    pub code: i32,
    pub cause: Error,
}

impl RpcError {
    /// For the faults that only the protocol has a code for.
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, cause: Code::InvalidInput.because(message) }
    }

    /// The domain and the reason of each `ErrorInfo`: A2A's if it has one for this, and ours.
    pub fn reasons(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let theirs = (self.code != SERVER_ERROR)
            .then(|| (errordetails::PROTOCOL_DOMAIN, a2a::error_reason(self.code)));
        theirs.into_iter().chain([(DOMAIN, self.cause.code.as_str())])
    }

    /// The HTTP status and the gRPC status, where the specification lays them down.
    pub fn statuses(&self) -> Option<(u16, &'static str)> {
        match self.code {
            rpc::TASK_NOT_FOUND => Some((404, "NOT_FOUND")),
            rpc::METHOD_NOT_FOUND => Some((404, "UNIMPLEMENTED")),
            rpc::TASK_NOT_CANCELABLE | rpc::UNSUPPORTED_OPERATION | rpc::VERSION_NOT_SUPPORTED => {
                Some((400, "FAILED_PRECONDITION"))
            }
            rpc::CONTENT_TYPE_NOT_SUPPORTED => Some((400, "INVALID_ARGUMENT")),
            _ => None,
        }
    }

    /// The body of a refusal over HTTP+JSON.
    pub fn to_rest(&self, dialect: Dialect, (http, grpc): (u16, &str)) -> Value {
        let message = &self.cause.message;
        if dialect == Dialect::Current {
            return json!({ "error": { "code": http, "status": grpc, "message": message, "details": self.details() } });
        }
        // 0.3 lays down no body. The JavaScript SDK reads the code, and the Python SDK the type.
        let reason = a2a::error_reason(self.code).to_lowercase();
        let kind = camel_name(&format!("_{}_error", reason.trim_end_matches("_error")));
        json!({ "code": self.code, "type": kind, "message": message })
    }

    pub(crate) fn to_wire(&self) -> Value {
        json!({ "code": self.code, "message": self.cause.message, "data": self.details() })
    }

    /// Reads an error of JSON-RPC, of HTTP+JSON or of our own routes.
    pub fn from_wire(error: &Value) -> Self {
        let details =
            ["data", "details"].into_iter().filter_map(|key| error[key].as_array()).flatten();
        let mut ours =
            details.filter(|detail| detail["domain"] == DOMAIN).map(|detail| &detail["reason"]);
        let reason = ours.next().unwrap_or(&error["code"]);
        let code = Code::ALL.iter().find(|code| reason == code.as_str());
        let message = error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned);
        Self {
            code: error["code"]
                .as_i64()
                .and_then(|code| code.try_into().ok())
                .unwrap_or(SERVER_ERROR),
            cause: code.unwrap_or(&Code::Internal).because(abridge(&message, QUOTE_BYTES)),
        }
    }

    fn details(&self) -> Value {
        let info = |(domain, reason)| json!({ "@type": errordetails::ERROR_INFO_TYPE, "reason": reason, "domain": domain });
        self.reasons().map(info).collect()
    }
}

impl From<Error> for RpcError {
    fn from(cause: Error) -> Self {
        let code = match cause.code {
            Code::InvalidInput => rpc::INVALID_PARAMS,
            Code::TooLarge | Code::MethodNotAllowed => rpc::INVALID_REQUEST,
            Code::TaskNotFound => rpc::TASK_NOT_FOUND,
            Code::TaskNotCancelable => rpc::TASK_NOT_CANCELABLE,
            Code::Unsupported => rpc::UNSUPPORTED_OPERATION,
            Code::UnsupportedMedia => rpc::CONTENT_TYPE_NOT_SUPPORTED,
            Code::Unauthenticated
            | Code::Forbidden
            | Code::NotFound
            | Code::AlreadyExists
            | Code::Declared
            | Code::SecretDenied
            | Code::Conflict
            | Code::NotPending
            | Code::NotApproved
            | Code::SignInRequired
            | Code::QueueFull
            | Code::LimitReached => SERVER_ERROR,
            Code::ActionFailed
            | Code::ActionTimedOut
            | Code::OutcomeUnknown
            | Code::RemoteFailed
            | Code::Canceled
            | Code::ModelUnavailable
            | Code::ModelDenied
            | Code::ModelRejected
            | Code::StoreUnavailable
            | Code::Unreachable
            | Code::Paused
            | Code::VaultSealed
            | Code::Misconfigured
            | Code::Internal => rpc::INTERNAL_ERROR,
        };
        Self { code, cause }
    }
}
