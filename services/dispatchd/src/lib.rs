//! dispatchd runs a company's AI agents, durably. This crate is its command line and its wiring.

mod cli;
mod client;
mod commands;
mod data_folder;
mod input;
mod login;
mod node;
mod output;
mod server;
mod settings;

use std::{io::IsTerminal, process::ExitCode};

use dispatchd_domain::{Code, Result};
use tracing_subscriber::EnvFilter;

use crate::{
    cli::{Cli, Command},
    settings::Settings,
};

/// Runs the command line on this process's arguments and environment.
pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::read();
    let settings = Settings::read(global);
    start_logging(&settings, &command);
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
    if rustls::crypto::aws_lc_rs::default_provider().install_default().is_err() {
        tracing::debug!("a TLS provider is installed already");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime
        .map_err(|error| Code::Internal.because(format!("Threads cannot be started: {error}")))?;
    actix::System::with_tokio_rt(|| runtime).block_on(commands::run(&settings, command))
}

fn start_logging(settings: &Settings, command: &Command) {
    let quiet = if matches!(command, Command::Serve(_)) {
        "warn,dispatchd=info"
    } else {
        "error,dispatchd=warn"
    };
    let filter = EnvFilter::new(settings.env.get("RUST_LOG").unwrap_or(quiet));
    let colours = std::io::stderr().is_terminal() && settings.env.get("NO_COLOR").is_none();
    if let Err(error) = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colours)
        .try_init()
    {
        tracing::debug!(%error, "logging is set up already");
    }
}
