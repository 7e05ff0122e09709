//! The operations on tasks, and the actors that carry them out.
//!
//! Every entry point ends in [`Agents::accept`]. From there a `Conversation` actor drives the
//! turn, an `AppAgent` takes each app's envelopes, and the `Sweeper` finds whatever was missed.

mod app_agent;
mod conversation;
mod envelopes;
mod prompt;
mod registry;
mod sweeper;
mod tasks;
mod tools;
mod watch;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use actix::Actor;
use arc_swap::ArcSwap;
use dashmap::DashMap;
use dispatchd_actions::{Call, Databases};
use dispatchd_bus::Bus;
pub use dispatchd_bus::Interest;
use dispatchd_domain::{AppName, Code, ConversationId, MessageId, Principal, Result};
use dispatchd_models::Models;
use dispatchd_net::Http;
use dispatchd_store::Store;
pub use dispatchd_store::{Cursor, Page, TaskFilter};
use dispatchd_workspace::{Action, App, Workspace};
use futures::StreamExt;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
pub use watch::Watch;

use crate::{app_agent::AppAgent, registry::Registry, sweeper::Sweeper};

/// One node's agents.
pub struct Agents {
    store: Store,
    bus: Bus,
    http: Http,
    models: Models,
    revision: ArcSwap<Revision>,
    registry: Registry,
    /// Dropping a guard retires that app's actor.
    app_agents: DashMap<AppName, DropGuard>,
    reach: Reach,
    /// An actor shares its thread with others, so it does its I/O here.
    runtime: Handle,
    stopping: CancellationToken,
}

/// A workspace, with the databases that have been migrated to it.
pub struct Revision {
    pub workspace: Workspace,
    databases: Databases,
}

/// Which stored work a node takes on.
pub enum Reach {
    Everything,
    /// Only the tree of the first request that it accepts, as a one-shot command should.
    OwnTree(OnceLock<ConversationId>),
}

impl Agents {
    /// Must be called inside an actix system that runs on a multi-threaded runtime.
    pub async fn start(
        store: Store,
        bus: Bus,
        http: Http,
        workspace: Workspace,
        reach: Reach,
    ) -> Result<Arc<Self>> {
        let databases = Databases::open(&store, &workspace).await?;
        let agents = Arc::new(Self {
            store,
            bus,
            models: Models::new(http.clone()),
            http,
            registry: Registry::new(workspace.limits.working_turns),
            revision: ArcSwap::from_pointee(Revision { workspace, databases }),
            app_agents: DashMap::new(),
            reach,
            runtime: Handle::current(),
            stopping: CancellationToken::new(),
        });
        agents.staff_apps();
        Sweeper::new(agents.clone()).start();

        let listener = agents.clone();
        tokio::spawn(agents.bus.signals(agents.store.node()).for_each(move |signal| {
            listener.registry.signal(signal);
            std::future::ready(())
        }));
        Ok(agents)
    }

    pub fn revision(&self) -> Arc<Revision> {
        self.revision.load_full()
    }

    /// Switches to another workspace. If its migrations fail, the current one stays.
    pub async fn reload(self: &Arc<Self>, workspace: Workspace) -> Result<()> {
        let databases = Databases::open(&self.store, &workspace).await?;
        self.revision.store(Arc::new(Revision { workspace, databases }));
        self.staff_apps();
        Ok(())
    }

    /// Calls an action with no model involved. The call goes on if the caller hangs up.
    pub async fn call(
        self: &Arc<Self>,
        app: &Arc<App>,
        action: &Arc<Action>,
        principal: &Principal,
        input: Value,
    ) -> Result<Value> {
        let (agents, revision) = (self.clone(), self.revision());
        let call = Call::admit(&revision.workspace, app, action, principal, input)?;
        let run = async move {
            call.run(MessageId::generate().as_str(), &agents.http, &revision.databases).await
        };
        self.runtime
            .spawn(run)
            .await
            .map_err(|error| Code::Internal.because(format!("The action crashed: {error}")))?
    }

    /// Whether messages can be accepted. Losing NATS only slows a node, so that is not checked.
    pub async fn ready(&self) -> Result<()> {
        self.store.ping().await
    }

    /// Takes no more work, and gives each working turn `patience` to end its round and be handed over.
    pub async fn stop(&self, patience: Duration) -> Result<()> {
        self.stopping.cancel();
        tracing::info!("handing over the working turns");
        if tokio::time::timeout(patience, self.registry.emptied()).await.is_err() {
            tracing::warn!(
                "some turns are still working; they will be resumed from their last step"
            );
        }
        self.store.close().await
    }

    fn staff_apps(self: &Arc<Self>) {
        let apps = &self.revision().workspace.apps;
        self.app_agents.retain(|name, _| apps.contains_key(name));
        for name in apps.keys() {
            self.app_agents.entry(name.clone()).or_insert_with(|| {
                let retire = self.stopping.child_token();
                AppAgent::hire(self.clone(), name, retire.clone());
                retire.drop_guard()
            });
        }
    }
}
