//! Headers from text.

use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Code, Result};
use dispatchd_net::{HeaderMap, sensitive_header};

/// A later one replaces an earlier one of the same name.
pub fn header_map<'a>(pairs: impl Iterator<Item = (&'a str, String)>) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let (name, value) = sensitive_header(name, &encoded(name, value)).ok_or_else(|| {
            Code::InvalidInput.because(format!(
                "the header {name} cannot hold a line break or a control character, from the input or from a secret"
            ))
        })?;
        headers.insert(name, value);
    }
    Ok(headers)
}

/// `Basic user:password` is put into base64, which has no colon. So the vault can hold the password itself.
fn encoded(name: &str, value: String) -> String {
    match value
        .strip_prefix("Basic ")
        .filter(|pair| pair.contains(':') && name.eq_ignore_ascii_case("authorization"))
    {
        Some(pair) => format!("Basic {}", STANDARD.encode(pair)),
        None => value,
    }
}
