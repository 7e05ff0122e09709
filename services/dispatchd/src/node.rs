//! Wires the parts into one running node.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use actix_web::dev::ServerHandle;
use dispatchd_admin::{Admin, Files, Parts};
use dispatchd_agents::{Agents, Reach};
use dispatchd_bus::{Bus, NatsSettings};
use dispatchd_channels::Channels;
use dispatchd_control::{Control, ServerTls};
use dispatchd_domain::{Code, Error, Result};
use dispatchd_gateway::Gateway;
use dispatchd_identity::{Authenticator, Credentials};
use dispatchd_net::Http;
use dispatchd_store::{Location, Store};
use dispatchd_vault::Vault;
use dispatchd_workspace::{Stamps, Workspace};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    data_folder::{Addresses, Holder},
    settings::Settings,
};

pub(crate) struct Node {
    pub(crate) agents: Arc<Agents>,
    pub(crate) admin: Arc<Admin>,
    /// Where a command on this machine reaches it.
    pub(crate) local: Addresses,
    /// Where anyone else reaches the admin API, which differs if that takes TLS.
    pub(crate) grpc_url: String,
    channels: Arc<Channels>,
    http: ServerHandle,
    grpc: Grpc,
}

pub(crate) struct Blueprint {
    pub(crate) workspace: (Workspace, Stamps),
    pub(crate) location: Location,
    pub(crate) bus: Bus,
    pub(crate) reach: Reach,
    pub(crate) http: TcpListener,
    pub(crate) grpc: TcpListener,
    pub(crate) tls: Option<ServerTls>,
    pub(crate) credentials: Credentials,
}

impl Node {
    pub(crate) async fn start(settings: &Settings, blueprint: Blueprint) -> Result<Self> {
        let Blueprint { workspace: (workspace, stamps), location, bus, reach, .. } = blueprint;
        let (is_server, is_embedded) =
            (reach == Reach::Everything, matches!(location, Location::Embedded(_)));
        let (url, public_url) = (local_url("http", &blueprint.http)?, settings.public_url()?);

        let master_keys = settings.master_keys(is_embedded)?;
        let store = Arc::new(Store::open(location).await?);
        let vault = Arc::new(Vault::open(store.clone(), master_keys).await?);
        // Before any stored work is resumed. A command may do without the vault until it needs it.
        if is_server {
            vault.require_key(workspace.stored_secrets().next().is_some()).await?;
        }
        let authenticator = Arc::new(Authenticator::new(store.clone(), &blueprint.credentials)?);
        let http = Http::new()?;
        let agents =
            Agents::start(store.clone(), vault.clone(), bus, http.clone(), workspace, reach)
                .await?;
        let parts = dispatchd_channels::Parts {
            agents: agents.clone(),
            store: store.clone(),
            vault: vault.clone(),
            http,
            public_url: public_url.clone(),
        };
        let channels = Channels::start(parts, reach).await?;

        let parts = Parts {
            agents: agents.clone(),
            channels: channels.clone(),
            store,
            vault,
            authenticator: authenticator.clone(),
            local_url: url.clone(),
            public_url: public_url.clone(),
            host: is_server
                .then(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
        };
        let reader = settings.clone();
        let admin =
            Admin::start(parts, Files { read: Arc::new(move || reader.read_workspace()), stamps })
                .await;

        let (grpc, has_tls) = (Grpc::default(), blueprint.tls.is_some());
        let grpc_url = grpc.serve(&admin, blueprint.grpc, blueprint.tls, false)?;
        let local_grpc = match has_tls && is_embedded {
            true => grpc.serve(&admin, bind_any()?, None, true)?,
            false => grpc_url.clone(),
        };

        let gateway = Gateway {
            agents: agents.clone(),
            channels: channels.clone(),
            authenticator,
            public_url,
        };
        let server = blueprint.http.into_std().and_then(|listener| gateway.serve(listener));
        let server = server.map_err(cannot_serve)?;
        let http = server.handle();
        tokio::spawn(async {
            if let Err(error) = server.await {
                tracing::error!(%error, "the HTTP server has stopped");
            }
        });
        Ok(Self {
            agents,
            channels,
            admin,
            local: Addresses { http: url, grpc: local_grpc },
            grpc_url,
            http,
            grpc,
        })
    }

    /// Answers the requests in hand, and then hands the working turns over.
    pub(crate) async fn drain(self, patience: Duration) -> Result<()> {
        self.grpc.stopping.cancel();
        self.grpc.servers.close();
        let ((), (), answered) = tokio::join!(
            self.http.stop(true),
            self.channels.stop(patience),
            tokio::time::timeout(patience, self.grpc.servers.wait())
        );
        if answered.is_err() {
            tracing::warn!("some admin calls are still open, and will be cut off");
        }
        self.agents.stop(patience).await
    }
}

#[derive(Default)]
struct Grpc {
    servers: TaskTracker,
    stopping: CancellationToken,
}

impl Grpc {
    /// Gives the URL.
    fn serve(
        &self,
        admin: &Arc<Admin>,
        listener: TcpListener,
        tls: Option<ServerTls>,
        local_only: bool,
    ) -> Result<String> {
        let url = local_url(if tls.is_some() { "https" } else { "http" }, &listener)?;
        let control =
            Control { admin: admin.clone(), tls, local_only, stopping: self.stopping.clone() };
        let server = control.serve(listener)?;
        self.servers.spawn(async {
            if let Err(error) = server.await {
                tracing::error!(%error, "the gRPC server has stopped");
            }
        });
        Ok(url)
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
    match settings.nats()? {
        Some((url, secret)) => Bus::over_nats(NatsSettings { url, workspace, secret }).await,
        None => Ok(Bus::in_process()),
    }
}

/// `flag` is the one that chooses another address.
pub(crate) fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    listen(address).map_err(|error| {
        Code::Misconfigured
            .because(format!("Cannot listen on {address}: {error}. Choose another with {flag}."))
    })
}

/// Any free port on loopback.
pub(crate) fn bind_any() -> Result<TcpListener> {
    listen((Ipv4Addr::LOCALHOST, 0).into()).map_err(cannot_serve)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    // The standard library's backlog of 128 would drop a burst of new connections.
    const BACKLOG: u32 = 4096;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn local_url(scheme: &str, listener: &TcpListener) -> Result<String> {
    let mut address = listener.local_addr().map_err(cannot_serve)?;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    Ok(format!("{scheme}://{address}"))
}

fn cannot_serve(error: io::Error) -> Error {
    Code::Internal.because(format!("A port cannot be served: {error}"))
}
