//! Our errors as HTTP's.

use std::fmt;

use actix_web::{
    HttpResponse, HttpResponseBuilder, ResponseError,
    http::{StatusCode, header},
};
use dispatchd_domain::{Code, Error};
use serde_json::json;

const RETRY_AFTER_SECONDS: &str = "2";

#[derive(Debug)]
pub struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        status(self.0.code)
    }

    fn error_response(&self) -> HttpResponse {
        head(self.0.code).json(json!({ "error": self.0 }))
    }
}

/// The status, and the headers that go with it.
pub fn head(code: Code) -> HttpResponseBuilder {
    let mut response = HttpResponse::build(status(code));
    if code.is_transient() {
        response.insert_header((header::RETRY_AFTER, RETRY_AFTER_SECONDS));
    }
    match code {
        Code::Unauthenticated => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
        Code::MethodNotAllowed => response.insert_header((header::ALLOW, "POST")),
        _ => &mut response,
    };
    response
}

pub(crate) fn status(code: Code) -> StatusCode {
    match code {
        Code::InvalidInput | Code::TaskNotCancelable | Code::Unsupported | Code::LimitReached => {
            StatusCode::BAD_REQUEST
        }
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::Forbidden | Code::SecretDenied | Code::NotApproved | Code::SignInRequired => {
            StatusCode::FORBIDDEN
        }
        Code::NotFound | Code::TaskNotFound => StatusCode::NOT_FOUND,
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::Canceled
        | Code::AlreadyExists
        | Code::Conflict
        | Code::Declared
        | Code::NotPending => StatusCode::CONFLICT,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::UnsupportedMedia => StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Code::QueueFull => StatusCode::TOO_MANY_REQUESTS,
        Code::VaultSealed | Code::Misconfigured | Code::Internal => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        Code::ActionFailed
        | Code::OutcomeUnknown
        | Code::RemoteFailed
        | Code::ModelDenied
        | Code::ModelRejected => StatusCode::BAD_GATEWAY,
        Code::ModelUnavailable | Code::StoreUnavailable | Code::Unreachable | Code::Paused => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        Code::ActionTimedOut => StatusCode::GATEWAY_TIMEOUT,
    }
}
