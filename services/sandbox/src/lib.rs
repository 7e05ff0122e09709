//! The isolated shell, and the proxy that is its only way out.
//!
//! A [`Backend`] confines one process: this very program, as the guest. The guest runs commands and
//! handles files on the host's orders, so no path that a model has chosen is ever opened outside.
//! The host believes nothing that it says beyond the limits.

mod authority;
mod bubblewrap;
#[cfg(target_os = "linux")]
mod guest;
mod host;
mod proxy;
mod wire;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use async_trait::async_trait;
use dispatchd_domain::Result;
use dispatchd_net::{Relayed, Request};
use serde::{Deserialize, Serialize};

pub use crate::{
    bubblewrap::Bubblewrap,
    host::{Ran, Sandbox},
};

pub const WORKSPACE: &str = "/workspace";
/// Where a folder of the host's appears.
pub const FOLDER: &str = "/folder";
/// In one workspace, with its folders and links.
pub const MAX_FILES: usize = 50_000;

const GUEST: &str = "--be-sandbox-guest";

/// A way to confine a process.
pub trait Backend: Send + Sync {
    /// A command that runs `program` as process 1 and never as root, with its own stdin, stdout and
    /// stderr. It must see `/proc`, the system's programs and an empty [`WORKSPACE`], `/tmp` and `/etc`,
    /// and have no network but its own loopback.
    fn confine(&self, spec: &Spec, program: &[&str]) -> Result<tokio::process::Command>;
}

/// Decides each request that a command makes, and sends it.
#[async_trait]
pub trait Exit: Sync {
    async fn relay(&self, request: Request) -> Result<Relayed>;
}

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub limits: Limits,
    pub folder: Option<Mount>,
    /// Files and folders that must stay unseen, wherever they lie.
    pub secrets: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub path: PathBuf,
    pub is_writable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub time: Duration,
    pub memory_bytes: usize,
    pub processes: u32,
    pub output_bytes: usize,
    pub workspace_bytes: usize,
    /// Of one file that is read, and of one request's body.
    pub transfer_bytes: usize,
}

/// Serves as a sandbox's guest, if this process was started as one. A program that uses sandboxes
/// calls this before anything else.
pub fn run_if_guest() -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|argument| argument == GUEST)?;
    #[cfg(target_os = "linux")]
    return Some(guest::main());
    #[cfg(not(target_os = "linux"))]
    Some(ExitCode::FAILURE)
}
