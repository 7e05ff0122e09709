//! Markdown as text with no markup, in which nothing is fetched or run.

use pulldown_cmark::{Event, Tag, TagEnd};

use super::parse;

#[derive(Default)]
struct Page {
    text: String,
    /// The next number of each open list, if it has numbers.
    lists: Vec<Option<u64>>,
    /// Each open link, with where its label begins.
    links: Vec<(String, usize)>,
}

pub(crate) fn plain(markdown: &str) -> String {
    let mut page = Page::default();
    parse(markdown).for_each(|event| page.add(event));
    page.text.trim_end().to_owned()
}

impl Page {
    fn add(&mut self, event: Event<'_>) {
        match event {
            Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.text += &text
            }
            Event::SoftBreak | Event::HardBreak => self.text.push('\n'),
            Event::TaskListMarker(is_done) => self.text += if is_done { "[x] " } else { "[ ] " },
            Event::Start(Tag::List(first)) => self.lists.push(first),
            Event::Start(Tag::Item) => {
                self.end_lines(1);
                self.text += &"  ".repeat(self.lists.len().saturating_sub(1).min(8));
                match self.lists.last_mut() {
                    Some(Some(number)) => {
                        self.text += &format!("{}. ", std::mem::replace(number, *number + 1))
                    }
                    Some(None) | None => self.text += "- ",
                }
            }
            Event::End(TagEnd::List(_)) => {
                self.lists.pop();
                self.end_lines(if self.lists.is_empty() { 2 } else { 1 });
            }
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                self.links.push((dest_url.into_string(), self.text.len()))
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                if let Some((url, _)) =
                    self.links.pop().filter(|(url, start)| self.text.get(*start..) != Some(url))
                {
                    self.text += &format!(" ({url})");
                }
            }
            Event::End(TagEnd::TableCell) => self.text += " | ",
            Event::End(TagEnd::TableHead | TagEnd::TableRow) => {
                self.text.truncate(self.text.strip_suffix(" | ").unwrap_or(&self.text).len());
                self.end_lines(1);
            }
            Event::Start(Tag::CodeBlock(_)) => self.end_lines(1),
            Event::Rule
            | Event::End(
                TagEnd::Paragraph
                | TagEnd::Heading(_)
                | TagEnd::CodeBlock
                | TagEnd::HtmlBlock
                | TagEnd::Table,
            ) => self.end_lines(2),
            _ => {}
        }
    }

    fn end_lines(&mut self, count: usize) {
        while !self.text.is_empty() && !self.text.ends_with(&"\n".repeat(count)) {
            self.text.push('\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::plain;
    use crate::text::escape;

    #[test]
    fn lists_links_and_tables_keep_their_sense() {
        let markdown = "# Title\n**Bold** [site](https://a.example) <https://b.example>\n\n2. one\n   - inner\n3. two\n\n|a|b|\n|-|-|\n|1|2|";
        assert_eq!(
            plain(markdown),
            "Title\n\nBold site (https://a.example) https://b.example\n\n2. one\n  - inner\n3. two\n\na | b\n1 | 2"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn escaped_text_comes_out_as_it_was(text in r"a[aé*_`\[\]<>#|~&\\ ]{0,20}a") {
            prop_assert_eq!(plain(&escape(&text)), text);
        }
    }
}
