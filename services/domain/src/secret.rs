//! Secrets: their names, their values and where they may go.

use std::{collections::BTreeSet, fmt, str::FromStr};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use url::{Position, Url};

use crate::{Code, Error, Result, abridge};

/// The NAME in `${keys.NAME}`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretName(String);

impl SecretName {
    /// The name of something that dispatchd itself keeps. No file or command can name it, since it has a colon.
    pub fn internal(kind: &str, of: &str) -> Self {
        Self(format!("{kind}:{of}"))
    }

    pub fn of_stored(name: &str) -> Result<Self> {
        name.split_once(':').map_or_else(|| name.parse(), |(kind, of)| Ok(Self::internal(kind, of)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SecretName {
    type Err = Error;

    /// The error does not quote the text, which may be a value that was typed in the wrong place.
    fn from_str(text: &str) -> Result<Self> {
        let fits = text.len() <= 128
            && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        fits.then(|| Self(text.to_owned())).ok_or_else(|| {
            Code::InvalidInput.because(
                "A secret's name is up to 128 of A-Z, a-z, 0-9, _ and -, and starts with a letter.",
            )
        })
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// It cannot be printed or serialized, and its memory is wiped when it is dropped.
#[derive(Clone, Debug)]
pub struct SecretValue(SecretString);

impl SecretValue {
    pub const MAX_BYTES: usize = 64 << 10;

    /// Takes text as `echo` or an editor gives it. One line loses the white space around it.
    /// Several stay whole, since some readers of PEM need the last line end.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let refuse = |cause: &str| Code::InvalidInput.because(format!("A secret's value {cause}."));
        if bytes.len() > Self::MAX_BYTES {
            return Err(Code::TooLarge.because("A secret's value is at most 64 KiB."));
        }
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| refuse("must be UTF-8 text. Put anything else in base64"))?;
        let text = text.trim_start_matches('\u{feff}');
        let line = text.trim();
        if line.is_empty() {
            return Err(refuse("cannot be empty"));
        }
        Ok(Self(if line.contains('\n') { text } else { line }.into()))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

/// For noticing that a credential has changed. It is not in constant time.
impl PartialEq for SecretValue {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

/// A scheme, a host and a port, in the one spelling that browsers use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Origin(String);

/// The URL standard gives these no origin.
const MAIL_SCHEMES: [&str; 4] = ["smtp", "smtps", "imap", "imaps"];

impl From<&Url> for Origin {
    fn from(url: &Url) -> Self {
        match MAIL_SCHEMES.contains(&url.scheme()) {
            true => Self(
                format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort])
                    .to_lowercase(),
            ),
            false => Self(url.origin().ascii_serialization()),
        }
    }
}

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match Url::parse(text.trim()) {
            Ok(url)
                if (matches!(url.scheme(), "http" | "https")
                    || MAIL_SCHEMES.contains(&url.scheme()))
                    && url.has_host()
                    && !text.contains(['*', ',']) =>
            {
                Ok(Self::from(&url))
            }
            _ => Err(Code::InvalidInput.because(format!(
                "{:?} is not one origin. Write it like https://pay.example.com, with no wildcard.",
                abridge(text, 200)
            ))),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The secrets that an action or a model needs, and where they will be sent.
#[derive(Clone, Debug, Default)]
pub struct SecretNeed {
    pub names: BTreeSet<SecretName>,
    /// `None` for a command, which is the operator's own program, and for a database's URL.
    pub origin: Option<Origin>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_loses_its_end_and_several_stay_whole() {
        let pem = "-----BEGIN KEY-----\r\nabc\r\n-----END KEY-----\r\n";
        for (given, kept) in [
            ("key", "key"),
            ("key\n", "key"),
            ("\u{feff}key\r\n\r\n", "key"),
            (" a key \n \n", "a key"),
            (pem, pem),
        ] {
            assert_eq!(SecretValue::from_bytes(given.as_bytes()).unwrap().expose(), kept);
        }
        for refused in [&b" \n"[..], b"a\0b", b"\xff\xfek\0", &[b'a'; SecretValue::MAX_BYTES + 1]] {
            assert!(SecretValue::from_bytes(refused).is_err());
        }
    }

    #[test]
    fn an_origin_has_one_spelling() {
        for text in ["https://pay.example.com", " HTTPS://Pay.Example.com:443/v1?a=b"] {
            assert_eq!(text.parse::<Origin>().unwrap().to_string(), "https://pay.example.com");
        }
        for text in ["pay.example.com", "https://*.example.com", "file:///x", "https://a,https://b"]
        {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }
}
