//! A server on stdio.

use std::{path::Path, time::Duration};

use dispatchd_workspace::CommandRunner;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin},
    task::JoinHandle,
    time::timeout,
};
use tokio_util::codec::{FramedRead, LinesCodec};

use super::{
    Fault,
    line::{Line, Way},
};
use crate::command::{Group, start};

/// How much of the end of its stderr is kept.
const TAIL_BYTES: usize = 1500;
const LAST_WORDS_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Program {
    child: Child,
    stdin: ChildStdin,
    tail: Option<JoinHandle<Vec<u8>>>,
    _group: Group,
}

impl Program {
    pub(super) fn line(
        command: &CommandRunner,
        (folder, scope): (&Path, &Value),
        limit: usize,
    ) -> Result<Line, Fault> {
        let (mut child, group) =
            start(command, folder, scope).map_err(|error| Fault::Unsent(error.message))?;
        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Fault::Unsent("its program has no streams".to_owned()));
        };
        let unreadable = move |error| {
            Fault::Broken(format!("its output cannot be read in lines of {limit} bytes: {error}"))
        };
        let inbox = FramedRead::new(stdout, LinesCodec::new_with_max_length(limit))
            .map_err(unreadable)
            .boxed();
        let program = Self { child, stdin, tail: Some(tokio::spawn(tail(stderr))), _group: group };
        Ok(Line { way: Way::Program(Box::new(program)), inbox, version: String::new() })
    }

    pub(super) fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub(super) async fn send(&mut self, message: &Value) -> Result<(), Fault> {
        match self.stdin.write_all(format!("{message}\n").as_bytes()).await {
            Ok(()) => Ok(()),
            Err(_) => Err(Fault::Unsent(self.last_words().await)),
        }
    }

    /// A program's last words name the cause.
    pub(super) async fn last_words(&mut self) -> String {
        let said = match self.tail.take() {
            Some(tail) => timeout(LAST_WORDS_WAIT, tail).await.ok().and_then(Result::ok),
            None => None,
        };
        format!("its program has ended: {}", String::from_utf8_lossy(&said.unwrap_or_default()))
    }
}

/// It is read all the time, or the program would come to wait for that.
async fn tail(mut stderr: ChildStderr) -> Vec<u8> {
    let mut kept = Vec::new();
    while stderr.read_buf(&mut kept).await.is_ok_and(|read| read > 0) {
        // Whole lines, so that no half of a secret escapes its redaction.
        let excess = kept.len().saturating_sub(TAIL_BYTES);
        if excess > 0 {
            kept.drain(
                ..kept[excess..]
                    .iter()
                    .position(|byte| *byte == b'\n')
                    .map_or(kept.len(), |end| excess + end),
            );
        }
    }
    kept
}
