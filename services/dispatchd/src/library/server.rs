//! A server inside another program.

use std::{ffi::OsStr, net::SocketAddr, path::Path, sync::Arc};

use clap::Parser;
use dispatchd_agents::{Agents, Interest};
use dispatchd_domain::{Code, ContextId, MessageId, Outcome, Part, Request, Result};
use dispatchd_identity::named_by_host;
use tokio::{runtime::Handle, sync::oneshot};

use super::{Dispatchd, Error};
use crate::{
    cli::{Cli, Command, Serve},
    commands::serve,
    settings::Settings,
};

/// One that is running. Dropping it begins to stop it, and [`Server::stop`] also waits for that.
pub struct Server {
    running: Running,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<Result<()>>,
}

struct Running {
    url: String,
    setup_url: Option<String>,
    agents: Arc<Agents>,
    runtime: Handle,
}

/// What has come of a message.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The answer, or what is waited for.
    pub text: String,
    /// Whether it waits for a person, as for an approval or the answer to a question.
    pub is_waiting: bool,
    /// Its task's id, as A2A and the command line know it.
    pub task_id: String,
}

impl Server {
    pub(super) async fn start(
        dispatchd: Dispatchd,
        workspace: &Path,
        listen: SocketAddr,
    ) -> Result<Self> {
        let listen = listen.to_string();
        let words = [
            OsStr::new("dispatchd"),
            OsStr::new("-w"),
            workspace.as_os_str(),
            OsStr::new("serve"),
            OsStr::new("--listen"),
            OsStr::new(&listen),
        ];
        let Cli { global, command } = Cli::try_parse_from(words)
            .map_err(|error| Code::InvalidInput.because(error.to_string()))?;
        let (settings, Command::Serve(options)) = (dispatchd.settings(global), command) else {
            return Err(gone());
        };

        let ((tell_started, started), (stop, told_to_stop), (tell_stopped, stopped)) =
            (oneshot::channel(), oneshot::channel(), oneshot::channel());
        let thread = std::thread::Builder::new().name("dispatchd".to_owned()).spawn(move || {
            let outcome = crate::system().and_then(|system| {
                system.block_on(run(&settings, &options, tell_started, told_to_stop))
            });
            if let Err(Err(error)) = tell_stopped.send(outcome) {
                tracing::error!(%error, "the server has not stopped cleanly");
            }
        });
        thread.map_err(|error| {
            Code::Internal.because(format!("Threads cannot be started: {error}"))
        })?;
        match started.await {
            Ok(running) => Ok(Self { running, stop, stopped }),
            Err(_) => Err(stopped.await.ok().and_then(Result::err).unwrap_or_else(gone)),
        }
    }

    /// The address of its HTTP interface.
    pub fn url(&self) -> &str {
        &self.running.url
    }

    /// Where to become the console's owner, if it has none yet.
    pub fn setup_url(&self) -> Option<&str> {
        self.running.setup_url.as_deref()
    }

    /// Runs one turn of an app's agent for `who`, an email or `service:NAME`, until it ends or waits for a person.
    ///
    /// `conversation` is any name, with which a later message goes on. The turn is durable, and goes on if this future is dropped.
    pub async fn ask(
        &self,
        app: &str,
        who: &str,
        conversation: Option<&str>,
        message: &str,
    ) -> Result<Reply, Error> {
        let asking = async {
            let (agents, principal) = (self.running.agents.clone(), named_by_host(who)?);
            let (app, context) = (
                agents.revision().workspace.app(app)?.name.clone(),
                conversation.map_or_else(|| Ok(ContextId::generate()), str::parse)?,
            );
            let request = Request::new(
                app,
                principal,
                MessageId::generate(),
                context,
                vec![Part::Text(message.to_owned())],
            );
            self.running.runtime.spawn(turn(agents, request)).await.map_err(|_| gone())?
        };
        asking.await.map_err(Error)
    }

    /// Lets the steps that are running end. Other work stays stored for the next start.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.stop);
        self.stopped.await.unwrap_or_else(|_| Err(gone())).map_err(Error)
    }
}

async fn run(
    settings: &Settings,
    options: &Serve,
    started: oneshot::Sender<Running>,
    told_to_stop: oneshot::Receiver<()>,
) -> Result<()> {
    let node = serve::start(settings, serve::plan(settings, options).await?).await?;
    let setup_url = node.admin.setup_link().await?;
    if started
        .send(Running {
            url: node.local.http.clone(),
            setup_url,
            agents: node.agents.clone(),
            runtime: Handle::current(),
        })
        .is_ok()
    {
        tokio::select! {
            never = node.admin.reload_on_change() => match never {},
            _ = told_to_stop => {}
        }
    }
    node.drain(options.drain_delay).await
}

async fn turn(agents: Arc<Agents>, request: Request) -> Result<Reply> {
    let member = agents.join(&request.principal).await?;
    let mut watch = agents.accept(&member, request, Interest::Outcome).await?;
    while watch.task().outcome.is_none() && watch.task().pauses.is_empty() {
        watch.next().await.ok_or_else(gone)?;
    }
    let task = watch.task();
    let text = match task.outcome.clone() {
        Some(Outcome::Completed(answer)) => answer,
        Some(Outcome::Failed(error)) => return Err(error),
        Some(Outcome::Canceled) => return Err(Code::Canceled.because("The task was canceled.")),
        None => Vec::from_iter(task.pauses.iter().map(|pause| pause.line())).join("\n"),
    };
    Ok(Reply { text, is_waiting: task.outcome.is_none(), task_id: task.id().to_string() })
}

fn gone() -> dispatchd_domain::Error {
    Code::Unreachable.because("The server has stopped.")
}
