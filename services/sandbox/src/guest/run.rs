//! Running one command, and watching it.

use std::{
    fs,
    io::{self, PipeReader, Read},
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, Result};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::statvfs,
    io::Errno,
    process::{
        Pid, PidfdFlags, Signal, WaitOptions, kill_process_group, pidfd_open, setpriority_pgrp,
        wait,
    },
};

use super::setup::environment;
use crate::{Limits, MAX_FILES, WORKSPACE, wire::Ending};

const WATCH_EVERY: Duration = Duration::from_millis(20);
/// Linux takes no longer argument.
const MAX_COMMAND_BYTES: usize = 128 << 10;
/// The server, and the watch on this command, come first.
const NICENESS: i32 = 10;
/// All that can be written to, and is held in memory.
const SCRATCH: [&str; 4] = [WORKSPACE, "/tmp", "/dev/shm", "/etc"];

pub(super) fn run(command: &str, limits: Limits) -> Result<(Ending, Vec<u8>)> {
    let failed = |error: io::Error| {
        Code::ActionFailed.because(format!("The command cannot be run: {error}."))
    };
    if command.len() >= MAX_COMMAND_BYTES {
        return Err(Code::TooLarge.because(format!("A command must be shorter than {MAX_COMMAND_BYTES} bytes. Put long text in a file with write_file.")));
    }
    let (mut pipe, shell) = start(command).map_err(failed)?;
    let mut output = Vec::new();
    let ending = watch(shell, &mut pipe, &mut output, limits);
    end_all().map_err(failed)?;

    pipe.take(limits.output_bytes as u64 + 1).read_to_end(&mut output).map_err(failed)?;
    let ending = too_much(&output, limits).map_or(ending, Ok).map_err(failed)?;
    output.truncate(limits.output_bytes);
    Ok((ending, output))
}

fn start(command: &str) -> io::Result<(PipeReader, Pid)> {
    let (reader, writer) = io::pipe()?;
    let shell = Command::new("/bin/bash")
        .args(["-c", "--", command])
        .env_clear()
        .envs(environment())
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    Ok((reader, Pid::from_child(&shell)))
}

fn watch(
    shell: Pid,
    pipe: &mut PipeReader,
    output: &mut Vec<u8>,
    limits: Limits,
) -> io::Result<Ending> {
    unless_gone(setpriority_pgrp(Some(shell), NICENESS))?;
    let (exit, began) = (pidfd_open(shell, PidfdFlags::empty())?, Instant::now());
    let pause = Timespec::try_from(WATCH_EVERY).map_err(io::Error::other)?;
    let (mut is_open, mut looked, mut chunk) = (true, began, vec![0; 64 << 10]);
    loop {
        let mut sources = [PollFd::new(&exit, PollFlags::IN), PollFd::new(pipe, PollFlags::IN)];
        poll(&mut sources[..1 + usize::from(is_open)], Some(&pause))?;
        if !sources[1].revents().is_empty() {
            let length = pipe.read(&mut chunk)?;
            output.extend_from_slice(&chunk[..length]);
            is_open = length > 0;
        }
        if let Some(ending) = too_much(output, limits) {
            return Ok(ending);
        }
        if looked.elapsed() >= WATCH_EVERY {
            looked = Instant::now();
            if let Some(cause) = breach(began, limits)? {
                return Ok(Ending::Stopped(cause));
            }
        }
        // Orphans come here too.
        while let Some((process, ended)) = wait(WaitOptions::NOHANG)? {
            if process == shell {
                let status =
                    ended.exit_status().or(ended.terminating_signal().map(|signal| 128 + signal));
                return Ok(Ending::Exited {
                    status: status.unwrap_or(1),
                    is_full: statvfs(WORKSPACE)?.f_bavail == 0,
                });
            }
        }
    }
}

fn too_much(output: &[u8], Limits { output_bytes, .. }: Limits) -> Option<Ending> {
    (output.len() > output_bytes).then(|| {
        Ending::Stopped(format!("it printed more than {output_bytes} bytes (limits.sandboxOutputBytes). Send that to a file"))
    })
}

fn breach(
    began: Instant,
    Limits { time, memory_bytes, processes, .. }: Limits,
) -> io::Result<Option<String>> {
    let (threads, memory) = usage()?;
    let used = |place| statvfs(place).map(|room| room.f_files - room.f_ffree);
    let files = SCRATCH.into_iter().map(used).sum::<Result<u64, _>>()?;
    Ok(if began.elapsed() > time {
        Some(format!("it ran for more than {time:?} (limits.sandboxTime)"))
    } else if threads > processes as usize {
        Some(format!(
            "it had more than {processes} processes and threads (limits.sandboxProcesses)"
        ))
    } else if memory > memory_bytes {
        Some(format!("it used more than {memory_bytes} bytes of memory (limits.sandboxMemory)"))
    } else {
        (files > 2 * MAX_FILES as u64).then(|| format!("it made more than {MAX_FILES} files"))
    })
}

/// The threads, and the bytes of memory that no file backs, of every process but this one.
fn usage() -> io::Result<(usize, usize)> {
    let (mut threads, mut kibibytes) = (0, 0);
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        let is_other = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<u32>().ok())
            .is_some_and(|id| id != 1);
        // It may have ended since it was listed.
        let Some(Ok(status)) = is_other.then(|| fs::read(entry.path().join("status"))) else {
            continue;
        };
        for line in String::from_utf8_lossy(&status).lines() {
            let mut words = line.split_whitespace();
            match (words.next(), words.next().and_then(|number| number.parse::<usize>().ok())) {
                (Some("Threads:"), Some(count)) => threads += count,
                (Some("RssAnon:" | "RssShmem:" | "VmSwap:"), Some(size)) => kibibytes += size,
                _ => {}
            }
        }
    }
    Ok((threads, kibibytes << 10))
}

fn end_all() -> io::Result<()> {
    loop {
        // From process 1, this reaches every other process of the sandbox.
        unless_gone(kill_process_group(Pid::INIT, Signal::KILL))?;
        match wait(WaitOptions::empty()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(Errno::CHILD) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

fn unless_gone(result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        // A command can make itself nicer still, and then its niceness cannot be set.
        Err(Errno::SRCH | Errno::ACCESS) => Ok(()),
        other => Ok(other?),
    }
}
