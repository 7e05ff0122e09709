//! dispatchd runs a company's AI agents, durably. This crate is the `dispatchd` program, and the same as a library.
//!
//! A program gives it actions that are Rust functions and its own check of bearer tokens. It then either hands
//! over to the [command line](Dispatchd::main), or [starts](Dispatchd::start) a server inside itself.
//!
//! ```no_run
//! use dispatchd::{Action, Caller, Dispatchd};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Sum {
//!     a: i64,
//!     b: i64,
//! }
//!
//! async fn add(Sum { a, b }: Sum, _: Caller) -> Result<i64, &'static str> {
//!     a.checked_add(b).ok_or("the sum is too large")
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Dispatchd::new().action(Action::new("dispatch", "add", "Adds two numbers.", add).read_only()).main()
//! }
//! ```

#![warn(missing_docs)]

mod cli;
mod client;
mod commands;
mod data_folder;
mod device;
mod input;
mod library;
mod listen;
mod login;
mod node;
mod output;
mod server;
mod settings;
mod telemetry;

use std::process::ExitCode;

use dispatchd_domain::{Code, Result};

use crate::{
    cli::{Cli, Command},
    settings::Settings,
};

pub use crate::library::{Action, Caller, Dispatchd, Error, Reply, Server};

fn command_line(dispatchd: Dispatchd) -> ExitCode {
    let Cli { global, command } = Cli::read();
    let settings = dispatchd.settings(global);
    let _fail_points = fail::has_failpoints().then(fail::FailScenario::setup);

    let json = settings.json;
    run(settings, command).unwrap_or_else(|error| {
        output::error(&error, json);
        ExitCode::from(
            if matches!(error.code, Code::InvalidInput | Code::NotFound | Code::TaskNotFound) {
                2
            } else {
                1
            },
        )
    })
}

fn run(settings: Settings, command: Command) -> Result<ExitCode> {
    let system = system()?;
    let is_server = matches!(command, Command::Serve(_));
    let telemetry = system.block_on(async { telemetry::start(&settings, is_server) })?;
    let outcome = system.block_on(commands::run(&settings, command));
    telemetry.stop();
    outcome
}

/// Threads for actors and for I/O.
fn system() -> Result<actix::SystemRunner> {
    if rustls::crypto::aws_lc_rs::default_provider().install_default().is_err() {
        tracing::debug!("a TLS provider is installed already");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime
        .map_err(|error| Code::Internal.because(format!("Threads cannot be started: {error}")))?;
    Ok(actix::System::with_tokio_rt(|| runtime))
}
