//! Why one attempt failed, and what to do about it.

use std::time::Duration;

use dispatchd_domain::{Redactor, Usage, abridge};
use dispatchd_net::Response;
use serde_json::Value;

const MAX_ERROR_BYTES: usize = 64 << 10;

/// Each holds the rest of a sentence that starts with the model's name.
#[derive(Debug)]
pub(crate) enum Failure {
    /// Worth another attempt.
    Passing { cause: String, wait: Option<Duration> },
    /// The provider no longer accepts the thinking that we replayed.
    StaleThinking(String),
    /// The key, the account or the address is wrong.
    Denied(String),
    /// This prompt will get no answer.
    Rejected(String),
    /// With what has been billed all the same.
    Overflow(String, Usage),
    /// The output limit came before anything that can be used.
    CutShort(Usage),
}

impl Failure {
    pub(crate) fn passing(cause: impl Into<String>) -> Self {
        Self::Passing { cause: cause.into(), wait: None }
    }

    pub(crate) fn refused(reason: &str) -> Self {
        Self::Rejected(format!("declined to answer ({})", abridge(reason, 300)))
    }

    /// From a response whose status is not a success.
    pub(crate) async fn of_response(response: Response, redactor: &Redactor) -> Self {
        let (status, wait) = (response.status().as_u16(), response.retry_after());
        let should_retry = response.header("x-should-retry").and_then(|value| value.parse().ok());
        let mut text = match response.bytes(MAX_ERROR_BYTES).await {
            Ok(body) => String::from_utf8_lossy(&body).into_owned(),
            Err(error) => error.message,
        };
        redactor.text(&mut text);
        let body = serde_json::from_str(&text).unwrap_or(Value::String(text));
        // Gemini sometimes wraps its error in a list.
        let body = body.get(0).unwrap_or(&body);
        let error = body.get("error").unwrap_or(body);
        match (Self::classify(status, error, wait), should_retry) {
            (Self::Passing { cause, .. }, Some(false)) => Self::Denied(cause),
            (Self::Denied(cause) | Self::Rejected(cause), Some(true)) => {
                Self::Passing { cause, wait }
            }
            (failure, _) => failure,
        }
    }

    /// From an error inside a stream that began well.
    pub(crate) fn of_event(error: &Value) -> Self {
        let named = |name: &str| error["type"] == name || error["code"] == name;
        let status = match error["code"].as_u64().and_then(|code| u16::try_from(code).ok()) {
            Some(status @ 400..600) => status,
            _ if ["invalid_request_error", "invalid_prompt", "context_length_exceeded"]
                .into_iter()
                .any(named) =>
            {
                400
            }
            _ => 500,
        };
        Self::classify(status, error, None)
    }

    fn classify(status: u16, error: &Value, wait: Option<Duration>) -> Self {
        let whole = error.to_string();
        let message = error["message"].as_str().or(error.as_str()).unwrap_or(&whole);
        let cause = format!("answered {status}: {}", abridge(message, 400).trim_end_matches('.'));
        let lower = whole.to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
        match status {
            // A spending cap comes as a 429 too, and no wait will lift it.
            _ if mentions(OUT_OF_CREDIT) => Self::Denied(cause),
            408 | 409 | 429 | 500.. => {
                Self::Passing { cause, wait: wait.or_else(|| gemini_retry_delay(error)) }
            }
            413 => Self::Overflow(cause, Usage::default()),
            400 | 422 if mentions(OVERFLOW) => Self::Overflow(cause, Usage::default()),
            400 if mentions(&["api_key_invalid"]) => Self::Denied(cause),
            400 | 422 if mentions(STALE_THINKING) => Self::StaleThinking(cause),
            400 | 422 => Self::Rejected(cause),
            _ => Self::Denied(format!("{cause}. Check its apiKey, baseUrl and name")),
        }
    }
}

const OUT_OF_CREDIT: &[&str] = &[
    "spend_limit",
    "insufficient_quota",
    "credit_balance_exhausted",
    "credit balance is too low",
    "billing_not_active",
    "api usage limits",
    // Gemini's, where its free tier is not offered and billing is off.
    "failed_precondition",
];

const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "context_length_exceeded",
    "exceeds the context window",
    "maximum context length",
    "input token count",
    "exceed_context_size",
    "exceed context limit",
    "maximum prompt length",
    "input is too long",
    "reduce the length of the messages",
    "context length of only",
    "greater than the context length",
    "tokens + `max_new_tokens` must be",
];

const STALE_THINKING: &[&str] = &[
    "bound to a different conversation",
    "signature",
    "encrypted_content",
    "encrypted content",
    "reasoning",
];

fn gemini_retry_delay(error: &Value) -> Option<Duration> {
    let delay =
        error["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}
