//! The library's public face. It is kept small, since all of it must stay as it is.

mod action;
mod server;

use std::{fmt, net::SocketAddr, path::Path, process::ExitCode, sync::Arc};

use dispatchd_identity::HostCheck;
use dispatchd_workspace::Function;

pub use self::{
    action::{Action, Caller},
    server::{Reply, Server},
};
use crate::{cli::Global, settings::Settings};

/// dispatchd, with what a program adds to it.
#[must_use]
pub struct Dispatchd {
    functions: Vec<Function>,
    host_check: Option<HostCheck>,
}

/// Why something has failed. It is displayed as a sentence that names the cause.
#[derive(Debug)]
pub struct Error(dispatchd_domain::Error);

impl Dispatchd {
    /// Call this first in `main`, before any thread or async runtime. Sandboxes and code mode start the running program again as their helper, and in a helper this does not return.
    #[expect(
        clippy::new_without_default,
        reason = "it may end the process, which a default must not"
    )]
    pub fn new() -> Self {
        if let Some(status) =
            dispatchd_sandbox::run_if_guest().or_else(dispatchd_script::run_if_engine)
        {
            std::process::exit(i32::from(status != ExitCode::SUCCESS));
        }
        Self { functions: Vec::new(), host_check: None }
    }

    /// Adds an action to one of the workspace's apps. It is checked with the workspace's files.
    pub fn action(mut self, action: Action) -> Self {
        self.functions.push(action.0);
        self
    }

    /// Has `check` say who a bearer token is, if dispatchd has not made it: an email, or `service:NAME`.
    ///
    /// That caller uses apps as a member, and can neither approve nor administer. With `None`, the token may still be one of the JWTs that dispatchd takes.
    pub fn authenticate<Checking>(
        mut self,
        check: impl Fn(String) -> Checking + Send + Sync + 'static,
    ) -> Self
    where
        Checking: Future<Output = Option<String>> + Send + 'static,
    {
        self.host_check = Some(Arc::new(move |token| Box::pin(check(token))));
        self
    }

    /// Runs the command line on this process's arguments and environment. Call it outside any async runtime.
    pub fn main(self) -> ExitCode {
        crate::command_line(self)
    }

    /// Serves a workspace as `dispatchd serve --listen` does, on threads of its own, with the same environment variables.
    ///
    /// It catches no signal and installs no subscriber for `tracing`. The future works on any runtime.
    pub async fn start(
        self,
        workspace: impl AsRef<Path>,
        listen: SocketAddr,
    ) -> Result<Server, Error> {
        Server::start(self, workspace.as_ref(), listen).await.map_err(Error)
    }

    pub(crate) fn settings(self, global: Global) -> Settings {
        let mut settings = Settings::read(global);
        (settings.env.functions, settings.host_check) = (self.functions, self.host_check);
        settings
    }
}

impl Error {
    /// Its stable code, such as `INVALID_INPUT`.
    pub fn code(&self) -> &'static str {
        self.0.code.as_str()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}
