//! Cutting a long text where a reader would.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Tag, TagEnd};

use super::{fence_for, parse};

/// How many bytes of `text` make its first piece, if the `weight`s of a piece's characters may add up to `room`.
/// It takes at least one character.
pub(crate) fn cut(text: &str, room: usize, weight: fn(char) -> usize) -> usize {
    let mut total = 0;
    let past = text.char_indices().skip_while(|(at, c)| {
        total += weight(*c);
        total <= room || *at == 0
    });
    let Some(most) = past.map(|(at, _)| at).next() else { return text.len() };
    let after =
        |gap: &str| text[..most].rfind(gap).map(|at| at + gap.len()).filter(|end| *end > most / 3);
    ["\n\n", "\n", ". ", "。", " "].into_iter().find_map(after).unwrap_or(most)
}

/// Markdown in pieces of at most `max_bytes`, which must be a few dozen or more. A block is cut only
/// if it cannot fit, and then each part of a code block has its fences, and each part of a table its head.
pub(crate) fn split(markdown: &str, max_bytes: usize) -> Vec<String> {
    let mut pieces = Pieces { done: Vec::new(), max_bytes };
    let mut starts = block_starts(markdown);
    starts.retain(|start| *start > 0);
    let ends = starts.iter().copied().chain([markdown.len()]);
    for (start, end) in [0].into_iter().chain(starts.iter().copied()).zip(ends) {
        match markdown[start..end].trim_end() {
            block if block.len() <= max_bytes => pieces.add(block),
            block => pieces.add_oversized(block),
        }
    }
    pieces.done
}

/// The start of the line on which each outermost block begins.
fn block_starts(markdown: &str) -> Vec<usize> {
    let (mut depth, mut starts) = (0_usize, Vec::new());
    for (event, range) in parse(markdown).into_offset_iter() {
        if depth == 0 {
            starts.push(line_start(markdown, range.start));
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    starts.sort_unstable();
    starts
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |end| end + 1)
}

/// A code block or a table, as what goes before, in and after each of its parts.
struct Framed {
    range: Range<usize>,
    head: String,
    body: String,
    tail: String,
}

struct Pieces {
    done: Vec<String>,
    max_bytes: usize,
}

impl Pieces {
    fn add(&mut self, block: &str) {
        let block = block.trim_end().trim_start_matches(['\r', '\n']);
        match self.done.last_mut() {
            _ if block.is_empty() => {}
            Some(last) if last.len() + 2 + block.len() <= self.max_bytes => {
                last.push_str("\n\n");
                last.push_str(block);
            }
            _ => self.done.push(block.to_owned()),
        }
    }

    fn add_oversized(&mut self, block: &str) {
        let mut from = 0;
        for Framed { range, head, body, tail } in framed(block) {
            self.add_prose(block.get(from..range.start).unwrap_or_default());
            // A frame that leaves no room is of no use.
            match self
                .max_bytes
                .checked_sub(head.len() + tail.len())
                .filter(|room| *room >= self.max_bytes / 4)
            {
                Some(room) => parts(&body, room).for_each(|part| {
                    self.add(&format!("{head}{}{tail}", part.strip_suffix('\n').unwrap_or(part)))
                }),
                None => self.add_prose(&block[range.clone()]),
            }
            from = range.end;
        }
        self.add_prose(block.get(from..).unwrap_or_default());
    }

    /// A part that began with a list's indent, or in mid-line, must not read as code.
    fn add_prose(&mut self, prose: &str) {
        for part in parts(prose, self.max_bytes - 1).map(str::trim_start) {
            let escape = if part.starts_with("```") || part.starts_with("~~~") { "\\" } else { "" };
            self.add(&format!("{escape}{part}"));
        }
    }
}

fn parts(mut text: &str, max_bytes: usize) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let part;
        (part, text) = text.split_at(cut(text, max_bytes, char::len_utf8));
        Some(part).filter(|part| !part.is_empty())
    })
}

/// The code blocks at any depth, which lose that depth, and the block itself if it is a table.
fn framed(block: &str) -> Vec<Framed> {
    let (mut found, mut code) = (Vec::new(), None::<(String, String)>);
    for (event, range) in parse(block).into_offset_iter() {
        match (event, &mut code) {
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))), _) => {
                code = Some((info.replace('`', ""), String::new()))
            }
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)), _) => {
                code = Some(Default::default())
            }
            (Event::Text(text), Some((_, body))) => body.push_str(&text),
            (Event::End(TagEnd::CodeBlock), _) => {
                let (language, body) = code.take().unwrap_or_default();
                let fence = fence_for(&body);
                found.push(Framed {
                    range,
                    head: format!("{fence}{language}\n"),
                    body,
                    tail: format!("\n{fence}"),
                });
            }
            (Event::Start(Tag::Table(_)), _) if block[..range.start].trim().is_empty() => {
                let mut lines = block[range.clone()].split_inclusive('\n');
                let head = lines.by_ref().take(2).collect();
                let body: String = lines.collect();
                found.extend((!body.is_empty()).then(|| Framed {
                    range,
                    head,
                    body,
                    tail: String::new(),
                }));
            }
            _ => {}
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::text::samples::{code_of, document, noise, words_of};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_word_stays_in_order_and_code_stays_code(markdown in document(), max_bytes in 80_usize..600) {
            let pieces = split(&markdown, max_bytes);
            prop_assert!(pieces.iter().all(|piece| (1..=max_bytes).contains(&piece.len())), "{pieces:#?}");
            prop_assert_eq!(words_of(&pieces.concat()), words_of(&markdown));
            // A fence that was left open would take in what follows it.
            let code: String = pieces.iter().map(|piece| code_of(&format!("{piece}\n\nя"))).collect();
            prop_assert_eq!(code, code_of(&markdown), "{:#?}", pieces);
        }

        #[test]
        fn any_text_at_all_fits_and_keeps_its_words(markdown in noise(), max_bytes in 40_usize..200) {
            let pieces = split(&markdown, max_bytes);
            prop_assert!(pieces.iter().all(|piece| (1..=max_bytes).contains(&piece.len())), "{pieces:#?}");
            let mut kept = words_of(&pieces.concat()).chars().collect::<Vec<_>>().into_iter();
            prop_assert!(words_of(&markdown).chars().all(|letter| kept.any(|other| other == letter)), "{pieces:#?}");
        }
    }

    #[test]
    fn a_long_table_repeats_its_head_and_a_short_block_is_not_cut() {
        let table = format!("| a | b |\n|---|---|\n{}", "| 1 | 2 |\n".repeat(9));
        let pieces = split(&format!("Before.\n\n```rust\none\n\ntwo\n```\n\n{table}"), 70);
        assert_eq!(pieces[0], "Before.\n\n```rust\none\n\ntwo\n```");
        assert_eq!(pieces.len(), 3);
        assert!(
            pieces[1..].iter().all(|piece| piece.starts_with("| a | b |\n|---|---|\n| 1 | 2 |"))
        );
    }
}
