//! The fields that many messages share, to and from ours.

use std::time::SystemTime;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use dispatchd_domain::{Code, Error, Page, Paging, Period, Result, Timestamp};

use crate::v1;

const DEFAULT_PAGE_SIZE: u16 = 50;
const MAX_PAGE_SIZE: u16 = 1000;

/// In proto3, a string that was not given is empty.
pub(crate) fn given(field: &str) -> Option<&str> {
    Some(field).filter(|text| !text.is_empty())
}

pub(crate) fn owned(field: &str) -> Option<String> {
    given(field).map(str::to_owned)
}

pub(crate) fn texts(items: impl IntoIterator<Item: ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

pub(crate) fn paging(page_size: i32, page_token: &str) -> Result<Paging> {
    let size = match page_size {
        ..0 => return Err(Code::InvalidInput.because("`page_size` cannot be negative.")),
        0 => DEFAULT_PAGE_SIZE,
        size => u16::try_from(size).map_or(MAX_PAGE_SIZE, |size| size.min(MAX_PAGE_SIZE)),
    };
    let decode = |token| String::from_utf8(BASE64.decode(token).ok()?).ok();
    let after = given(page_token).map(|token| decode(token).ok_or_else(Paging::foreign_token));
    Ok(Paging { size, after: after.transpose()? })
}

/// The items, and the token for the next page.
pub(crate) fn page<T, U>(page: Page<T>, convert: impl FnMut(T) -> U) -> (Vec<U>, String) {
    let Page { items, next } = page.map(convert);
    (items, next.map(|key| BASE64.encode(key)).unwrap_or_default())
}

pub(crate) fn time(at: Timestamp) -> prost_types::Timestamp {
    SystemTime::from(at).into()
}

pub(crate) fn period(
    start: Option<prost_types::Timestamp>,
    end: Option<prost_types::Timestamp>,
) -> Result<Period> {
    let read = |time| {
        SystemTime::try_from(time)
            .map(Timestamp::from)
            .map_err(|error| Code::InvalidInput.because(format!("A time is not valid: {error}")))
    };
    let (start, end) = (start.map(read).transpose()?, end.map(read).transpose()?);
    if start.zip(end).is_some_and(|(start, end)| start >= end) {
        return Err(Code::InvalidInput.because(
            "The period is empty: it must start before it ends, and a date means its first moment.",
        ));
    }
    Ok(Period { start, end })
}

pub(crate) fn number(count: impl TryInto<i64>) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn unknown_value(field: &str) -> Error {
    Code::InvalidInput.because(format!("`{field}` has a value that this server does not know."))
}

pub(crate) fn failure(error: &Error) -> v1::Failure {
    v1::Failure { code: error.code.as_str().to_owned(), message: error.message.clone() }
}
