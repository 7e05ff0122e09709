//! Wires the parts into one running node.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix_web::dev::ServerHandle;
use dispatchd_agents::{Agents, Reach};
use dispatchd_bus::{Bus, NatsSettings};
use dispatchd_domain::{Code, Result};
use dispatchd_gateway::Gateway;
use dispatchd_identity::{Authenticator, Credentials};
use dispatchd_net::Http;
use dispatchd_store::{Location, Store};
use dispatchd_workspace::Workspace;

use crate::{data_folder::Holder, settings::Settings};

pub(crate) struct Node {
    pub(crate) agents: Arc<Agents>,
    /// Its address, as this machine reaches it.
    pub(crate) url: String,
    server: ServerHandle,
}

pub(crate) struct Blueprint {
    pub(crate) workspace: Workspace,
    pub(crate) location: Location,
    pub(crate) bus: Bus,
    pub(crate) reach: Reach,
    pub(crate) listener: TcpListener,
    pub(crate) credentials: Credentials,
    pub(crate) public_url: Option<String>,
}

impl Node {
    pub(crate) async fn start(blueprint: Blueprint) -> Result<Self> {
        let Blueprint { workspace, location, bus, reach, listener, credentials, public_url } =
            blueprint;
        let cannot_serve =
            |error| Code::Internal.because(format!("HTTP cannot be served: {error}"));
        let url = local_url(listener.local_addr().map_err(cannot_serve)?);
        let authenticator = Authenticator::new(&credentials)?;

        let agents =
            Agents::start(Store::open(location).await?, bus, Http::new()?, workspace, reach)
                .await?;
        let server = Gateway { agents: agents.clone(), authenticator, public_url }
            .serve(listener)
            .map_err(cannot_serve)?;
        let handle = server.handle();
        tokio::spawn(async {
            if let Err(error) = server.await {
                tracing::error!(%error, "the HTTP server has stopped");
            }
        });
        Ok(Self { agents, url, server: handle })
    }

    /// Answers the requests in hand, and then hands the working turns over.
    pub(crate) async fn drain(self, patience: Duration) -> Result<()> {
        self.server.stop(true).await;
        self.agents.stop(patience).await
    }
}

/// Where the store is, or else the URL of the server that has it open.
pub(crate) async fn locate(settings: &Settings) -> Result<Result<Location, String>> {
    if let Some(url) = settings.database_url() {
        return Ok(Ok(Location::Postgres(url.to_owned())));
    }
    Ok(match settings.data.take().await? {
        Holder::Us(lock) => Ok(Location::Embedded(lock)),
        Holder::Server(url) => Err(url),
    })
}

pub(crate) async fn connect_bus(settings: &Settings, workspace: &str) -> Result<Bus> {
    match settings.nats()? {
        Some((url, secret)) => Bus::over_nats(NatsSettings { url, workspace, secret }).await,
        None => Ok(Bus::in_process()),
    }
}

pub(crate) fn bind(address: SocketAddr) -> Result<TcpListener> {
    // The standard library's backlog of 128 would drop a burst of new connections.
    const BACKLOG: u32 = 4096;
    let listen = || {
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)?.into_std()
    };
    listen().map_err(|error| {
        Code::Misconfigured
            .because(format!("Cannot listen on {address}: {error}. Choose another with --listen."))
    })
}

fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("http://{address}")
}
