//! Process 1 inside a sandbox. It has one thread, and takes orders on stdin, which is a socket.
//!
//! Commands run as the same user. They cannot signal process 1, and cannot look into a process
//! that is not dumpable.

mod files;
mod run;
mod setup;
mod tree;

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process::ExitCode,
};

use dispatchd_domain::{Code, Result};

use self::tree::Tree;
use crate::{
    Limits, WORKSPACE,
    wire::{self, Order, Report},
};

pub(crate) fn main() -> ExitCode {
    match serve() {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
        Ok(()) | Err(_) => ExitCode::SUCCESS,
    }
}

fn serve() -> io::Result<()> {
    // Anywhere else, ending every other process would be a disaster.
    if !rustix::process::getpid().is_init() {
        return Err(io::Error::other("this is not a sandbox"));
    }
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    setup::harden()?;
    setup::send_listener(&socket)?;

    let (mut orders, mut reports) = (BufReader::new(&socket), Reports(BufWriter::new(&socket)));
    let (Order::Start { limits, authority }, _) = receive(&mut orders)? else { return Ok(()) };
    reports.conclude(setup::furnish(limits, &authority).map(|()| (Report::Done, Vec::new())))?;

    let mut guest = Guest {
        limits,
        tree: Tree::new(WORKSPACE.into(), limits.workspace_bytes),
        loading: Ok(()),
    };
    loop {
        let (order, bytes) = receive(&mut orders)?;
        if let Some(outcome) = guest.obey(order, bytes, &mut reports).transpose() {
            reports.conclude(outcome)?;
        }
    }
}

struct Guest {
    limits: Limits,
    tree: Tree,
    /// A piece is not answered, so its failure waits for the end of the loading.
    loading: Result<()>,
}

impl Guest {
    fn obey(
        &mut self,
        order: Order,
        bytes: Vec<u8>,
        reports: &mut Reports<'_>,
    ) -> Result<Option<(Report, Vec<u8>)>> {
        let mut given = Vec::new();
        match order {
            Order::Load(piece) => {
                self.loading = self.loading.clone().and_then(|()| self.tree.load(&piece, &bytes));
                return Ok(None);
            }
            Order::Run(command) => {
                let (ending, output) = run::run(&command, self.limits)?;
                return Ok(Some((Report::Ended(ending), output)));
            }
            Order::Loaded { is_saved } => {
                self.loading.clone().and_then(|()| self.tree.loaded(is_saved))?
            }
            Order::Read(path) => given = files::read(&path, self.limits)?,
            Order::Write(path) => files::write(&path, &bytes, self.limits)?,
            Order::Changes => {
                self.tree.changes(&mut |report, bytes| reports.send(&report, bytes))?
            }
            Order::Start { .. } => {
                return Err(Code::Internal.because("The sandbox has been started already."));
            }
        }
        Ok(Some((Report::Done, given)))
    }
}

fn receive(orders: &mut impl Read) -> io::Result<(Order, Vec<u8>)> {
    let mut head = [0; wire::HEAD_BYTES];
    orders.read_exact(&mut head)?;
    let [mut json, mut bytes] = wire::room(head, usize::MAX)?;
    orders.read_exact(&mut json)?;
    orders.read_exact(&mut bytes)?;
    Ok((serde_json::from_slice(&json)?, bytes))
}

struct Reports<'a>(BufWriter<&'a UnixStream>);

impl Reports<'_> {
    fn send(&mut self, report: &Report, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(&wire::frame(report, bytes)?)
    }

    fn conclude(&mut self, outcome: Result<(Report, Vec<u8>)>) -> io::Result<()> {
        let (report, bytes) = outcome.unwrap_or_else(|error| (Report::Refused(error), Vec::new()));
        self.send(&report, &bytes)?;
        self.0.flush()
    }
}
