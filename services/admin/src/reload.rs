//! Switching to the workspace's files as they are now, when they change or when an admin asks.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use dispatchd_agents::Revision;
use dispatchd_domain::{Code, Error, Result, counted};
use dispatchd_workspace::{Loaded, Severity, Stamps, Workspace};
use tokio::sync::{Mutex, watch};

use crate::{
    Admin, Session,
    session::{Need, to_the_end},
};

/// Polling sees what file events miss: swapped links, network disks and mounted ConfigMaps.
const POLL: Duration = Duration::from_millis(500);

/// Thousands of files are looked at less often, so that an idle server stays idle.
const REST_PER_LOOK: u32 = 500;
const SLOWEST_POLL: Duration = Duration::from_secs(15);
const SETTLE: Duration = Duration::from_millis(200);
/// How many of a broken workspace's errors its status quotes. The log has them all.
const QUOTED_ERRORS: usize = 5;

pub struct Files {
    pub read: Arc<dyn Fn() -> Loaded + Send + Sync>,
    /// From the reading that is in use.
    pub stamps: Stamps,
}

pub struct WorkspaceStatus {
    pub revision: Arc<Revision>,
    /// Why the files as they are now are not in use.
    pub reload_error: Option<String>,
    pub is_paused: bool,
}

pub(crate) struct Reloader {
    /// Holding it keeps an older reading from replacing a newer one.
    files: Mutex<Files>,
    error: watch::Sender<Option<Error>>,
}

impl Reloader {
    pub(crate) fn new(files: Files) -> Self {
        Self { files: Mutex::new(files), error: watch::Sender::new(None) }
    }
}

pub fn summary(workspace: &Workspace) -> String {
    let (apps, actions) =
        (counted(workspace.apps.len(), "app"), counted(workspace.action_count(), "action"));
    format!("{apps}, {actions}, revision {}", workspace.revision)
}

impl Session {
    pub async fn workspace_get(&self) -> Result<WorkspaceStatus> {
        self.permit(Need::Operator, "workspace.get", "").await?;
        Ok(self.admin.workspace_status())
    }

    pub async fn workspace_reload(&self) -> Result<WorkspaceStatus> {
        let audit = self.permit(Need::Operator, "workspace.reload", &self.workspace().name).await?;
        let admin = self.admin.clone();
        let reloaded = to_the_end(async move { admin.reload().await }).await?;
        let status = self.admin.workspace_status();
        let audit = audit.with("revision", &status.revision.workspace.revision).ended(&reloaded);
        self.store().audit_append(vec![audit]).await?;
        reloaded.map(|()| status)
    }
}

impl Admin {
    pub async fn reload_on_change(&self) -> Infallible {
        let mut wait = POLL;
        loop {
            tokio::time::sleep(wait).await;
            let retry = self
                .reloader
                .error
                .borrow()
                .as_ref()
                .is_some_and(|error| error.code.is_transient());
            let changed = {
                let (files, began) = (self.reloader.files.lock().await, Instant::now());
                let changed = files.stamps.changed();
                wait = (began.elapsed() * REST_PER_LOOK).clamp(POLL, SLOWEST_POLL);
                changed
            };
            if (retry || changed)
                && let Err(error) = self.reload().await
            {
                let revision = &self.parts.agents.revision().workspace.revision;
                tracing::error!("revision {revision} stays in use. {error}");
            }
        }
    }

    pub(crate) fn workspace_status(&self) -> WorkspaceStatus {
        let reload_error = self.reloader.error.borrow().as_ref().map(ToString::to_string);
        WorkspaceStatus {
            revision: self.parts.agents.revision(),
            reload_error,
            is_paused: self.parts.agents.is_paused(),
        }
    }

    async fn reload(&self) -> Result<()> {
        let mut files = self.reloader.files.lock().await;
        let reloaded = self.switch(&mut files).await;
        self.reloader.error.send_replace(reloaded.clone().err());
        self.publish_report().await;
        reloaded
    }

    async fn switch(&self, files: &mut Files) -> Result<()> {
        let Loaded { workspace, problems, stamps } = read_settled(files).await?;
        files.stamps = stamps;
        let current = self.parts.agents.revision();
        if workspace.as_ref().is_some_and(|new| new.revision == current.workspace.revision) {
            return Ok(());
        }
        problems.iter().for_each(|problem| tracing::warn!("{problem}"));
        let workspace = workspace.ok_or_else(|| {
            let errors = Vec::from_iter(
                problems.iter().filter(|problem| problem.severity == Severity::Error),
            );
            let quoted: String =
                errors.iter().take(QUOTED_ERRORS).map(|error| format!("\n{error}")).collect();
            Code::Misconfigured
                .because(format!("The workspace has {}:{quoted}", counted(errors.len(), "error")))
        })?;
        let summary = summary(&workspace);
        self.parts.agents.reload(workspace).await?;
        tracing::info!("reloaded the workspace: {summary}");
        Ok(())
    }
}

/// Reads once the files have stopped changing, so that half of a save or of a `git pull` is not
/// served, and half of a migration is not applied.
async fn read_settled(files: &Files) -> Result<Loaded> {
    loop {
        let read = files.read.clone();
        let loaded = tokio::task::spawn_blocking(move || read()).await;
        let loaded = loaded.map_err(|error| {
            Code::Internal.because(format!("Reading the workspace crashed: {error}"))
        })?;
        tokio::time::sleep(SETTLE).await;
        if !loaded.stamps.changed() {
            return Ok(loaded);
        }
    }
}
