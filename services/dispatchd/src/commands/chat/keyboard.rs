//! Reading lines, with editing and history.

use std::io::{self, IsTerminal};

use dispatchd_domain::{Code, Error, Result};
use rustix::termios::{QueueSelector, tcflush};
use rustyline::{Config, DefaultEditor, error::ReadlineError};

pub(super) struct Keyboard(Option<DefaultEditor>);

pub(super) enum Typed {
    Line(String),
    Interrupt,
    End,
}

impl Keyboard {
    pub(super) fn new() -> Result<Self> {
        let editor = DefaultEditor::with_config(Config::builder().auto_add_history(true).build());
        Ok(Self(Some(editor.map_err(unreadable)?)))
    }

    /// It waits on a thread of its own, since the server may be in this process.
    pub(super) async fn read(&mut self, prompt: &'static str) -> Result<Typed> {
        let mut editor = self.0.take().ok_or_else(|| unreadable("an earlier read has failed"))?;
        let reading = tokio::task::spawn_blocking(move || (editor.readline(prompt), editor));
        let (line, editor) = reading.await.map_err(unreadable)?;
        self.0 = Some(editor);
        match line {
            Ok(line) => Ok(Typed::Line(line)),
            Err(ReadlineError::Interrupted) => Ok(Typed::Interrupt),
            Err(ReadlineError::Eof) => Ok(Typed::End),
            Err(error) => Err(unreadable(error)),
        }
    }

    /// Drops what was typed ahead, which cannot have been meant for what is now on the screen.
    pub(super) async fn read_afresh(&mut self, prompt: &'static str) -> Result<Typed> {
        if io::stdin().is_terminal() {
            tcflush(io::stdin(), QueueSelector::IFlush).map_err(unreadable)?;
        }
        self.read(prompt).await
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Code::Internal.because(format!("The terminal cannot be read: {cause}"))
}
