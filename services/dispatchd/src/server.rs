//! The server that a command talks to. A command is always a client, so it does the same whether
//! its server is far away, on this data folder, or started inside it for the occasion.

use std::{sync::OnceLock, time::Duration};

use dispatchd_agents::Reach;
use dispatchd_bus::Bus;
use dispatchd_control::{Connection, Target};
use dispatchd_domain::{Code, Result};
use dispatchd_identity::{Credentials, new_token};

use crate::{
    data_folder::Addresses,
    login::{Remote, read_pem},
    node::{self, Blueprint, Node},
    settings::{Settings, base_url},
};

/// Time for a canceled turn to commit its end.
const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Server {
    pub(crate) remote: Remote,
    pub(crate) place: Place,
}

pub(crate) enum Place {
    Elsewhere,
    OnThisFolder,
    InThisProcess(Box<Node>),
}

impl Server {
    /// Runs `work` with the server, and stops that if it was started for this.
    pub(crate) async fn with<T>(
        settings: &Settings,
        work: impl AsyncFnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let server = Self::find(settings).await?;
        if settings.model.is_some() && !server.is_own() {
            return Err(Code::InvalidInput.because(
                "--model cannot change the model of a server that is running. Give it to `serve`.",
            ));
        }
        let outcome = work(&server).await;
        let closed = match server.place {
            Place::InThisProcess(node) => node.agents.stop(PATIENCE).await,
            Place::Elsewhere | Place::OnThisFolder => Ok(()),
        };
        outcome.and_then(|value| closed.map(|()| value))
    }

    pub(crate) fn is_own(&self) -> bool {
        matches!(self.place, Place::InThisProcess(_))
    }

    pub(crate) async fn admin(&self, act_as: Option<&str>) -> Result<Connection> {
        let Remote { grpc_url, token, grpc_ca, grpc_cert, grpc_key, .. } = &self.remote;
        let url = grpc_url.as_deref().ok_or_else(|| {
            Code::InvalidInput.because(
                "This command uses the admin API, and only the server's HTTP address is given. Set \
                 DISPATCHD_GRPC_URL or --grpc-url too.",
            )
        })?;
        let identity = match (grpc_cert, grpc_key) {
            (Some(certificate), Some(key)) => Some((read_pem(certificate)?, read_pem(key)?)),
            (None, None) => None,
            _ => return Err(Code::InvalidInput.because("Give both --grpc-cert and --grpc-key.")),
        };
        Connection::open(Target {
            url: base_url("The admin API's URL", url)?,
            token: token.clone(),
            act_as: act_as.map(str::to_owned),
            ca: grpc_ca.as_deref().map(read_pem).transpose()?,
            identity,
        })
        .await
    }

    async fn find(settings: &Settings) -> Result<Self> {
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

        let token = new_token();
        let node = Node::start(
            settings,
            Blueprint {
                workspace: workspace.map_or_else(|| settings.require_workspace(), Ok)?,
                location,
                bus: Bus::in_process(),
                reach: Reach::OwnTree(OnceLock::new()),
                http: node::bind_any()?,
                grpc: node::bind_any()?,
                tls: None,
                credentials: Credentials {
                    local_token: Some(token.clone()),
                    ..settings.credentials()
                },
            },
        );
        let node = node.await?;
        Ok(here(node.local.clone(), token, Place::InThisProcess(Box::new(node))))
    }
}
