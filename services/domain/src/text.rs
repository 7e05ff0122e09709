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

/// Whether a browser that follows it stays on the origin where it is. It takes `\` for `/`, and skips tabs and line ends.
pub fn is_local_path(text: &str) -> bool {
    text.starts_with('/')
        && !text.starts_with("//")
        && text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use url::Url;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]
        #[test]
        fn a_local_path_stays_on_its_origin(text in r"/?(/|\\|\t|\n| |\.\.|\.|@|:|%2f|evil\.test|https:){0,5}") {
            let here = Url::parse("https://here.test/a/b").unwrap();
            if super::is_local_path(&text) {
                prop_assert_eq!(here.join(&text).unwrap().origin(), here.origin());
            }
        }
    }
}
