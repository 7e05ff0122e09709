//! Turning what a server sends into text.

use dispatchd_domain::{Code, Result};
use encoding_rs::{Encoding, UTF_8};

const HTML_WIDTH: usize = 2000;

/// By the `charset` of its `Content-Type`.
pub fn text_of_body(content_type: &str, bytes: &[u8]) -> String {
    let charset = content_type.split(';').find_map(|parameter| {
        let (name, label) = parameter.split_once('=')?;
        name.trim().eq_ignore_ascii_case("charset").then(|| label.trim_matches(['"', ' ']))
    });
    let encoding = charset.and_then(|label| Encoding::for_label(label.as_bytes()));
    encoding.unwrap_or(UTF_8).decode(bytes).0.into_owned()
}

/// The words, with the links as footnotes. Reading takes time by the square of the depth, so it
/// stops after `max_tags`, and says that the rest of the `what` is cut off.
pub fn text_of_html(html: &str, max_tags: usize, what: &str) -> Result<String> {
    let end = html.match_indices('<').nth(max_tags).map_or(html.len(), |(at, _)| at);
    let reader = html2text::config::plain_no_decorate()
        .link_footnotes(true)
        .raw_mode(true)
        .allow_width_overflow();
    let text = reader.string_from_read(&html.as_bytes()[..end], HTML_WIDTH).map_err(|error| {
        Code::UnsupportedMedia.because(format!("Its HTML cannot be read: {error}"))
    })?;
    Ok(if end < html.len() {
        format!("{text}\n[The rest of the {what} is cut off.]")
    } else {
        text
    })
}
