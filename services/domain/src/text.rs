//! Wording shared by every error message.

/// `text` on one line and within `max_bytes`, for quoting in a message.
pub fn abridge(text: &str, max_bytes: usize) -> String {
    let text = text.trim();
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let mut line = kept.replace(char::is_control, " ");
    if kept.len() < text.len() {
        line.push('…');
    }
    line
}

/// An error and its sources as one sentence. The last source usually holds the real cause.
pub fn cause_chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut sentence = error.to_string();
    for source in std::iter::successors(error.source(), |source| source.source()) {
        let cause = source.to_string();
        if !sentence.contains(&cause) {
            sentence = format!("{sentence}: {cause}");
        }
    }
    sentence
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
