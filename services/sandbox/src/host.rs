//! A running sandbox, from outside.

use std::{
    fs::File,
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    net::TcpListener,
    os::{fd::OwnedFd, unix::net},
    process::Stdio,
    time::Duration,
};

use dispatchd_domain::{Changes, Code, Error, Piece, Result, abridge};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader, Interest},
    net::UnixStream,
    process::Child,
    time::timeout,
};

use crate::{
    Backend, Exit, GUEST, Limits, MAX_FILES, Spec,
    proxy::Proxy,
    wire::{self, Ending, Order, Report},
};

/// How long the guest may take over anything, besides a command's own time.
const PATIENCE: Duration = Duration::from_secs(30);
const QUOTE_BYTES: usize = 2000;

/// Dropping it ends all that is inside. Do that too if an operation on it is dropped.
pub struct Sandbox {
    _process: Child,
    line: Line,
    proxy: Proxy,
}

#[derive(Serialize)]
pub struct Ran {
    pub status: i32,
    /// Stdout and stderr as they came, and then a line for each request that was refused.
    pub output: String,
}

impl Sandbox {
    pub async fn start(backend: &dyn Backend, spec: &Spec) -> Result<Self> {
        let started = timeout(PATIENCE, Self::launch(backend, spec)).await;
        started.unwrap_or_else(|late| Err(broken(late))).map_err(|error| {
            Code::Misconfigured.because(format!(
                "No sandbox can be made on this server, so nothing was run: {error}."
            ))
        })
    }

    async fn launch(backend: &dyn Backend, spec: &Spec) -> Result<Self> {
        let failed = |error: io::Error| Code::Misconfigured.because(error.to_string());
        let (ours, theirs) = net::UnixStream::pair().map_err(failed)?;
        ours.set_nonblocking(true).map_err(failed)?;
        let stream = UnixStream::from_std(ours).map_err(failed)?;

        // This program goes in as an open file, since its path may be closed to the sandbox's user.
        let process = backend
            .confine(spec, &["/proc/self/fd/1", GUEST])?
            .stdin(OwnedFd::from(theirs))
            .stdout(File::open("/proc/self/exe").map_err(failed)?)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(failed)?;

        let Ok(listener) = stream.async_io(Interest::READABLE, || receive_listener(&stream)).await
        else {
            let said = process.wait_with_output().await.map_err(failed)?;
            let cause = abridge(&String::from_utf8_lossy(&said.stderr), QUOTE_BYTES);
            return Err(Code::Misconfigured.because(format!(
                "{} ({})",
                cause.trim_end_matches('.'),
                said.status
            )));
        };
        let proxy = Proxy::new(listener, spec.limits.transfer_bytes)?;
        let mut line = Line { stream: BufReader::new(stream), limits: spec.limits, is_sound: true };
        line.ask(&Order::Start { limits: spec.limits, authority: proxy.authority() }, &[]).await?;
        Ok(Self { _process: process, line, proxy })
    }

    /// False once it has failed in a way that leaves its state unknown.
    pub fn is_sound(&self) -> bool {
        self.line.is_sound
    }

    pub async fn load(&mut self, pieces: Vec<Piece>) -> Result<()> {
        for mut piece in pieces {
            let bytes = std::mem::take(&mut piece.bytes);
            self.line.send(&Order::Load(piece), &bytes).await?;
        }
        Ok(())
    }

    /// Ends the loading. Unless it `is_saved`, what was loaded is among the first changes.
    pub async fn loaded(&mut self, is_saved: bool) -> Result<()> {
        self.line.ask(&Order::Loaded { is_saved }, &[]).await.map(drop)
    }

    /// Nothing that the command starts outlives it.
    pub async fn run(&mut self, command: &str, exit: &dyn Exit) -> Result<Ran> {
        let (line, order) = (&mut self.line, Order::Run(command.to_owned()));
        let limits = line.limits;
        let running = async {
            line.send(&order, &[]).await?;
            line.receive(limits.time + PATIENCE).await
        };
        let (report, refusals) = self.proxy.serve_during(exit, running).await?;
        let (Report::Ended(ending), bytes) = report? else {
            return Err(self.line.fail("it is out of step"));
        };

        let mut output = String::from_utf8_lossy(&bytes).into_owned();
        output.extend(refusals.iter().map(|refusal| format!("\n[{refusal}]")));
        match ending {
            Ending::Exited { status, is_full } => {
                let room = limits.workspace_bytes;
                output.extend(is_full.then(|| {
                    format!("\n[The workspace is full: it holds {room} bytes (limits.sandboxBytes). Delete something.]")
                }));
                Ok(Ran { status, output })
            }
            Ending::Stopped(cause) => {
                let tail =
                    &output[output.ceil_char_boundary(output.len().saturating_sub(QUOTE_BYTES))..];
                let quote = if tail.trim().is_empty() { "" } else { " Its output ends with:\n" };
                Err(Code::LimitReached
                    .because(format!("The command was stopped, since {cause}.{quote}{tail}")))
            }
        }
    }

    pub async fn read(&mut self, path: &str) -> Result<Vec<u8>> {
        self.line.ask(&Order::Read(path.to_owned()), &[]).await
    }

    /// Makes the folders above it too.
    pub async fn write(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        self.line.ask(&Order::Write(path.to_owned()), bytes).await.map(drop)
    }

    /// Since it was last asked. After an error it no longer matches what is saved.
    pub async fn changes(&mut self) -> Result<Changes> {
        self.line.send(&Order::Changes, &[]).await?;
        let (mut changes, mut total) = (Changes::default(), 0);
        let max_bytes = self.line.limits.workspace_bytes;
        let max_reports = 3 * MAX_FILES + max_bytes / Piece::BYTES;
        for _ in 0..max_reports {
            let (report, bytes) = self.line.receive(PATIENCE).await?;
            total += bytes.len();
            match report {
                Report::Piece(piece) if total <= 2 * max_bytes => {
                    changes.pieces.push(Piece { bytes, ..piece })
                }
                Report::Cut(path, left) => changes.cuts.push((path, left)),
                Report::Done => return Ok(changes),
                Report::Piece(_) | Report::Ended(_) | Report::Refused(_) => break,
            }
        }
        Err(self.line.fail("it reports more than it can hold"))
    }
}

/// The guest's first word: the proxy's port, which is inside the sandbox's own network.
fn receive_listener(stream: &UnixStream) -> io::Result<TcpListener> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut attached, flags)?;
    let first = attached.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    first.map(TcpListener::from).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

struct Line {
    stream: BufReader<UnixStream>,
    limits: Limits,
    is_sound: bool,
}

impl Line {
    /// Gives the bytes that come with `Done`.
    async fn ask(&mut self, order: &Order, bytes: &[u8]) -> Result<Vec<u8>> {
        self.send(order, bytes).await?;
        match self.receive(PATIENCE).await? {
            (Report::Done, bytes) => Ok(bytes),
            _ => Err(self.fail("it is out of step")),
        }
    }

    async fn send(&mut self, order: &Order, bytes: &[u8]) -> Result<()> {
        let sending = async { self.stream.write_all(&wire::frame(order, bytes)?).await };
        let sent = timeout(PATIENCE, sending).await.unwrap_or_else(|late| Err(late.into()));
        sent.map_err(|error| self.fail(error))
    }

    async fn receive(&mut self, patience: Duration) -> Result<(Report, Vec<u8>)> {
        let max_bytes = self.limits.transfer_bytes.max(self.limits.output_bytes).max(Piece::BYTES);
        let receiving = async {
            let mut head = [0; wire::HEAD_BYTES];
            self.stream.read_exact(&mut head).await?;
            let [mut json, mut bytes] = wire::room(head, max_bytes)?;
            self.stream.read_exact(&mut json).await?;
            self.stream.read_exact(&mut bytes).await?;
            io::Result::Ok((serde_json::from_slice(&json)?, bytes))
        };
        match timeout(patience, receiving).await.unwrap_or_else(|late| Err(late.into())) {
            Ok((Report::Refused(error), _)) => Err(error),
            Ok(report) => Ok(report),
            Err(error) => Err(self.fail(error)),
        }
    }

    fn fail(&mut self, cause: impl std::fmt::Display) -> Error {
        self.is_sound = false;
        broken(cause)
    }
}

fn broken(cause: impl std::fmt::Display) -> Error {
    Code::ActionFailed.because(format!("The sandbox has broken down: {cause}"))
}
