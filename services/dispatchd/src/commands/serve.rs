use std::{
    net::{Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use dispatchd_admin::summary;
use dispatchd_agents::Reach;
use dispatchd_control::ServerTls;
use dispatchd_domain::{Code, Result};
use dispatchd_identity::Credentials;
use dispatchd_store::{Location, Store};
use dispatchd_workspace::Model;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cli::Serve,
    login::read_pem,
    node::{self, Blueprint, Node},
    output,
    settings::Settings,
};

const GRPC_PORT: u16 = 50051;
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn run(settings: &Settings, serve: Serve) -> Result<()> {
    if serve.allow_anonymous && !serve.listen.ip().is_loopback() {
        let cause = format!(
            "--allow-anonymous would open {} to the network. Listen on 127.0.0.1, or use tokens.",
            serve.listen
        );
        return Err(Code::InvalidInput.because(cause));
    }
    let (workspace, stamps) = settings.require_workspace()?;
    let location = node::locate(settings).await?.map_err(|server| {
        Code::Misconfigured.because(format!(
            "The server at {} is using this data folder. Stop it, or pass another --data-dir.",
            server.http
        ))
    })?;
    let embedded = matches!(location, Location::Embedded(_));
    let credentials = credentials(settings, embedded, serve.allow_anonymous)?;
    tracing::info!("the workspace has {}", summary(&workspace));
    if workspace.models.values().any(|model| matches!(model, Model::Scripted(_))) {
        tracing::info!(
            "a model is `scripted`: its answers come from rules, and no model is called for them"
        );
    }

    patiently(async || Store::probe(&location).await).await?;
    let bus = patiently(async || node::connect_bus(settings, &workspace.name).await).await?;

    let listen_for = |kind| {
        signal(kind)
            .map_err(|error| Code::Internal.because(format!("Signals cannot be caught: {error}")))
    };
    let (mut interrupt, mut terminate) =
        (listen_for(SignalKind::interrupt())?, listen_for(SignalKind::terminate())?);
    let blueprint = Blueprint {
        http: node::bind(serve.listen, "--listen")?,
        grpc: node::bind(grpc_address(&serve), "--grpc-listen")?,
        tls: tls(&serve)?,
        bus,
        reach: Reach::Everything,
        workspace: (workspace, stamps),
        location,
        credentials,
    };
    let node = Node::start(settings, blueprint).await?;
    if embedded {
        settings.data.advertise(&node.local)?;
    }
    let (url, grpc_url) = (&node.local.http, &node.grpc_url);
    output::result(if settings.json {
        json!({ "url": url, "grpcUrl": grpc_url }).to_string()
    } else {
        format!("dispatchd is listening on {url}\nIts admin API is on {grpc_url}")
    })?;

    tokio::select! {
        never = node.admin.reload_on_change() => match never {},
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    tracing::info!("stopping; press Ctrl-C again to stop at once");
    tokio::select! {
        drained = node.drain(PATIENCE) => drained,
        _ = interrupt.recv() => Ok(()),
    }
}

/// Servers that were started together with us may need a moment.
async fn patiently<T>(connect: impl AsyncFn() -> Result<T>) -> Result<T> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(100));
    loop {
        match connect().await {
            Err(error) if error.code.is_transient() && began.elapsed() + pause < PATIENCE => {
                tracing::warn!(%error, "trying again")
            }
            connected => return connected,
        }
        tokio::time::sleep(pause).await;
        pause *= 2;
    }
}

fn credentials(settings: &Settings, embedded: bool, allow_anonymous: bool) -> Result<Credentials> {
    let mut credentials = Credentials { allow_anonymous, ..settings.credentials() };
    credentials.local_token = embedded.then(|| settings.data.local_token()).transpose()?;
    if embedded && credentials.admin_token.is_none() {
        credentials.admin_token = Some(settings.data.admin_token()?);
        tracing::info!(
            "the owner's bearer token is in {}",
            settings.data.admin_token_path().display()
        );
    }
    if credentials.admin_token.is_none()
        && credentials.access_tokens.is_empty()
        && credentials.a2a_secret.is_none()
        && !allow_anonymous
    {
        return Err(Code::Misconfigured.because(
            "Nobody could call this server. Set DISPATCHD_ADMIN_TOKEN, ACCESS_TOKEN or A2A_SECRET.",
        ));
    }
    Ok(credentials)
}

fn grpc_address(serve: &Serve) -> SocketAddr {
    let port = if serve.listen.port() == 0 { 0 } else { GRPC_PORT };
    serve.grpc_listen.unwrap_or((Ipv4Addr::LOCALHOST, port).into())
}

fn tls(serve: &Serve) -> Result<Option<ServerTls>> {
    let (Some(certificate), Some(key)) = (&serve.grpc_tls_cert, &serve.grpc_tls_key) else {
        if !grpc_address(serve).ip().is_loopback() {
            tracing::warn!(
                "the admin API is open to the network without TLS, so tokens and secrets cross it in the clear"
            );
        }
        return Ok(None);
    };
    let client_ca = serve.grpc_client_ca.as_deref().map(read_pem).transpose()?;
    Ok(Some(ServerTls { certificate: read_pem(certificate)?, key: read_pem(key)?, client_ca }))
}
