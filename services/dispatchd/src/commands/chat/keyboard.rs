//! Reading lines, with editing and history.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use dispatchd_domain::{Code, Error, Result};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
    termios::{QueueSelector, tcflush},
};
use rustyline::{Config, DefaultEditor, error::ReadlineError};

const KEY_POLL: Duration = Duration::from_millis(50);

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
            Ok(line) if is_farewell(&line) => Ok(Typed::End),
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

/// Returns when the person leaves. The editor cannot be interrupted, so this reads without it, and
/// other lines are dropped.
pub(super) async fn farewell() -> Result<()> {
    let (stdin, mut line) = (io::stdin(), [0; 256]);
    loop {
        let mut typed = [PollFd::new(&stdin, PollFlags::IN)];
        if retry_on_intr(|| poll(&mut typed, Some(&Timespec::default()))).map_err(unreadable)? == 0
        {
            tokio::time::sleep(KEY_POLL).await;
            continue;
        }
        let length = rustix::io::read(&stdin, &mut line).map_err(unreadable)?;
        if length == 0 || is_farewell(&String::from_utf8_lossy(&line[..length])) {
            return Ok(());
        }
    }
}

fn is_farewell(line: &str) -> bool {
    matches!(line.trim(), "/exit" | "/quit")
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Code::Internal.because(format!("The terminal cannot be read: {cause}"))
}
