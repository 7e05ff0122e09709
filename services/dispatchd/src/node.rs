//! Wires the parts into one running node.

use std::{sync::Arc, time::Duration};

use actix_web::dev::ServerHandle;
use dispatchd_admin::{Admin, Files, Parts};
use dispatchd_agents::{Agents, Reach};
use dispatchd_bus::Bus;
use dispatchd_channels::Channels;
use dispatchd_control::{Control, RemoteVault, ServerTls};
use dispatchd_domain::{Audit, Principal, Proof, Result, Roles, Trail};
use dispatchd_gateway::Gateway;
use dispatchd_identity::{Authenticator, Credentials};
use dispatchd_net::Http;
use dispatchd_store::{Location, Store};
use dispatchd_vault::Vault;
use dispatchd_workspace::{Stamps, Workspace};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::service::Routes;

use crate::{
    data_folder::{Addresses, Holder},
    listen::{USUAL_ADDRESS, bind_any, cannot_serve, local_url},
    settings::Settings,
};

/// How long those who wait for an answer are kept once the ports are closed. They can ask another node.
const CALLERS_WAIT: Duration = Duration::from_secs(10);
/// For writing the answers of those who were let go at the last moment.
const LAST_ANSWERS: Duration = Duration::from_secs(1);
const PEERS_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Node {
    pub(crate) agents: Arc<Agents>,
    pub(crate) admin: Arc<Admin>,
    /// Where a command on this machine reaches it.
    pub(crate) local: Addresses,
    /// Where anyone else reaches the admin API, which differs if that takes TLS.
    pub(crate) grpc_url: Option<String>,
    channels: Arc<Channels>,
    http: ServerHandle,
    grpc: Grpc,
    patience: Duration,
}

pub(crate) struct Blueprint {
    pub(crate) workspace: (Workspace, Stamps),
    pub(crate) location: Location,
    pub(crate) bus: Bus,
    /// `None` for a command that does its own work.
    pub(crate) roles: Option<Roles>,
    pub(crate) http: TcpListener,
    /// For the admin API and for A2A, as far as its roles have them.
    pub(crate) grpc: Option<GrpcPort>,
    /// The control node's, if this is not one.
    pub(crate) vault: Option<RemoteVault>,
    pub(crate) credentials: Credentials,
    /// Whether to pause the installation's work.
    pub(crate) pauses: bool,
    /// How long a stop waits for the steps that are running.
    pub(crate) patience: Duration,
}

pub(crate) struct GrpcPort {
    pub(crate) listener: TcpListener,
    pub(crate) tls: Option<ServerTls>,
}

impl Node {
    pub(crate) async fn start(settings: &Settings, blueprint: Blueprint) -> Result<Self> {
        let Blueprint { workspace: (workspace, stamps), location, bus, roles, patience, .. } =
            blueprint;
        let is_embedded = matches!(location, Location::Embedded(_));
        let reach = match roles {
            Some(Roles { worker: true, .. }) => Reach::Everything,
            Some(_) => Reach::Nothing,
            None => Reach::OwnTrees,
        };
        let (is_server, roles) = (roles.is_some(), roles.unwrap_or_default());
        let (url, public_url) = (local_url("http", &blueprint.http)?, settings.public_url()?);

        let (public_grpc, card_key) = (settings.public_grpc()?, settings.card_key()?);
        let master_keys = settings.master_keys(is_embedded)?;
        let store = Arc::new(Store::open(location).await?);
        let vault = Arc::new(match blueprint.vault {
            None => Vault::open(store.clone(), master_keys).await?,
            Some(keeper) => Vault::kept_by(store.clone(), Box::new(keeper))?,
        });
        // Before any stored work is resumed. A command may do without the vault until it needs it.
        if is_server && roles.control {
            vault.require_key(workspace.stored_secrets().next().is_some()).await?;
        }
        if blueprint.pauses {
            let by = Trail::direct(&Principal::owner(Proof::Local));
            store.queue_pause(Audit::new(by, "work.pause", "")).await?;
        }
        let http = Http::new()?;
        let authenticator =
            Arc::new(Authenticator::new(store.clone(), http.clone(), &blueprint.credentials)?);
        let parts = dispatchd_agents::Parts {
            store: store.clone(),
            vault: vault.clone(),
            bus,
            http: http.clone(),
            isolation: settings.isolation(),
            local_url: url.clone(),
            later_url: (!is_server).then(|| format!("http://{USUAL_ADDRESS}")),
            public_url: public_url.clone(),
        };
        let agents = Agents::start(parts, workspace, reach).await?;
        let parts = dispatchd_channels::Parts {
            agents: agents.clone(),
            store: store.clone(),
            vault: vault.clone(),
            http,
            public_url: public_url.clone(),
        };
        let channels = Channels::start(parts, reach).await?;

        let grpc_url = blueprint.grpc.as_ref().map(GrpcPort::url).transpose()?;
        let plain_grpc = grpc_url.as_deref().and_then(|url| url.strip_prefix("http://"));
        let parts = Parts {
            agents: agents.clone(),
            channels: channels.clone(),
            store,
            vault,
            authenticator: authenticator.clone(),
            public_url: public_url.clone(),
            local_grpc: plain_grpc.filter(|_| roles.gateway).map(str::to_owned),
            public_grpc,
            card_key,
            host: is_server
                .then(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
            roles,
        };
        let reader = settings.clone();
        let admin =
            Admin::start(parts, Files { read: Arc::new(move || reader.read_workspace()), stamps })
                .await;

        let gateway = Arc::new(Gateway {
            admin: admin.clone(),
            agents: agents.clone(),
            channels: channels.clone(),
            authenticator,
            public_url,
            serves_callers: roles.gateway,
            painter: dispatchd_console::PAINTER,
        });
        let (grpc, mut local_grpc) = (Grpc::default(), grpc_url.clone().unwrap_or_default());
        let control = |tls, local_only: bool| Control {
            admin: admin.clone(),
            serves_admin: roles.control,
            beside: if roles.gateway && !local_only {
                gateway.grpc_routes()
            } else {
                Routes::default()
            },
            tls,
            local_only,
            stopping: grpc.stopping.clone(),
        };
        if let Some(GrpcPort { listener, tls }) = blueprint.grpc {
            if tls.is_some() && is_embedded {
                let plain = bind_any()?;
                local_grpc = local_url("http", &plain)?;
                grpc.serve(control(None, true), plain)?;
            }
            grpc.serve(control(tls, false), listener)?;
        }
        let grpc_url = grpc_url.filter(|_| roles.control);

        let server = blueprint
            .http
            .into_std()
            .and_then(|listener| gateway.serve(listener, patience, dispatchd_console::register));
        let server = server.map_err(cannot_serve)?;
        let http = server.handle();
        tokio::spawn(async {
            if let Err(error) = server.await {
                tracing::error!(%error, "the HTTP server has stopped");
            }
        });
        let local = Addresses { http: url, grpc: local_grpc };
        Ok(Self { agents, channels, admin, local, grpc_url, http, grpc, patience })
    }

    /// Turns readiness off, goes on serving for `delay`, and lets what has been started finish.
    pub(crate) async fn drain(self, delay: Duration) -> Result<()> {
        let retired = timeout(PEERS_WAIT, self.admin.retire()).await;
        let has_heir = matches!(retired, Ok(Ok(true)));
        if !matches!(retired, Ok(Ok(_))) {
            tracing::warn!(?retired, "the other nodes are unknown, so this one stops as if alone");
        }
        let callers_gone = CancellationToken::new();
        let close = async {
            sleep(delay).await;
            self.close_ports().await;
            callers_gone.cancel();
        };
        let let_callers_go = async {
            callers_gone.run_until_cancelled(sleep(delay + CALLERS_WAIT.min(self.patience))).await;
            self.agents.let_callers_go();
            callers_gone.cancel();
        };
        let hand_over = async {
            // With no other worker, only this one can still answer them.
            if !has_heir {
                callers_gone.cancelled().await;
            }
            tokio::join!(self.agents.hand_over(self.patience), self.channels.stop(self.patience));
        };
        tokio::join!(close, let_callers_go, hand_over);
        self.agents.close().await
    }

    async fn close_ports(&self) {
        self.grpc.stopping.cancel();
        self.grpc.servers.close();
        let answered = async {
            tokio::join!(self.http.stop(true), self.grpc.servers.wait());
            self.agents.calls_ended().await;
        };
        if timeout(self.patience + LAST_ANSWERS, answered).await.is_err() {
            tracing::warn!("some requests are still open, and will be cut off");
        }
    }
}

#[derive(Default)]
struct Grpc {
    servers: TaskTracker,
    stopping: CancellationToken,
}

impl Grpc {
    fn serve(&self, control: Control, listener: TcpListener) -> Result<()> {
        let server = control.serve(listener)?;
        self.servers.spawn(async {
            if let Err(error) = server.await {
                tracing::error!(%error, "the gRPC server has stopped");
            }
        });
        Ok(())
    }
}

impl GrpcPort {
    fn url(&self) -> Result<String> {
        local_url(if self.tls.is_some() { "https" } else { "http" }, &self.listener)
    }
}

/// Where the store is, or else the addresses of the server that has it open.
pub(crate) async fn locate(settings: &Settings) -> Result<Result<Location, Addresses>> {
    if let Some(url) = settings.database_url() {
        return Ok(Ok(Location::Postgres(url.to_owned())));
    }
    Ok(match settings.data.take().await? {
        Holder::Us(lock) => Ok(Location::Embedded(lock)),
        Holder::Server(addresses) => Err(addresses),
    })
}

pub(crate) async fn connect_bus(settings: &Settings, workspace: &str) -> Result<Bus> {
    match settings.nats(workspace)? {
        Some(nats) => Bus::over_nats(nats).await,
        None => Ok(Bus::in_process()),
    }
}
