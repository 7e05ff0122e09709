use std::{
    net::{Ipv4Addr, SocketAddr},
    time::{Duration, Instant},
};

use dispatchd_admin::summary;
use dispatchd_control::{RemoteVault, ServerTls};
use dispatchd_domain::{Code, Result, Roles};
use dispatchd_identity::Credentials;
use dispatchd_store::{Location, Store};
use dispatchd_workspace::{Model, Workspace};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    cli::Serve,
    listen::{allow_many_sockets, bind},
    login::{Remote, read_pem},
    node::{self, Blueprint, GrpcPort, Node},
    output,
    settings::{Settings, base_url},
};

const GRPC_PORT: u16 = 50051;
const SLOWEST_RETRY: Duration = Duration::from_secs(2);

pub(super) async fn run(settings: &Settings, serve: Serve) -> Result<()> {
    // From the first, since a container's first process ignores a signal that it does not catch.
    let listen_for = |kind| {
        signal(kind)
            .map_err(|error| Code::Internal.because(format!("Signals cannot be caught: {error}")))
    };
    let (mut interrupt, mut terminate) =
        (listen_for(SignalKind::interrupt())?, listen_for(SignalKind::terminate())?);
    let mut told_to_stop = async || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };

    allow_many_sockets();
    let mut settings = settings.clone();
    settings.env.keys_are_elsewhere = !serve.roles.control;
    let blueprint = tokio::select! {
        blueprint = plan(&settings, &serve) => blueprint?,
        () = told_to_stop() => return Ok(()),
    };
    let node = start(&settings, blueprint).await?;
    let (url, grpc_url) = (&node.local.http, &node.grpc_url);
    let setup_url = if serve.roles.gateway { node.admin.setup_link().await? } else { None };
    let lines = [
        Some(format!("dispatchd is listening on {url}")),
        grpc_url.as_ref().map(|url| format!("Its admin API is on {url}")),
        setup_url.as_ref().map(|url| format!("To become the console's owner, open {url}")),
    ];
    output::result(match settings.json {
        true => json!({ "url": url, "grpcUrl": grpc_url, "setupUrl": setup_url }).to_string(),
        false => Vec::from_iter(lines.into_iter().flatten()).join("\n"),
    })?;
    tokio::select! {
        never = node.admin.reload_on_change() => match never {},
        () = told_to_stop() => {}
    }
    tracing::info!("stopping; press Ctrl-C again to stop at once");
    tokio::select! {
        drained = node.drain(serve.drain_delay) => drained,
        _ = interrupt.recv() => Ok(()),
    }
}

pub(crate) async fn start(settings: &Settings, blueprint: Blueprint) -> Result<Node> {
    let embedded = matches!(blueprint.location, Location::Embedded(_));
    let node = Node::start(settings, blueprint).await?;
    if embedded {
        settings.data.advertise(&node.local)?;
    }
    if node.agents.is_paused() {
        tracing::warn!("work is paused until `dispatchd resume`");
    }
    Ok(node)
}

/// Checks the settings, and waits for the servers that they name.
pub(crate) async fn plan(settings: &Settings, serve: &Serve) -> Result<Blueprint> {
    let open =
        [serve.listen, grpc_address(serve)].into_iter().find(|port| !port.ip().is_loopback());
    if let Some(open) = open.filter(|_| serve.allow_anonymous) {
        let cause = format!(
            "--allow-anonymous would open {open} to the network. Listen on 127.0.0.1, or use tokens."
        );
        return Err(Code::InvalidInput.because(cause));
    }
    let vault = remote_vault(settings, serve)?;
    let (workspace, stamps) = settings.require_workspace()?;
    let location = node::locate(settings).await?.map_err(|server| {
        Code::Misconfigured.because(format!(
            "The server at {} is using this data folder. Stop it, or pass another --data-dir.",
            server.http
        ))
    })?;
    let credentials =
        credentials(settings, matches!(location, Location::Embedded(_)), serve.allow_anonymous)?;
    describe(&workspace, serve);

    let deadline = Instant::now() + serve.start_timeout;
    patiently(deadline, async || Store::probe(&location).await).await?;
    let bus =
        patiently(deadline, async || node::connect_bus(settings, &workspace.name).await).await?;
    Ok(Blueprint {
        http: bind(serve.listen, "--listen")?,
        grpc: match vault.is_none() || serve.grpc_listen.is_some() {
            true => Some(GrpcPort {
                listener: bind(grpc_address(serve), "--grpc-listen")?,
                tls: tls(serve)?,
            }),
            false => None,
        },
        vault,
        bus,
        roles: Some(serve.roles),
        workspace: (workspace, stamps),
        location,
        credentials,
        pauses: serve.paused,
        patience: serve.drain_timeout,
    })
}

/// Checks that the roles can be played. Gives the control node's vault, if this is not one.
fn remote_vault(settings: &Settings, serve: &Serve) -> Result<Option<RemoteVault>> {
    let roles = serve.roles;
    let refuse =
        |cause: &str| Code::Misconfigured.because(format!("A node with --roles {roles} {cause}"));
    let required = |name: &str, why: &str| {
        settings.variable(name).ok_or_else(|| refuse(&format!("needs {name}, {why}.")))
    };
    if roles != Roles::ALL {
        required("DATABASE_URL", "the Postgres that it shares with the other nodes")?;
        required("NATS_URL", "to reach the other nodes")?;
    }
    if roles.control {
        return Ok(None);
    }
    for key in ["DISPATCHD_MASTER_KEY", "DISPATCHD_MASTER_KEY_PREVIOUS"] {
        if settings.variable(key).is_some() {
            return Err(refuse(&format!(
                "must not be given {key}. Only the control role holds it."
            )));
        }
    }
    if !roles.gateway && (serve.grpc_listen.is_some() || serve.grpc_tls_cert.is_some()) {
        return Err(refuse(
            "serves no admin API and no A2A. Leave out --grpc-listen and --grpc-tls-cert.",
        ));
    }
    let url = required("DISPATCHD_CONTROL_URL", "the admin API of a node with the control role")?;
    let token = required("DISPATCHD_NODE_TOKEN", "the same as the control node's")?;
    let control = Remote { token: Some(token.to_owned()), ..settings.given.clone() };
    RemoteVault::at(control.target(base_url("DISPATCHD_CONTROL_URL", url)?)?).map(Some)
}

fn describe(workspace: &Workspace, serve: &Serve) {
    tracing::info!("the workspace has {}", summary(workspace));
    if workspace.models.values().any(|model| matches!(model, Model::Scripted(_))) {
        tracing::info!(
            "a model is `scripted`: its answers come from rules, and no model is called for them"
        );
    }
    let actions = workspace.apps.values().flat_map(|app| app.actions.values());
    if let Some(slowest) = actions.max_by_key(|action| action.timeout)
        && slowest.timeout > serve.drain_timeout
    {
        tracing::warn!(
            "the action {} may take {:?}, so a stop may cut it off; raise --drain-timeout",
            slowest.name,
            slowest.timeout
        );
    }
}

/// Servers that were started together with us may need a moment.
async fn patiently<T>(deadline: Instant, connect: impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut pause = Duration::from_millis(100);
    loop {
        match connect().await {
            Err(error) if error.code.is_transient() && Instant::now() + pause < deadline => {
                tracing::warn!(%error, "trying again")
            }
            connected => return connected,
        }
        tokio::time::sleep(pause).await;
        pause = SLOWEST_RETRY.min(pause * 2);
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
        && credentials.host.is_none()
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
                "gRPC is open to the network without TLS, so tokens and secrets cross it in the clear"
            );
        }
        return Ok(None);
    };
    let client_ca = serve.grpc_client_ca.as_deref().map(read_pem).transpose()?;
    Ok(Some(ServerTls { certificate: read_pem(certificate)?, key: read_pem(key)?, client_ca }))
}
