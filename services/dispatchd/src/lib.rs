//! dispatchd runs a company's AI agents, durably. This crate is its command line and its wiring.

mod cli;
mod client;
mod commands;
mod data_folder;
mod device;
mod input;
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

/// Runs the command line on this process's arguments and environment.
pub fn main() -> ExitCode {
    if let Some(status) = dispatchd_sandbox::run_if_guest().or_else(dispatchd_script::run_if_engine)
    {
        return status;
    }
    let Cli { global, command } = Cli::read();
    let settings = Settings::read(global);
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
    let system = system()?;
    let is_server = matches!(command, Command::Serve(_));
    let telemetry = system.block_on(async { telemetry::start(&settings, is_server) })?;
    let outcome = system.block_on(commands::run(&settings, command));
    telemetry.stop();
    outcome
}

/// Threads for actors and for I/O.
fn system() -> Result<actix::SystemRunner> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
    let runtime = runtime
        .map_err(|error| Code::Internal.because(format!("Threads cannot be started: {error}")))?;
    Ok(actix::System::with_tokio_rt(|| runtime))
}
