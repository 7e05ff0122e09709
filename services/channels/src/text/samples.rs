//! Markdown for the property tests. Its words are Cyrillic and emoji, so that markup is told from them.

use proptest::prelude::*;
use pulldown_cmark::{Event, Tag, TagEnd};

/// What a model might write.
pub(crate) fn document() -> impl Strategy<Value = String> {
    let line = "([б-ж😀]{1,9} |\\*\\*[б-ж]{1,5}\\*\\* |\\*[б-ж] `[б-ж]{1,5}` [б-ж]\\* |\\[[б-ж]{1,4}\\]\\(https://a\\.example\\) |[б-ж]{1,4}\\. ){1,40}";
    let code = "(( {0,4}[б-ж😀*]{0,30}|``|б ``` б)\n){1,25}";
    let block = prop_oneof![
        line.prop_map(|line| line),
        line.prop_map(|line| format!("## {line}")),
        line.prop_map(|line| format!("> {line}")),
        prop::collection::vec(line, 1..5)
            .prop_map(|items| items.iter().map(|item| format!("- {item}\n")).collect()),
        code.prop_map(|code| format!("```rust\n{code}```")),
        code.prop_map(|code| format!("~~~\n{code}~~~")),
        (line, code).prop_map(|(line, code)| format!(
            "1. {line}\n{}",
            format!("\n```\n{code}```").replace('\n', "\n   ")
        )),
        "(\\| [б-ж]{1,6} \\| [б-ж😀]{1,6} \\|\n){1,20}"
            .prop_map(|rows| format!("| a | b |\n|---|---|\n{rows}")),
        "[б-ж😀]{300,400}",
    ];
    prop::collection::vec(block, 1..8).prop_map(|blocks| blocks.join("\n\n"))
}

/// Markup in no order at all.
pub(crate) fn noise() -> impl Strategy<Value = String> {
    "([б-ж😀]{1,6}|```|~~~|\n|\n\n|\r\n| {1,5}|\t|> |- |1\\. |\\*{1,3}|_|`|\\||\\|---\\||\\[|\\]\\(|\\)|<|>|!|@|#|\\\\|&|<!here>|<@U1>|@here){0,150}"
}

pub(crate) fn words_of(text: &str) -> String {
    text.chars().filter(|c| matches!(c, 'б'..='я' | '😀')).collect()
}

/// The words that are in code blocks.
pub(crate) fn code_of(markdown: &str) -> String {
    let (mut code, mut is_inside) = (String::new(), false);
    for event in super::parse(markdown) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => is_inside = true,
            Event::End(TagEnd::CodeBlock) => is_inside = false,
            Event::Text(text) if is_inside => code += &words_of(&text),
            _ => {}
        }
    }
    code
}
