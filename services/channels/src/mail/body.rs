//! The words and the files of a mail.

use base64::{Engine, engine::general_purpose::STANDARD};
use mailparse::{DispositionType, MailParseError, ParsedMail, parse_mail};

use super::quotes::{self, Quoting};
use crate::inbound::{Attachment, MailText, Said};

/// Of the lines that could each begin a part, which takes far more memory than its line.
const MAX_PARTS: usize = 20_000;

/// What is new in a mail is at its top.
const MAX_TAGS: usize = 5000;

const MAX_QUOTED_BYTES: usize = 50_000;

/// With no marks, there is no telling whether someone has answered inside the copy of an earlier mail.
const COPY_BYTES: usize = 2000;

/// How subjects begin to say so.
const FORWARDS: [&str; 7] = ["fw:", "fwd:", "wg:", "tr:", "rv:", "enc:", "doorst:"];

#[derive(Default)]
struct Contents {
    texts: Vec<String>,
    files: Vec<Attachment>,
}

/// Or why it cannot be read.
pub(super) fn said(raw: &[u8], subject: &str) -> Result<Said, String> {
    if raw.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"--")).count() > MAX_PARTS {
        return Err(format!("it has more than {MAX_PARTS} parts"));
    }
    let mut contents = Contents::default();
    parse_mail(raw)
        .and_then(|mail| contents.add(&mail))
        .map_err(|error| format!("it is malformed ({error})"))?;
    let quotes::Split { own, mut quoted, quoting } = quotes::split(&contents.texts.join("\n"));
    quoted.truncate(quoted.floor_char_boundary(MAX_QUOTED_BYTES));
    let new_bytes = match quoting {
        _ if FORWARDS.iter().any(|word| subject.to_lowercase().starts_with(word)) => quoted.len(),
        Quoting::Forward => quoted.len(),
        Quoting::Copy => COPY_BYTES,
        Quoting::Marked => 0,
    };
    Ok(Said {
        text: if own.is_empty() { subject.to_owned() } else { own },
        files: contents.files,
        mail: Some(Box::new(MailText {
            subject: subject.to_owned(),
            quoted,
            new_bytes,
            fault: None,
        })),
        ..Said::default()
    })
}

pub(super) fn unread(cause: String) -> Said {
    let mail = MailText { fault: Some(cause), ..MailText::default() };
    Said { mail: Some(Box::new(mail)), ..Said::default() }
}

impl Contents {
    /// The parser bounds how deep parts lie.
    fn add(&mut self, part: &ParsedMail<'_>) -> Result<(), MailParseError> {
        let (disposition, kind) = (part.get_content_disposition(), part.ctype.mimetype.as_str());
        let name = disposition.params.get("filename").or(part.ctype.params.get("name"));
        let is_body = name.is_none() && disposition.disposition != DispositionType::Attachment;
        match kind {
            "multipart/alternative" => return self.add_best_of(&part.subparts),
            _ if kind.starts_with("multipart/") => {
                return part.subparts.iter().try_for_each(|inner| self.add(inner));
            }
            "text/plain" if is_body => self.texts.push(part.get_body()?),
            "text/html" if is_body => self.texts.push(text_of_html(&part.get_body()?)?),
            _ if kind.ends_with("-signature") => {}
            _ => self.files.push(attachment(part, name.map_or("attachment", String::as_str))?),
        }
        Ok(())
    }

    /// The first that has words, which is the plainest, and the files of all.
    fn add_best_of(&mut self, alternatives: &[ParsedMail<'_>]) -> Result<(), MailParseError> {
        let mut has_words = false;
        for alternative in
            alternatives.iter().filter(|part| part.ctype.mimetype != "text/x-amp-html")
        {
            if has_words && alternative.subparts.is_empty() {
                continue;
            }
            let before = self.texts.len();
            self.add(alternative)?;
            self.texts.truncate(if has_words { before } else { usize::MAX });
            has_words |= self.texts[before..].iter().any(|text| !text.trim().is_empty());
        }
        Ok(())
    }
}

fn text_of_html(html: &str) -> Result<String, MailParseError> {
    dispatchd_net::text_of_html(html, MAX_TAGS, "mail")
        .map_err(|_| MailParseError::Generic("its HTML cannot be read"))
}

fn attachment(part: &ParsedMail<'_>, name: &str) -> Result<Attachment, MailParseError> {
    let declared = part.ctype.mimetype.as_str();
    let (media_type, bytes) = match declared.split('/').next() {
        Some("text")
            if part.ctype.params.contains_key("charset") && part.ctype.charset != "us-ascii" =>
        {
            (declared, part.get_body()?.into_bytes())
        }
        Some("message") => ("text/plain", part.get_body()?.into_bytes()),
        // Outlook calls a CSV file an Excel sheet, and other programs call everything an octet stream.
        _ => (mime_guess::from_path(name).first_raw().unwrap_or(declared), part.get_body_raw()?),
    };
    Ok(Attachment {
        name: name.to_owned(),
        media_type: media_type.to_owned(),
        size: Some(bytes.len() as u64),
        source: STANDARD.encode(bytes),
        is_stub: false,
    })
}

#[cfg(test)]
mod tests {
    use super::said;

    fn text(mail: &str) -> Result<String, String> {
        said(mail.as_bytes(), "Subject").map(|said| said.text)
    }

    #[test]
    fn html_keeps_its_lines_apart_and_its_quote_out() {
        let html = "<div>Refund order 10</div><div>42 are left</div><table><tr><td>1</td><td>50</td></tr></table>\
                    <div>On 5 Mar 2027, at 09:00, D wrote:</div><blockquote>OLD</blockquote>";
        let words = text(&format!("Content-Type: text/html\n\n{html}")).unwrap();
        assert_eq!(
            Vec::from_iter(words.split_whitespace()).join(" "),
            "Refund order 10 42 are left 1 50"
        );
    }

    #[test]
    fn no_structure_is_too_deep_to_be_read_or_refused() {
        assert_eq!(
            text(&"Content-Type: message/rfc822\r\n\r\n".repeat(50_000)),
            Ok("Subject".to_owned())
        );
        let nested: String = (0..5000)
            .map(|n| format!("Content-Type: multipart/mixed; boundary={n}x\n\n--{n}x\n"))
            .collect();
        assert!(text(&nested).unwrap_err().contains("Recursion limit"));
        assert!(
            text(&format!(
                "Content-Type: multipart/mixed; boundary=a\n\n{}",
                "--a\n\n".repeat(30_000)
            ))
            .unwrap_err()
            .contains("parts")
        );
        for tag in ["<div>", "<blockquote>", "<table><tr><td>", "<ul><li>"] {
            assert!(
                text(&format!("Content-Type: text/html\n\nfirst{}", tag.repeat(50_000)))
                    .unwrap()
                    .starts_with("first")
            );
        }
    }
}
