//! Markdown as Telegram's text and entities, which cannot fail to parse as its HTML can.

use std::ops::Range;

use dispatchd_net::Url;
use pulldown_cmark::{CodeBlockKind, Event, Tag, TagEnd, TextMergeStream};
use serde_json::{Value, json};

use crate::{
    platform::Piece,
    text::{WORD_JOINER, cut, parse},
};

/// In UTF-16 units. A message holds 4,096, and this leaves room for a footer.
pub(super) const PIECE_UNITS: usize = 3700;
/// Telegram drops those past the hundredth.
const PIECE_ENTITIES: usize = 90;
const WIDEST_COLUMN: usize = 30;
const DEEPEST_INDENT: usize = 6;

#[derive(Clone, Debug, PartialEq)]
enum Style {
    Bold,
    Italic,
    Strikethrough,
    Link(String),
    Code,
    Pre(String),
    Quote,
}

#[derive(Default)]
struct Page {
    text: String,
    /// In the order of their starts. Two either nest or lie apart.
    spans: Vec<(Style, Range<usize>)>,
    /// For each tag that is open, whether it has added a style.
    tags: Vec<bool>,
    /// At most one of each kind, each with its span once it has any text.
    open: Vec<(Style, Option<usize>)>,
    /// The next number of each list that is open, if it has numbers.
    lists: Vec<Option<u64>>,
    /// The rows of the table that is open.
    table: Option<Vec<Vec<String>>>,
    /// The line ends that go before the next text.
    breaks: usize,
    /// Nothing follows the last item's bullet yet.
    is_at_bullet: bool,
}

pub(super) fn pieces(markdown: &str) -> Vec<Piece> {
    Page::of(markdown).split(PIECE_UNITS)
}

/// The text, in which no `@name` notifies anyone. An email address stays as it is.
pub(super) fn defused(text: &str) -> String {
    let mut quiet = String::new();
    text.chars().for_each(|c| push_quietly(&mut quiet, c));
    quiet
}

fn push_quietly(text: &mut String, c: char) {
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if is_word(c) && text.strip_suffix('@').is_some_and(|before| !before.ends_with(is_word)) {
        text.push(WORD_JOINER);
    }
    text.push(c);
}

impl Page {
    fn of(markdown: &str) -> Self {
        let mut page = Self::default();
        TextMergeStream::new(parse(markdown)).for_each(|event| page.take(event));
        page
    }

    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Start(tag) => self.start(tag),
            Event::End(tag) => self.end(tag),
            Event::Code(code)
                if self.table.is_none() && !self.has(|style| matches!(style, Style::Link(_))) =>
            {
                self.write_alone(Style::Code, &code)
            }
            Event::Text(text)
                if self.table.is_none()
                    && !self.has(|style| matches!(style, Style::Link(_) | Style::Pre(_))) =>
            {
                text.split_inclusive(char::is_whitespace).for_each(|word| self.write_word(word))
            }
            Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.write(&text)
            }
            Event::InlineMath(text) | Event::DisplayMath(text) | Event::FootnoteReference(text) => {
                self.write(&text)
            }
            Event::SoftBreak | Event::HardBreak => self.write("\n"),
            Event::TaskListMarker(done) => self.write(if done { "☑ " } else { "☐ " }),
            Event::Rule => {
                self.part(2);
                self.write("———");
                self.part(2);
            }
        }
    }

    fn start(&mut self, tag: Tag<'_>) {
        match &tag {
            Tag::Paragraph
            | Tag::Heading { .. }
            | Tag::BlockQuote(_)
            | Tag::CodeBlock(_)
            | Tag::HtmlBlock => self.part(if self.lists.is_empty() { 2 } else { 1 }),
            Tag::List(first) => {
                self.part(if self.lists.is_empty() { 2 } else { 1 });
                self.lists.push(*first);
            }
            Tag::Item => self.bullet(),
            Tag::Table(_) => self.table = Some(Vec::new()),
            Tag::TableHead | Tag::TableRow => {
                self.table.iter_mut().for_each(|rows| rows.push(Vec::new()))
            }
            Tag::TableCell => self
                .table
                .iter_mut()
                .filter_map(|rows| rows.last_mut())
                .for_each(|row| row.push(String::new())),
            _ => {}
        }
        let style = match tag {
            Tag::Strong | Tag::Heading { .. } => Some(Style::Bold),
            Tag::Emphasis => Some(Style::Italic),
            Tag::Strikethrough => Some(Style::Strikethrough),
            Tag::BlockQuote(_) => Some(Style::Quote),
            Tag::CodeBlock(CodeBlockKind::Indented) => Some(Style::Pre(String::new())),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                Some(Style::Pre(info.split([' ', ',']).next().unwrap_or_default().to_owned()))
            }
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                Some(Style::Link(dest_url.into_string()))
            }
            _ => None,
        };
        let is_new = |style: &Style| {
            !self.has(|open| std::mem::discriminant(open) == std::mem::discriminant(style))
        };
        let added = style.filter(is_new);
        self.tags.push(added.is_some());
        self.open.extend(added.map(|style| (style, None)));
    }

    fn end(&mut self, tag: TagEnd) {
        match self.tags.pop().filter(|has_style| *has_style).and_then(|_| self.open.pop()) {
            // A link that cannot be one keeps its address as text.
            Some((Style::Link(url), span)) if span.is_none() || !is_web(&url) => {
                let said = span
                    .and_then(|span| self.spans.get(span))
                    .and_then(|(_, range)| self.text.get(range.clone()));
                if !url.is_empty() && said != Some(&url) {
                    self.write(&format!(" ({url})"));
                }
            }
            Some((Style::Pre(_), Some(span))) => self.trim_end(span),
            _ => {}
        }
        match tag {
            TagEnd::List(_) => drop(self.lists.pop()),
            TagEnd::Table => {
                let rows = self.table.take().unwrap_or_default();
                self.part(2);
                self.write_alone(Style::Pre(String::new()), &aligned(&rows));
                self.part(2);
            }
            TagEnd::CodeBlock | TagEnd::Heading(_) | TagEnd::BlockQuote(_) => self.part(1),
            _ => {}
        }
    }

    fn bullet(&mut self) {
        let indent = "   ".repeat(self.lists.len().saturating_sub(1).min(DEEPEST_INDENT));
        let bullet = match self.lists.last_mut() {
            Some(Some(number)) => {
                format!("{}.", std::mem::replace(number, number.saturating_add(1)))
            }
            _ => "•".to_owned(),
        };
        self.part(1);
        self.write(&format!("{indent}{bullet} "));
        self.is_at_bullet = true;
    }

    fn part(&mut self, breaks: usize) {
        self.breaks =
            if self.is_at_bullet || self.text.is_empty() { 0 } else { self.breaks.max(breaks) };
    }

    fn has(&self, is_it: impl Fn(&Style) -> bool) -> bool {
        self.open.iter().any(|(style, _)| is_it(style))
    }

    fn write(&mut self, text: &str) {
        if let Some(rows) = &mut self.table {
            return rows
                .last_mut()
                .and_then(|row| row.last_mut())
                .into_iter()
                .for_each(|cell| cell.push_str(text));
        }
        self.text += &"\n".repeat(std::mem::take(&mut self.breaks));
        self.is_at_bullet = false;
        let start = self.text.len();
        match self.has(|style| matches!(style, Style::Code | Style::Pre(_))) {
            true => self.text += text,
            false => text.chars().for_each(|c| push_quietly(&mut self.text, c)),
        }
        let end = self.text.len();
        for (style, span) in &mut self.open {
            match span.and_then(|span| self.spans.get_mut(span)) {
                Some((_, range)) => range.end = end,
                None => {
                    *span = Some(self.spans.len());
                    self.spans.push((style.clone(), start..end));
                }
            }
        }
    }

    /// A bare address with an `@` would be broken by what keeps that quiet, so it is given as a link.
    fn write_word(&mut self, word: &str) {
        let (before, rest) = word.split_at(word.find("http").unwrap_or_default());
        let url = rest.trim_end().trim_end_matches(['.', ',', ';', ':', '!', '?', ')']);
        if !url.contains('@') || !is_web(url) {
            return self.write(word);
        }
        self.write(before);
        self.open.push((Style::Link(url.to_owned()), None));
        self.write(url);
        self.open.pop();
        self.write(&rest[url.len()..]);
    }

    /// Code may be in a quote, and in no other entity. Those start again after it.
    fn write_alone(&mut self, style: Style, text: &str) {
        let mut around = std::mem::take(&mut self.open);
        self.open.extend(around.iter().find(|(style, _)| *style == Style::Quote).cloned());
        self.open.push((style, None));
        self.write(text);
        for (style, span) in &mut around {
            *span = self.open.iter().find(|(kept, _)| kept == style).and_then(|(_, span)| *span);
        }
        self.open = around;
    }

    /// Drops the line ends that close a code block, whose span is the last.
    fn trim_end(&mut self, block: usize) {
        let start = self.spans.get(block).map_or(0, |(_, range)| range.start);
        let end = self.text.trim_end_matches('\n').len().max(start);
        self.text.truncate(end);
        for span in self.open.iter().filter_map(|(_, span)| *span).chain([block]) {
            self.spans
                .get_mut(span)
                .into_iter()
                .for_each(|(_, range)| range.end = range.end.min(end));
        }
    }

    fn split(mut self, max_units: usize) -> Vec<Piece> {
        self.spans.retain(|(style, range)| {
            !range.is_empty() && !matches!(style, Style::Link(url) if !is_web(url))
        });
        let (mut pieces, mut start, mut spans) = (Vec::new(), 0, Vec::new());
        let mut ahead = self.spans.iter().peekable();
        while start < self.text.len() {
            let mut end = start + cut(&self.text[start..], max_units, char::len_utf16);
            while let Some((style, range)) = ahead.next_if(|(_, range)| range.start < end) {
                spans.push((style, range));
                // A code block that would fit in a message of its own is not cut.
                let is_torn =
                    matches!(style, Style::Pre(_)) && range.end > end && range.len() <= max_units;
                if range.start > start && (is_torn || spans.len() > PIECE_ENTITIES) {
                    end = range.start;
                }
            }
            let (text, from) = (self.text[start..end].trim_end(), start);
            let entities = spans.iter().filter_map(|(style, range)| {
                entity(
                    text,
                    style,
                    range.start.saturating_sub(from)..range.end.saturating_sub(from),
                )
            });
            pieces.extend(
                (!text.is_empty())
                    .then(|| Piece { text: text.to_owned(), entities: entities.collect() }),
            );
            spans.retain(|(_, range)| range.end > end);
            start = end;
        }
        pieces
    }
}

/// `tg://user` would notify someone.
fn is_web(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

/// For as much of `range` as lies in `text`.
fn entity(text: &str, style: &Style, range: Range<usize>) -> Option<Value> {
    let units = |text: &str| text.encode_utf16().count();
    let length = units(
        text.get(range.start..range.end.min(text.len())).filter(|styled| !styled.is_empty())?,
    );
    let mut entity = match style {
        Style::Bold => json!({ "type": "bold" }),
        Style::Italic => json!({ "type": "italic" }),
        Style::Strikethrough => json!({ "type": "strikethrough" }),
        Style::Link(url) => json!({ "type": "text_link", "url": url }),
        Style::Code => json!({ "type": "code" }),
        Style::Pre(language) if language.is_empty() => json!({ "type": "pre" }),
        Style::Pre(language) => json!({ "type": "pre", "language": language }),
        Style::Quote => json!({ "type": "blockquote" }),
    };
    (entity["offset"], entity["length"]) = (units(&text[..range.start]).into(), length.into());
    Some(entity)
}

/// Telegram has no tables, but its code is of a fixed width.
fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.chars().count().min(WIDEST_COLUMN))
            .max()
    };
    let widths = Vec::from_iter((0..).map_while(width));
    let line = |cells: &Vec<String>| {
        let padded = cells.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}"));
        Vec::from_iter(padded).join("  ").trim_end().to_owned()
    };
    let rule = Vec::from_iter(widths.iter().map(|width| "-".repeat(*width)));
    let (head, body) = rows.split_at(rows.len().min(1));
    Vec::from_iter(head.iter().chain([&rule]).chain(body).map(line)).join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::text::samples::{code_of, document, noise, words_of};

    fn render(markdown: &str, max_units: usize) -> Vec<Piece> {
        Page::of(markdown).split(max_units)
    }

    /// Each entity's kind, place and text.
    fn styled(piece: &Piece) -> Vec<(&str, Range<usize>, String)> {
        let units = Vec::from_iter(piece.text.encode_utf16());
        let number = |value: &Value| usize::try_from(value.as_u64().unwrap()).unwrap();
        let read = |entity: &Value| {
            number(&entity["offset"])..number(&entity["offset"]) + number(&entity["length"])
        };
        let entities = piece.entities.iter();
        entities
            .map(|entity| {
                (
                    entity["type"].as_str().unwrap(),
                    read(entity),
                    String::from_utf16(&units[read(entity)]).unwrap(),
                )
            })
            .collect()
    }

    fn assert_valid(piece: &Piece, max_units: usize) {
        assert!(!piece.text.trim().is_empty() && piece.text.encode_utf16().count() <= max_units);
        let entities = styled(piece);
        assert!(entities.len() <= 100);
        for (n, (kind, a, text)) in entities.iter().enumerate() {
            assert!(!text.is_empty());
            for (other, b, _) in
                entities[n + 1..].iter().filter(|(_, b, _)| a.start < b.end && b.start < a.end)
            {
                assert!(
                    (a.start <= b.start && b.end <= a.end)
                        || (b.start <= a.start && a.end <= b.end),
                    "{piece:?}"
                );
                let has_code = [kind, other].iter().any(|kind| matches!(**kind, "code" | "pre"));
                assert!(
                    kind != other && (!has_code || [kind, other].contains(&&"blockquote")),
                    "{piece:?}"
                );
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_word_stays_in_order_and_code_stays_code(markdown in document(), max_units in prop_oneof![20_usize..400, Just(PIECE_UNITS)]) {
            let pieces = render(&markdown, max_units);
            pieces.iter().for_each(|piece| assert_valid(piece, max_units));
            prop_assert_eq!(pieces.iter().map(|piece| words_of(&piece.text)).collect::<String>(), words_of(&markdown));
            if !markdown.contains("|---|") {
                let code = pieces.iter().flat_map(styled).filter(|(kind, ..)| *kind == "pre");
                prop_assert_eq!(code.map(|(.., text)| words_of(&text)).collect::<String>(), code_of(&markdown));
            }
        }

        #[test]
        fn any_text_at_all_is_valid_and_notifies_nobody(markdown in noise(), max_units in 10_usize..300) {
            for piece in render(&markdown, max_units) {
                assert_valid(&piece, max_units);
                let entities = styled(&piece);
                for (at, _) in piece.text.match_indices("@here").filter(|(at, _)| !piece.text[..*at].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_') && *at > 0) {
                    let at = piece.text[..at].encode_utf16().count();
                    prop_assert!(entities.iter().any(|(kind, range, _)| matches!(*kind, "code" | "pre") && (range.contains(&at) || range.contains(&(at + 1)))), "{piece:?}");
                }
            }
        }
    }

    #[test]
    fn an_empty_code_block_takes_nothing_from_what_is_before_it() {
        let markdown =
            format!("xy{}\n```\n\n```\n{}", "[&#10;](http://a)".repeat(100), "é".repeat(200));
        assert_eq!(
            pieces(&markdown).iter().map(|piece| piece.text.matches('é').count()).sum::<usize>(),
            200
        );
    }

    #[test]
    fn a_bare_address_with_an_at_sign_still_leads_where_it_did() {
        let [piece] = &pieces("See (https://a.example/@ana/b_c_).")[..] else { panic!() };
        let link = json!({ "type": "text_link", "url": "https://a.example/@ana/b_c_", "offset": 5, "length": 28 });
        assert_eq!(piece.entities, [link]);
    }

    #[test]
    fn markdown_reads_as_it_should() {
        let markdown = "# Hi 😀\n\n- **a `b` c**\n  1. [d](https://a.example) [e](tg://user?id=1)\n- @ana, a@b.example\n\n| x | y |\n|-|-|\n| 10 | 2 |\n\n> q";
        let [piece] = &pieces(markdown)[..] else { panic!() };
        assert_eq!(
            piece.text,
            "Hi 😀\n\n• a b c\n   1. d e (tg://user?id=1)\n• @\u{2060}ana, a@b.example\n\nx   y\n--  -\n10  2\n\nq"
        );
        let styled = Vec::from_iter(
            styled(piece).into_iter().map(|(kind, _, text)| format!("{kind} {text}")),
        );
        assert_eq!(
            styled,
            [
                "bold Hi 😀",
                "bold a ",
                "code b",
                "bold  c",
                "text_link d",
                "pre x   y\n--  -\n10  2",
                "blockquote q"
            ]
        );
    }
}
