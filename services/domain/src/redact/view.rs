//! A text with its encodings undone, which still knows where each byte came from.
//!
//! Encoders disagree on what to escape, and a text may have been through several. So we do not
//! guess at a secret's spellings, but bring it and the text to a form in which all are the same.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::STANDARD};

pub(super) struct View {
    pub(super) bytes: Vec<u8>,
    /// For each of `bytes`, the part of the text that it came from.
    sources: Vec<Range<u32>>,
}

impl View {
    /// With the escapes of JSON and of URLs undone, however deeply they are nested.
    pub(super) fn unescaped(text: &[u8]) -> Self {
        let mut view = Self::with_room(text.len());
        for (at, byte) in (0..u32::MAX).zip(text) {
            view.push(*byte, at..at + 1);
        }
        view
    }

    /// Without what is still spelt in more than one way: a form's `+` is a space, JSON may be laid
    /// out anew, and `\\` stands before whatever an encoder likes.
    pub(super) fn folded(self) -> Self {
        self.filter_map(|byte| {
            (!byte.is_ascii_whitespace() && !b"\\+".contains(&byte)).then_some(byte)
        })
    }

    /// All of base64's digits, in either alphabet and across line breaks, decoded from each of the
    /// four places at which a group can begin. Whatever the text holds in base64 is in one of them.
    pub(super) fn base64_decodings(&self) -> impl Iterator<Item = Self> + use<> {
        let digits = self.filter_map(|byte| match byte {
            b'+' | b'-' => Some(b'+'),
            b'/' | b'_' => Some(b'/'),
            _ => byte.is_ascii_alphanumeric().then_some(byte),
        });
        (0..4).filter_map(move |skipped| {
            let (mut groups, sources) =
                (digits.bytes.get(skipped..)?.to_vec(), &digits.sources[skipped..]);
            groups.resize(groups.len().next_multiple_of(4), b'A');
            let mut bytes = STANDARD.decode(groups).ok()?;
            bytes.truncate(sources.len() * 6 / 8);
            let source = |n: usize| sources[n * 8 / 6].start..sources[n * 8 / 6 + 1].end;
            Some(Self { sources: (0..bytes.len()).map(source).collect(), bytes })
        })
    }

    pub(super) fn source(&self, span: Range<usize>) -> Range<usize> {
        self.sources[span.start].start as usize..self.sources[span.end - 1].end as usize
    }

    /// What an escape stands for may end another, as in `%2522`.
    fn push(&mut self, byte: u8, source: Range<u32>) {
        let end = source.end;
        self.bytes.push(byte);
        self.sources.push(source);
        while let Some((length, meaning)) = escape_at_end(&self.bytes) {
            let first = self.bytes.len() - length;
            let start = self.sources[first].start;
            self.bytes.splice(first.., meaning);
            self.sources.truncate(first);
            self.sources.resize(self.bytes.len(), start..end);
        }
    }

    fn filter_map(&self, convert: impl Fn(u8) -> Option<u8>) -> Self {
        let mut kept = Self::with_room(self.bytes.len());
        for (byte, source) in self.bytes.iter().zip(&self.sources) {
            if let Some(byte) = convert(*byte) {
                kept.bytes.push(byte);
                kept.sources.push(source.clone());
            }
        }
        kept
    }

    fn with_room(length: usize) -> Self {
        Self { bytes: Vec::with_capacity(length), sources: Vec::with_capacity(length) }
    }
}

/// The length of the escape that `bytes` end with, and what it stands for.
fn escape_at_end(bytes: &[u8]) -> Option<(usize, Vec<u8>)> {
    let utf16 = |units: &[u16]| String::from_utf16(units).ok().map(String::into_bytes);
    match bytes {
        [.., b'\\', b'\\'] => Some((2, vec![b'\\'])),
        [.., b'\\', b'n' | b'r' | b't' | b'f'] => Some((2, vec![b' '])),
        [.., b'\\', b'b'] => Some((2, vec![0x08])),
        [.., b'\\', b'x', a, b] => Some((4, vec![hex(&[*a, *b])?.try_into().ok()?])),
        [.., b'%', a, b] => Some((3, vec![hex(&[*a, *b])?.try_into().ok()?])),
        [before @ .., b'\\', b'u', a, b, c, d] => {
            let last = hex(&[*a, *b, *c, *d])?;
            utf16(&[last]).map(|meaning| (6, meaning)).or_else(|| {
                let first = before.last_chunk::<6>()?.strip_prefix(b"\\u")?;
                Some((12, utf16(&[hex(first)?, last])?))
            })
        }
        _ => None,
    }
}

fn hex(digits: &[u8]) -> Option<u16> {
    digits.iter().try_fold(0, |value, digit| {
        Some(value << 4 | u16::try_from(char::from(*digit).to_digit(16)?).ok()?)
    })
}
