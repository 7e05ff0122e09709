//! The server that a command talks to. A command is always a client, so it does the same whether
//! its server is far away, on this data folder, or started inside it for the occasion.

use std::time::Duration;

use dispatchd_bus::Bus;
use dispatchd_control::{Connection, Target};
use dispatchd_domain::{Code, Result};
use dispatchd_identity::{Credentials, new_token};
use dispatchd_store::Location;

use crate::{
    data_folder::Addresses,
    listen::bind_any,
    login::Remote,
    node::{self, Blueprint, GrpcPort, Node},
    output,
    settings::{Settings, base_url},
};

/// Time for a canceled turn to commit its end.
const PATIENCE: Duration = Duration::from_secs(2);
const SAY_FINISHING_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Server {
    pub(crate) remote: Remote,
    pub(crate) place: Place,
}

pub(crate) enum Place {
    Elsewhere,
    OnThisFolder,
    InThisProcess(Box<Node>),
}

/// How long a command will hold the data folder.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stay {
    Brief,
    Long,
}

impl Server {
    /// Runs `work` with the server, and stops that if it was started for this.
    pub(crate) async fn with<T>(
        settings: &Settings,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        Self::find(settings, Stay::Brief).await?.serve(settings, work).await
    }

    /// As [`Self::with`], but a server of its own reloads the workspace, and serves the other commands
    /// on the data folder.
    pub(crate) async fn shared<T>(
        settings: &Settings,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let reloading = async |server: &Self| match &server.place {
            Place::InThisProcess(node) => tokio::select! {
                never = node.admin.reload_on_change() => match never {},
                outcome = work(server) => outcome,
            },
            Place::Elsewhere | Place::OnThisFolder => work(server).await,
        };
        Self::find(settings, Stay::Long).await?.serve(settings, reloading).await
    }

    async fn serve<T>(
        self,
        settings: &Settings,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        if settings.model.is_some() && !self.is_own() {
            return Err(Code::InvalidInput.because(
                "--model cannot change the model of a server that is running. Give it to `serve`.",
            ));
        }
        if settings.folder.is_some() && !self.is_own() {
            return Err(Code::InvalidInput.because(
                "--folder cannot give a folder to a server that is running. Stop that, or grant one with `sandbox.folder`.",
            ));
        }
        let outcome = work(&self).await;
        let Place::InThisProcess(node) = self.place else { return outcome };
        let settled = if outcome.is_ok() { settle(&node).await } else { Ok(()) };
        node.agents.hand_over(PATIENCE).await;
        let closed = node.agents.close().await;
        outcome.and_then(|value| settled.and(closed).map(|()| value))
    }

    pub(crate) fn is_own(&self) -> bool {
        matches!(self.place, Place::InThisProcess(_))
    }

    pub(crate) async fn admin(&self, act_as: Option<&str>) -> Result<Connection> {
        let url = self.remote.grpc_url.as_deref().ok_or_else(|| {
            Code::InvalidInput.because(
                "This command uses the admin API, and only the server's HTTP address is given. Set \
                 DISPATCHD_GRPC_URL or --grpc-url too.",
            )
        })?;
        let target = self.remote.target(base_url("The admin API's URL", url)?)?;
        Connection::open(Target { act_as: act_as.map(str::to_owned), ..target }).await
    }

    async fn find(settings: &Settings, stay: Stay) -> Result<Self> {
        if let Some(remote) = settings.remote()? {
            return Ok(Self { remote, place: Place::Elsewhere });
        }
        let here = |Addresses { http, grpc }, token, place| {
            let token = settings.given.token.clone().or(Some(token));
            Self {
                remote: Remote {
                    url: Some(http),
                    grpc_url: Some(grpc),
                    token,
                    ..Remote::default()
                },
                place,
            }
        };
        // Read first, so that a wrong folder is not given a data folder.
        let workspace =
            (!settings.data.exists()).then(|| settings.require_workspace()).transpose()?;
        let location = match node::locate(settings).await? {
            Ok(location) => location,
            Err(addresses) => {
                return Ok(here(addresses, settings.data.local_token()?, Place::OnThisFolder));
            }
        };

        let is_shared = stay == Stay::Long && matches!(location, Location::Embedded(_));
        let token = if is_shared { settings.data.local_token()? } else { new_token() };
        let node = Node::start(
            settings,
            Blueprint {
                workspace: workspace.map_or_else(|| settings.require_workspace(), Ok)?,
                location,
                bus: Bus::in_process(),
                roles: None,
                http: bind_any()?,
                grpc: Some(GrpcPort { listener: bind_any()?, tls: None }),
                vault: None,
                pauses: false,
                patience: PATIENCE,
                credentials: Credentials {
                    local_token: Some(token.clone()),
                    ..settings.credentials()
                },
            },
        );
        let node = node.await?;
        if is_shared {
            settings.data.advertise(&node.local)?;
        }
        Ok(here(node.local.clone(), token, Place::InThisProcess(Box::new(node))))
    }
}

/// While one part of a tree waits for a person, another may be in a call that must not be cut off.
async fn settle(node: &Node) -> Result<()> {
    let interrupted = async {
        tokio::time::sleep(SAY_FINISHING_AFTER).await;
        output::progress(
            "Finishing the work that is under way. Ctrl-C leaves it for the next start.",
        );
        tokio::signal::ctrl_c().await
    };
    tokio::select! {
        settled = node.agents.settle() => settled,
        Ok(()) = interrupted => Ok(()),
    }
}
