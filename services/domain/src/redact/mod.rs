//! Removing known secrets from what a service sends back.

mod view;

use std::{fmt, ops::Range};

use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use self::view::View;

const MARK: &str = "[redacted]";

/// Anything shorter turns up in ordinary text.
const MIN_TELLING_BYTES: usize = 6;

/// A part of a JSON secret that is this long is taken for a secret too.
const MIN_TELLING_LEAF_BYTES: usize = 16;

/// A text is searched a window at a time, since its views take many times its own memory.
const WINDOW_BYTES: usize = 128 << 10;
/// Windows overlap by enough for a secret that its encodings have made this many times longer.
const MAX_SWELLING: usize = 16;

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// `text` as one value in a URL.
pub fn percent_encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Finds a secret under any layers of JSON and URL escapes, with one layer of base64 among them.
#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Vec<Sought>,
}

#[derive(Clone)]
struct Sought {
    exact: String,
    /// `None` if too little of it is left in that form to tell it by.
    folded: Option<Vec<u8>>,
}

impl Redactor {
    pub fn add(&mut self, secret: &str) {
        self.seek(secret);
        // A service may echo one field of a key that is JSON, and a long number is read as a float.
        let mut parts = Vec::from_iter(serde_json::from_str::<Value>(secret));
        while let Some(part) = parts.pop() {
            match part {
                Value::Array(items) => parts.extend(items),
                Value::Object(fields) => parts.extend(fields.into_values()),
                Value::String(text) if text.len() >= MIN_TELLING_LEAF_BYTES => self.seek(&text),
                Value::Number(number) if number.to_string().len() >= MIN_TELLING_LEAF_BYTES => {
                    self.seek(&number.to_string())
                }
                _ => {}
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    fn seek(&mut self, secret: &str) {
        let exact = secret.trim();
        if !exact.is_empty() && self.secrets.iter().all(|known| known.exact != exact) {
            let folded = Some(View::unescaped(exact.as_bytes()).folded().bytes);
            let folded = folded.filter(|folded| folded.len() >= MIN_TELLING_BYTES);
            self.secrets.push(Sought { exact: exact.to_owned(), folded });
        }
    }

    /// For a value that only its name suggests to be a secret. A short one is not taken for one.
    pub fn add_if_telling(&mut self, suspect: &str) {
        if suspect.len() >= MIN_TELLING_BYTES {
            self.add(suspect);
        }
    }

    pub fn text(&self, text: &mut String) {
        let mut found = self.find(text);
        if found.is_empty() {
            return;
        }
        found.sort_unstable_by_key(|span| span.start);
        let (mut clean, mut done) = (String::new(), 0);
        for Range { start, end } in found {
            if start >= done {
                clean += &text[done..start];
                clean += MARK;
            }
            done = done.max(end);
        }
        *text = clean + &text[done..];
    }

    /// Overwrites each secret and keeps the length, for bytes that are passed on as they come. Gives
    /// how many at the end must be shown to it again with the next, since a secret may begin there.
    pub fn mask(&self, bytes: &mut [u8]) -> usize {
        self.find_in(bytes).into_iter().for_each(|span| bytes[span].fill(b'*'));
        self.overlap().min(bytes.len())
    }

    pub fn json(&self, value: &mut Value) {
        // A secret that is itself JSON, as a service account's key is, lies in no one leaf.
        let is_json = |secret: &&Sought| secret.exact.starts_with(['{', '[']);
        let structured = Self { secrets: self.secrets.iter().filter(is_json).cloned().collect() };
        if !structured.is_empty() {
            structured.whole(value);
        }
        if !self.is_empty() {
            self.leaves(value);
        }
    }

    fn leaves(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.leaves(item)),
            Value::Object(fields) => {
                for (mut key, mut field) in std::mem::take(fields) {
                    self.text(&mut key);
                    self.leaves(&mut field);
                    fields.insert(key, field);
                }
            }
            Value::Number(_) => self.whole(value),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Turns the value into text, if its text holds a secret.
    fn whole(&self, value: &mut Value) {
        let mut text = value.to_string();
        if !value.is_string() && !self.find(&text).is_empty() {
            self.text(&mut text);
            *value = text.into();
        }
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let overlap = self.overlap();
        let (stride, mut found) = (WINDOW_BYTES.max(overlap), Vec::new());
        for at in (0..text.len()).step_by(stride) {
            let window = &text.as_bytes()[at..text.len().min(at + stride + overlap)];
            found.extend(self.find_in(window).into_iter().map(|span| {
                text.floor_char_boundary(at + span.start)..text.ceil_char_boundary(at + span.end)
            }));
        }
        found
    }

    fn overlap(&self) -> usize {
        self.secrets.iter().map(|secret| secret.exact.len()).max().unwrap_or_default()
            * MAX_SWELLING
    }

    fn find_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        for Sought { exact, folded } in &self.secrets {
            found.extend(places(text, exact.as_bytes()));
            if folded.is_none() {
                let quoted = Value::from(exact.as_str()).to_string();
                for escaped in [&quoted[1..quoted.len() - 1], &percent_encoded(exact)] {
                    found.extend(places(text, escaped.as_bytes()));
                }
            }
        }

        let shortest =
            |secret: &Sought| secret.folded.as_ref().map_or(secret.exact.len(), Vec::len);
        if self.secrets.iter().any(|secret| shortest(secret) <= text.len()) {
            let unescaped = View::unescaped(text);
            for decoded in unescaped.base64_decodings() {
                // Most of a decoding is noise, in which a short secret would be found by chance.
                let telling =
                    self.secrets.iter().filter(|secret| secret.exact.len() >= MIN_TELLING_BYTES);
                let exact =
                    telling.flat_map(|secret| places(&decoded.bytes, secret.exact.as_bytes()));
                let escaped = self.find_folded(View::unescaped(&decoded.bytes));
                found.extend(exact.chain(escaped).map(|span| decoded.source(span)));
            }
            found.extend(self.find_folded(unescaped));
        }
        found
    }

    fn find_folded(&self, unescaped: View) -> Vec<Range<usize>> {
        let view = unescaped.folded();
        let sought = self.secrets.iter().filter_map(|secret| secret.folded.as_ref());
        sought
            .flat_map(|folded| places(&view.bytes, folded))
            .map(|span| view.source(span))
            .collect()
    }
}

fn places<'a>(bytes: &'a [u8], sought: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    memmem::find_iter(bytes, sought).map(|at| at..at + sought.len())
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
