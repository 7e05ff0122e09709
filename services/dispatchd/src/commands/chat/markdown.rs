//! Markdown for a terminal, while it is still arriving.
//!
//! What is printed cannot be taken back, so a word is held until it is whole and its marks are
//! closed, or its line ends. Every URL is shown as it was written, and no link hides one.

use std::sync::LazyLock;

use anstyle::{AnsiColor, Style};
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag, TagEnd};
use regex::Regex;

const CODE: Style = AnsiColor::Cyan.on_default();
/// Stands for a URL while the rest is parsed. To Markdown it is a letter like any other.
const HOLE: char = '\u{e000}';
/// Past this, a mark that is still open is taken for a plain character.
const MAX_HELD_BYTES: usize = 500;

/// Marks and stops at its end belong to the text around it. So does a parenthesis that it did not open.
static URL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?i)[a-z][a-z0-9+.-]*://(?:[^\s<>()\[\]`]|\([^\s<>()]*\)|\[[^\s<>\[\]]*\])*(?:[^\s<>()\[\]`*~.,;:!?]|\([^\s<>()]*\))|\u{e000}").ok()
});

pub(super) type Piece = (Style, String);

#[derive(Default)]
pub(super) struct Markdown {
    /// The part of the current line that has not been shown.
    held: String,
    /// `None` until the line's first word is whole.
    line: Option<Line>,
    /// What ends the code block that is open.
    fence: Option<String>,
    shown: Vec<Piece>,
}

#[derive(Clone, Copy)]
enum Line {
    Prose(Style),
    Code,
    Fence,
}

impl Markdown {
    /// What can be shown now.
    pub(super) fn push(&mut self, text: &str) -> Vec<Piece> {
        for c in text.chars() {
            match c {
                '\n' => self.end_line(),
                ' ' => {
                    self.held.push(c);
                    self.show(self.held.len() > MAX_HELD_BYTES);
                }
                _ => self.held.push(c),
            }
        }
        std::mem::take(&mut self.shown)
    }

    pub(super) fn finish(mut self) -> Vec<Piece> {
        self.show(true);
        self.shown
    }

    fn end_line(&mut self) {
        self.show(true);
        if !matches!(self.line.take(), Some(Line::Fence)) {
            self.shown.push((Style::new(), "\n".to_owned()));
        }
    }

    fn show(&mut self, must: bool) {
        if self.held.trim().is_empty() && !must {
            return;
        }
        let line = self.line.unwrap_or_else(|| self.begin_line());
        self.line = Some(line);
        let pieces = match line {
            Line::Fence => Vec::new(),
            Line::Code => vec![(CODE, self.held.clone())],
            Line::Prose(style) => match inline(&self.held, style) {
                (_, true) if !must => return,
                (pieces, _) => pieces,
            },
        };
        self.shown.extend(pieces);
        self.held.clear();
    }

    /// Tells the kind of line from its first word, and takes that word away if it is a mark.
    fn begin_line(&mut self) -> Line {
        let word = self.held.trim().to_owned();
        let run = |mark| word.len() - word.trim_start_matches(mark).len();
        if let Some(fence) = &self.fence {
            let closes = word.starts_with(fence) && word.chars().all(|c| fence.contains(c));
            return self.fence.take_if(|_| closes).map_or(Line::Code, |_| Line::Fence);
        }
        if let Some(length) = ['`', '~']
            .map(run)
            .into_iter()
            .find(|length| *length >= 3 && !word[*length..].contains('`'))
        {
            self.fence = Some(word[..length].to_owned());
            return Line::Fence;
        }
        let (mark, style) = match word.as_str() {
            "-" | "*" | "+" => ("• ", Style::new()),
            ">" => ("│ ", Style::new().italic()),
            _ if (1..=6).contains(&word.len()) && run('#') == word.len() => {
                ("", Style::new().bold())
            }
            _ => return Line::Prose(Style::new()),
        };
        let indent = &self.held[..self.held.len() - self.held.trim_start().len()];
        self.shown.push((Style::new(), format!("{indent}{mark}")));
        self.held.clear();
        Line::Prose(style)
    }
}

/// Words of one line in their styles, and whether they hold a mark that may yet be closed.
fn inline(words: &str, base: Style) -> (Vec<Piece>, bool) {
    let mut urls = URL.iter().flat_map(|url| url.find_iter(words));
    let holed = URL.as_ref().map_or(words.into(), |url| url.replace_all(words, HOLE.to_string()));
    // Between two words, nothing can be taken for the start of a block, and no space is trimmed.
    let padded = format!("x {holed} x");

    let (mut pieces, mut styles, mut links, mut is_open) =
        (Vec::new(), vec![base], Vec::new(), false);
    for (event, source) in
        Parser::new_ext(&padded, Options::ENABLE_STRIKETHROUGH).into_offset_iter()
    {
        let style = styles.last().copied().unwrap_or(base);
        match event {
            Event::Start(Tag::Emphasis) => styles.push(style.italic()),
            Event::Start(Tag::Strong) => styles.push(style.bold()),
            Event::Start(Tag::Strikethrough) => styles.push(style.strikethrough()),
            Event::End(TagEnd::Emphasis | TagEnd::Strong | TagEnd::Strikethrough) => {
                styles.pop();
            }
            Event::Start(
                Tag::Link { link_type, dest_url, title, .. }
                | Tag::Image { link_type, dest_url, title, .. },
            ) => links.push(
                (link_type == LinkType::Inline)
                    .then(|| format!(" ({})", format!("{dest_url} {title}").trim_end())),
            ),
            Event::End(TagEnd::Link | TagEnd::Image) => {
                pieces.extend(links.pop().flatten().map(|target| (style, target)))
            }
            Event::Code(code) => pieces.push((CODE, code.into_string())),
            Event::Text(text) | Event::InlineHtml(text) | Event::Html(text) => {
                is_open |= opens(&padded, source);
                pieces.push((style, text.into_string()));
            }
            _ => {}
        }
    }

    if let Some((_, first)) = pieces.first_mut() {
        *first = first.strip_prefix("x ").unwrap_or(first).to_owned();
    }
    if let Some((_, last)) = pieces.last_mut() {
        *last = last.strip_suffix(" x").unwrap_or(last).to_owned();
    }
    for (_, text) in &mut pieces {
        *text = text
            .chars()
            .map(|c| {
                (c == HOLE)
                    .then(|| urls.next())
                    .flatten()
                    .map_or(c.into(), |url| url.as_str().to_owned())
            })
            .collect();
    }
    (pieces, is_open)
}

/// Whether this stretch of plain text has a mark that a later one could pair with.
fn opens(source: &str, stretch: std::ops::Range<usize>) -> bool {
    source[stretch.clone()].match_indices(['*', '_', '~', '`', '[']).any(|(at, mark)| {
        let (before, after) = (&source[..stretch.start + at], &source[stretch.start + at + 1..]);
        match mark {
            "`" => true,
            "[" => after.split_once(']').is_none_or(|(_, rest)| rest.starts_with('(')),
            _ => !after.starts_with(' ') && !before.ends_with(char::is_alphanumeric),
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn rendered(chunks: &[&str]) -> Vec<Piece> {
        let mut markdown = Markdown::default();
        let pieces: Vec<_> = chunks.iter().flat_map(|chunk| markdown.push(chunk)).collect();
        [pieces, markdown.finish()].concat()
    }

    fn text(pieces: &[Piece]) -> String {
        pieces.iter().map(|(_, text)| text.as_str()).collect()
    }

    #[test]
    fn marks_become_styles() {
        for (source, shown) in [
            ("# A *b c* and **d**\n- e `f * g`\n  1. h", "A b c and d\n• e f * g\n  1. h"),
            ("```sh\n# *a*  b\n```\n> c", "# *a*  b\n│ c"),
            ("2 * 3 in snake_case_name <b> [1]", "2 * 3 in snake_case_name <b> [1]"),
            (
                "[the docs](https://a.example/x_(y)) **https://b.example**.",
                "the docs (https://a.example/x_(y)) https://b.example.",
            ),
            (
                "[https://good.example](https://evil.example)",
                "https://good.example (https://evil.example)",
            ),
        ] {
            assert_eq!(text(&rendered(&[source])), shown);
        }
        assert!(rendered(&["a **b", " c** d"]).contains(&(Style::new().bold(), "b c".to_owned())));
        assert_eq!(text(&Markdown::default().push("Half an ans")), "Half an ");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn chunks_make_no_difference_and_no_word_is_lost(source in "([é😀*_`#>~\\[\\]() \n-]|word){0,24}", cut in 0_usize..60) {
            let (first, second) = source.split_at(source.floor_char_boundary(cut));
            prop_assert_eq!(rendered(&[first, second]), rendered(&[&source]));
            if !source.contains("```") && !source.contains("~~~") {
                prop_assert_eq!(text(&rendered(&[&source])).matches("word").count(), source.matches("word").count());
            }
        }

        #[test]
        fn a_url_is_shown_as_it_was_written(before in "[a*_`\\[( ]{0,5} ", path in "([a_*~#=\\\\]|&amp;|%20|\\(b\\)|\\[1\\]){0,8}[a_/]", after in "( [a*_`)\\]]{0,4}){0,2}") {
            let url = format!("https://example.com/{path}");
            let shown = text(&rendered(&[&format!("See {before}{url}{after}")]));
            prop_assert!(shown.contains(&url), "{shown}");
        }
    }
}
