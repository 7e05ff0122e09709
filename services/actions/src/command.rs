//! The `command` runner: JSON on stdin, JSON on stdout.

use std::{io, path::Path, process::Stdio};

use dispatchd_domain::{Code, Result, abridge};
use dispatchd_workspace::CommandRunner;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStdin, Command},
};

use crate::{Call, QUOTE_BYTES, output_of};

pub(crate) async fn run(runner: &CommandRunner, scope: &Value, call: &Call) -> Result<Value> {
    let failed = |cause: String| Code::ActionFailed.because(cause);
    let program = &runner.program;
    let (mut child, mut group) = start(runner, &call.app.folder, scope)?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let limit = call.max_reply_bytes;
    let talk = tokio::try_join!(
        feed(stdin, &call.input),
        read(stdout, limit),
        read(stderr, limit),
        child.wait()
    );
    let ((), stdout, stderr, status) =
        talk.map_err(|error| call.in_doubt(failed(format!("{program} was stopped: {error}"))))?;
    group.0 = None;

    if !status.success() {
        // A program's last words name the cause.
        let said = call.quote(if stderr.is_empty() { &stdout } else { &stderr }).await?;
        let tail = &said[said.ceil_char_boundary(said.len().saturating_sub(QUOTE_BYTES))..];
        return Err(failed(format!(
            "{program} ended with {status}: {}",
            abridge(tail, QUOTE_BYTES)
        )));
    }
    output_of(&stdout)
}

/// With its three streams piped.
pub(crate) fn start(
    CommandRunner { program, arguments, env }: &CommandRunner,
    folder: &Path,
    scope: &Value,
) -> Result<(Child, Group)> {
    let child =
        Command::new(if program.contains('/') { folder.join(program) } else { program.into() })
            .args(arguments)
            .current_dir(folder)
            .env_clear()
            .envs(env.iter().filter_map(|(name, value)| Some((name, value.render(scope)?))))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| {
                Code::ActionFailed.because(format!("{program} cannot be started: {error}"))
            })?;
    let group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    Ok((child, group))
}

/// Kills the program and all that it started, when a timeout or a cancel drops the call.
pub(crate) struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.map(|group| kill_process_group(group, Signal::KILL)) {
            tracing::debug!(%error, "a command's processes had ended already");
        }
    }
}

async fn feed(stdin: Option<ChildStdin>, input: &Value) -> io::Result<()> {
    let Some(mut stdin) = stdin else { return Ok(()) };
    match stdin.write_all(format!("{input}\n").as_bytes()).await {
        // A program need not read its input.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await? > limit
    {
        return Err(io::Error::other(format!(
            "its output is larger than {limit} bytes (limits.requestBytes)"
        )));
    }
    Ok(bytes)
}
