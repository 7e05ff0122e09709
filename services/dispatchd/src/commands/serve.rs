use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use dispatchd_agents::Reach;
use dispatchd_domain::{Code, Result};
use dispatchd_identity::Credentials;
use dispatchd_store::{Location, Store};
use dispatchd_workspace::{Loaded, Model, Stamps};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::check::summary;
use crate::{
    cli::Serve,
    node::{self, Blueprint, Node},
    output,
    settings::Settings,
};

/// Polling sees what file events miss: swapped links, network disks and mounted ConfigMaps.
const RELOAD_POLL: Duration = Duration::from_millis(500);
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
    let location = node::locate(settings).await?.map_err(|url| {
        Code::Misconfigured.because(format!(
            "The server at {url} is using this data folder. Stop it, or pass another --data-dir."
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
    let node = Node::start(Blueprint {
        listener: node::bind(serve.listen)?,
        bus,
        public_url: settings.public_url()?,
        reach: Reach::Everything,
        workspace,
        location,
        credentials,
    });
    let node = node.await?;
    if embedded {
        settings.data.advertise(&node.url)?;
    }
    let url = &node.url;
    output::result(if settings.json {
        json!({ "url": url }).to_string()
    } else {
        format!("dispatchd is listening on {url}")
    })?;

    tokio::select! {
        never = reload_on_change(settings, &node, stamps) => match never {},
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

async fn reload_on_change(settings: &Settings, node: &Node, mut stamps: Stamps) -> Infallible {
    let mut retry = false;
    loop {
        tokio::time::sleep(RELOAD_POLL).await;
        if !retry && !stamps.changed() {
            continue;
        }
        let loaded = match read_settled(settings).await {
            Ok(loaded) => loaded,
            Err(error) => {
                tracing::error!(%error, "reading the workspace crashed");
                continue;
            }
        };
        (stamps, retry) = (loaded.stamps, false);
        let current = node.agents.revision();
        if loaded
            .workspace
            .as_ref()
            .is_some_and(|workspace| workspace.revision == current.workspace.revision)
        {
            continue;
        }
        loaded.problems.iter().for_each(output::progress);
        let Some(workspace) = loaded.workspace else {
            tracing::error!(
                "the workspace has errors, so revision {} stays in use",
                current.workspace.revision
            );
            continue;
        };
        let summary = summary(&workspace);
        match node.agents.reload(workspace).await {
            Ok(()) => tracing::info!("reloaded the workspace: {summary}"),
            Err(error) => {
                tracing::error!(%error, "revision {} stays in use", current.workspace.revision);
                retry = error.code.is_transient();
            }
        }
    }
}

/// Reads once the files have stopped changing, so that half of a save or of a `git pull` is not
/// served, and half of a migration is not applied.
async fn read_settled(settings: &Settings) -> Result<Loaded, tokio::task::JoinError> {
    const SETTLE: Duration = Duration::from_millis(200);
    loop {
        let settings = settings.clone();
        let loaded = tokio::task::spawn_blocking(move || settings.read_workspace()).await?;
        tokio::time::sleep(SETTLE).await;
        if !loaded.stamps.changed() {
            return Ok(loaded);
        }
    }
}
