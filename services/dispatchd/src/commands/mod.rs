mod action;
mod admin;
mod backup;
mod chat;
mod check;
mod connect;
mod doctor;
mod eval;
mod init;
mod invoke;
mod login;
mod mcp;
mod migrate;
pub(crate) mod serve;

use std::process::ExitCode;

use clap::CommandFactory;
use dispatchd_domain::Result;
use dispatchd_workspace::FileKind;

use crate::{
    cli::{Cli, Command, SCRIPT},
    client::Client,
    output,
    settings::Settings,
};

pub(crate) async fn run(settings: &Settings, command: Command) -> Result<ExitCode> {
    let succeeded = match command {
        Command::Init(init) => init::run(settings, init).map(|()| true)?,
        Command::Check => check::run(settings)?,
        Command::Doctor => doctor::run(settings).await?,
        Command::Serve(serve) => serve::run(settings, serve).await.map(|()| true)?,
        Command::Invoke(invoke) => {
            invoke::run(&settings.with_folder(&invoke.app, &invoke.folder)?, &invoke).await?
        }
        Command::Chat(chat) => chat::run(&settings.with_folder(&chat.app, &chat.folder)?, &chat)
            .await
            .map(|()| true)?,
        Command::Action(call) => {
            Client::with(settings, async |client| action::run(client, &call, settings.json).await)
                .await
                .map(|()| true)?
        }
        Command::Eval(eval) => eval::run(settings, eval).await?,
        Command::Admin(command) => admin::run(settings, command).await?,
        Command::Migrate => migrate::run(settings).await.map(|()| true)?,
        Command::Backup { dir } => backup::back_up(settings, &dir).await.map(|()| true)?,
        Command::Restore { dir } => backup::restore(settings, &dir).await.map(|()| true)?,
        Command::Login { url, token } => {
            login::login(settings, url, &token).await.map(|()| true)?
        }
        Command::Connect(connect) => connect::run(settings, &connect).await.map(|()| true)?,
        Command::Mcp(mcp) => mcp::run(settings, &mcp).await.map(|()| true)?,
        Command::Logout => login::logout(settings).map(|()| true)?,
        Command::Schema { kind } if kind == SCRIPT => {
            output::result(dispatchd_script::TYPES.trim_end()).map(|()| true)?
        }
        Command::Schema { kind } => {
            let mut named = FileKind::ALL.into_iter().filter(|known| known.name() == kind);
            named.try_for_each(|kind| output::json(&kind.schema())).map(|()| true)?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "dispatchd", &mut script);
            output::result(String::from_utf8_lossy(&script)).map(|()| true)?
        }
    };
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
