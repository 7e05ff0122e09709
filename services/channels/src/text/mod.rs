//! Markdown, for every platform.

mod plain;
#[cfg(test)]
pub(crate) mod samples;
mod split;

use pulldown_cmark::{Options, Parser};

pub(crate) use self::{
    plain::plain,
    split::{cut, split},
};

/// It has no width, and keeps a platform from reading what is around it as a mention.
pub(crate) const WORD_JOINER: char = '\u{2060}';

pub(crate) fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(
        markdown,
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS,
    )
}

/// Markdown that reads as this text.
pub(crate) fn escape(text: &str) -> String {
    let backslash = |c: char| "\\`*_[]<#|~&".contains(c).then_some('\\');
    text.chars().flat_map(|c| backslash(c).into_iter().chain([c])).collect()
}

/// A code block that nothing in `code` can end.
pub(crate) fn fenced(language: &str, code: &str) -> String {
    let fence = fence_for(code);
    format!("{fence}{language}\n{code}\n{fence}")
}

fn fence_for(code: &str) -> String {
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    "`".repeat(longest.max(2) + 1)
}
