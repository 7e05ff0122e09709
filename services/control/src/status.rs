//! Our errors as gRPC's, and back.

use dispatchd_domain::{Code, Error, cause_chain};
use dispatchd_net::grpc::status;
use tonic::Status;
use tonic_types::StatusExt;

const DOMAIN: &str = "dispatchd";

pub(crate) fn status_of(error: Error) -> Status {
    status(grpc_code(error.code), &error, [(DOMAIN, error.code.as_str())])
}

fn grpc_code(code: Code) -> tonic::Code {
    use tonic::Code as Grpc;
    match code {
        Code::InvalidInput | Code::TooLarge | Code::UnsupportedMedia => Grpc::InvalidArgument,
        Code::Unauthenticated => Grpc::Unauthenticated,
        Code::Forbidden | Code::SecretDenied | Code::NotApproved | Code::SignInRequired => {
            Grpc::PermissionDenied
        }
        Code::NotFound | Code::TaskNotFound => Grpc::NotFound,
        Code::AlreadyExists => Grpc::AlreadyExists,
        Code::Conflict => Grpc::Aborted,
        Code::Declared
        | Code::NotPending
        | Code::TaskNotCancelable
        | Code::VaultSealed
        | Code::Misconfigured => Grpc::FailedPrecondition,
        Code::MethodNotAllowed | Code::Unsupported => Grpc::Unimplemented,
        Code::QueueFull | Code::LimitReached => Grpc::ResourceExhausted,
        Code::Canceled => Grpc::Cancelled,
        Code::ActionTimedOut => Grpc::DeadlineExceeded,
        Code::ModelUnavailable | Code::StoreUnavailable | Code::Unreachable | Code::Paused => {
            Grpc::Unavailable
        }
        Code::ActionFailed
        | Code::OutcomeUnknown
        | Code::RemoteFailed
        | Code::ModelDenied
        | Code::ModelRejected => Grpc::Unknown,
        Code::Internal => Grpc::Internal,
    }
}

/// The error that a server sent, or else what went wrong on the way to it.
pub fn error_of(status: Status) -> Error {
    let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN);
    if let Some(info) = info {
        let code = Code::ALL.iter().find(|code| code.as_str() == info.reason);
        return code.unwrap_or(&Code::Internal).because(status.message());
    }
    let cause = std::error::Error::source(&status).map_or(status.message().to_owned(), cause_chain);
    match status.code() {
        tonic::Code::OutOfRange => {
            Code::TooLarge.because(format!("The request is too large: {cause}"))
        }
        _ => Code::Unreachable.because(format!(
            "The admin API did not answer: {cause}. Check that the address is its gRPC port, and \
             whether it takes TLS (https://) and a client certificate."
        )),
    }
}
