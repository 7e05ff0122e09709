//! What the chat shows. Only the styles here are control characters: no text can drive the terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use anstyle::{AnsiColor, Style};

use super::markdown::Markdown;
use crate::{client::Heard, output, settings::Settings};

const NOTE: Style = Style::new().dimmed();
const ATTENTION: Style = AnsiColor::Yellow.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default();

pub(super) struct Screen {
    has_styles: bool,
    markdown: Markdown,
    /// The answer as far as it has come.
    answer: String,
    /// Whether the next text may repeat `answer`.
    may_repeat: bool,
    is_mid_line: bool,
}

impl Screen {
    pub(super) fn new(settings: &Settings) -> Self {
        let has_styles = io::stdout().is_terminal() && settings.env.get("NO_COLOR").is_none();
        Self {
            has_styles,
            markdown: Markdown::default(),
            answer: String::new(),
            may_repeat: false,
            is_mid_line: false,
        }
    }

    /// For each new task.
    pub(super) fn begin(&mut self) {
        self.answer.clear();
    }

    pub(super) fn hear(&mut self, heard: Heard<'_>) {
        match heard {
            Heard::Opened => self.may_repeat = true,
            Heard::Text { text, appended: true } => self.append(text),
            Heard::Text { text, appended: false } => self.replace(text),
            Heard::Activity { depth, line } => self.note(output::indented(depth, line)),
        }
    }

    /// Shows what is still missing of the final answer.
    pub(super) fn answer(&mut self, whole: &str) {
        self.may_repeat = true;
        self.replace(whole);
        self.end_text();
    }

    pub(super) fn plain(&mut self, text: impl Display) {
        self.line(Style::new(), text);
    }

    pub(super) fn note(&mut self, text: impl Display) {
        self.line(NOTE, text);
    }

    pub(super) fn attention(&mut self, text: impl Display) {
        self.line(ATTENTION, text);
    }

    pub(super) fn error(&mut self, cause: &str) {
        self.line(ERROR, format_args!("error: {cause}"));
    }

    fn replace(&mut self, text: &str) {
        match text.strip_prefix(&self.answer).filter(|_| self.may_repeat) {
            Some(rest) => self.append(rest),
            None => {
                self.end_text();
                self.answer.clear();
                self.append(text);
            }
        }
        self.may_repeat = false;
    }

    fn append(&mut self, text: &str) {
        self.answer += text;
        for (style, piece) in self.markdown.push(text) {
            self.write(style, &piece);
        }
    }

    fn end_text(&mut self) {
        for (style, piece) in std::mem::take(&mut self.markdown).finish() {
            self.write(style, &piece);
        }
        if self.is_mid_line {
            self.write(Style::new(), "\n");
        }
    }

    fn line(&mut self, style: Style, text: impl Display) {
        self.end_text();
        self.write(style, &text.to_string());
        self.write(Style::new(), "\n");
    }

    fn write(&mut self, style: Style, text: &str) {
        let (style, text) =
            (if self.has_styles { style } else { Style::new() }, output::harmless(text));
        self.is_mid_line = text.chars().last().map_or(self.is_mid_line, |last| last != '\n');
        let mut stdout = io::stdout().lock();
        if let Err(error) = write!(stdout, "{style}{text}{style:#}").and_then(|()| stdout.flush()) {
            tracing::debug!(%error, "stdout is closed");
        }
    }
}
