//! The operations on tasks, and the actors that carry them out.
//!
//! A message comes in by [`Agents::accept`] and an event by [`Agents::submit`]. From there a `Conversation`
//! actor drives the turn, an `AppAgent` takes each app's envelopes, the `Scheduler` starts
//! jobs, and the `Sweeper` finds whatever was missed.

mod announce;
mod app_agent;
mod approvals;
mod attachments;
mod card;
mod conversation;
mod direct;
mod envelopes;
mod extension;
mod feed;
mod janitor;
mod jobs;
mod navigation;
mod outage;
mod pauses;
mod public;
mod queue;
mod rank;
mod registry;
mod remote;
mod resources;
mod scene;
mod serve;
mod sign_in;
mod state;
mod stopping;
mod sweeper;
mod tasks;
mod think;
mod tools;
mod watch;
mod webhooks;
mod workbench;

pub use crate::extension::{ExtensionScope, Opened};
use std::{
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::{Duration, Instant},
};

use actix::{Actor, ArbiterHandle, System};
use arc_swap::ArcSwap;
use dashmap::{DashMap, DashSet};
use dispatchd_actions::{Databases, Lines};
use dispatchd_bus::Bus;
pub use dispatchd_bus::Interest;
use dispatchd_domain::{AppName, ConversationId, Destination, Principal, Result};
use dispatchd_identity::Member;
use dispatchd_models::Models;
use dispatchd_net::Http;
use dispatchd_oauth::Broker;
use dispatchd_sandbox::Backend;
use dispatchd_store::Store;
pub use dispatchd_store::{Cursor, TaskFilter, TaskPage};
use dispatchd_telemetry::metrics;
use dispatchd_vault::Vault;
use dispatchd_workspace::Workspace;
use futures::StreamExt;
use tokio::{runtime::Handle, sync::Notify};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    app_agent::AppAgent,
    feed::Feeds,
    jobs::{Scheduler, Unheard},
    public::Turnstiles,
    queue::Queue,
    registry::Registry,
    remote::{Directory, Tokens},
    sweeper::Sweeper,
    tools::Catalogs,
    workbench::Workbench,
};
pub use crate::{
    approvals::{ApprovalView, Choice},
    card::card,
    direct::Called,
    feed::{Subscription, Tidings},
    jobs::{Happening, Listeners, RunReceipt, next_times},
    outage::outlasting,
    pauses::Extension,
    rank::Query,
    remote::retell_remote_step,
    resources::{Change, Edit, Edition, Outlook, Source, is_within},
    serve::Served,
    tasks::Receipt,
    think::{Section, Spending, Suggestion},
    tools::artifact::read as read_artifact,
    watch::Watch,
    workbench::sandbox_spec,
};

/// One node's agents.
pub struct Agents {
    store: Arc<Store>,
    vault: Arc<Vault>,
    bus: Bus,
    http: Http,
    models: Models,
    workbench: Workbench,
    /// Where a remote agent can tell this installation of news.
    public_url: Option<String>,
    /// Where a person finds the console.
    home_url: String,
    later_url: Option<String>,
    broker: Broker,
    lines: Lines,
    tokens: Tokens,
    turnstiles: Turnstiles,
    feeds: Feeds,
    revision: ArcSwap<Revision>,
    registry: Registry,
    queue: Queue,
    unheard: Unheard,
    /// Spares a run that this node has stored the wait for the next round.
    runs_queued: Notify,
    /// Dropping a guard retires that app's actor.
    app_agents: DashMap<AppName, DropGuard>,
    /// Where the app actors run. A reload may come from any thread.
    home: ArbiterHandle,
    reach: Reach,
    /// For [`Reach::OwnTrees`], by the conversation at the top of each.
    own_trees: DashSet<ConversationId>,
    /// An actor shares its thread with others, so it does its I/O here.
    runtime: Handle,
    /// The actions that are being called with no turn.
    calls: TaskTracker,
    is_retiring: AtomicBool,
    letting_go: CancellationToken,
    stopping: CancellationToken,
    /// When a node that is stopping will wait no longer.
    deadline: OnceLock<Instant>,
}

pub struct Parts {
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
    pub bus: Bus,
    pub http: Http,
    pub isolation: Box<dyn Backend>,
    pub public_url: Option<String>,
    /// The address of the HTTP interface, as this machine reaches it.
    pub local_url: String,
    /// For a command, whose own port does not last: where a server will show the pages.
    pub later_url: Option<String>,
}

/// A workspace, with the databases that have been migrated to it, the destinations that are saved
/// and the cards of its remote agents.
#[derive(Clone)]
pub struct Revision {
    pub workspace: Arc<Workspace>,
    databases: Arc<Databases>,
    destinations: Arc<[Destination]>,
    directory: Arc<Directory>,
    catalogs: Arc<Catalogs>,
}

/// Which stored work a node takes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Everything,
    /// Only the trees that it has been asked about, as a one-shot command should.
    OwnTrees,
    /// It only accepts, and leaves the rest to workers.
    Nothing,
}

const SETTLE_POLL: Duration = Duration::from_millis(20);

impl Agents {
    /// Must be called inside an actix system that runs on a multi-threaded runtime.
    pub async fn start(parts: Parts, workspace: Workspace, reach: Reach) -> Result<Arc<Self>> {
        let Parts { store, vault, bus, http, isolation, public_url, local_url, later_url } = parts;
        let databases = Arc::new(Databases::open(&store, &workspace).await?);
        let (workspace, destinations) =
            (Arc::new(workspace), store.destination_list().await?.into());
        let room = if reach == Reach::Nothing { 0 } else { workspace.limits.working_turns };
        let agents = Arc::new(Self {
            queue: Queue::new(&store.queue_state().await?),
            home_url: public_url.clone().unwrap_or(local_url),
            later_url: later_url.filter(|_| public_url.is_none()),
            broker: Broker { store: store.clone(), vault: vault.clone(), http: http.clone() },
            lines: Lines::default(),
            store,
            vault,
            bus,
            models: Models::new(http.clone()),
            workbench: Workbench::new(isolation, workspace.limits.sandboxes),
            http,
            public_url: public_url.filter(|_| reach != Reach::OwnTrees),
            tokens: Tokens::default(),
            unheard: Unheard::default(),
            runs_queued: Notify::new(),
            turnstiles: Turnstiles::default(),
            feeds: Feeds::default(),
            registry: Registry::new(room),
            revision: ArcSwap::from_pointee(Revision {
                workspace,
                databases,
                destinations,
                directory: Arc::default(),
                catalogs: Arc::default(),
            }),
            app_agents: DashMap::new(),
            home: System::current().arbiter().clone(),
            reach,
            own_trees: DashSet::new(),
            runtime: Handle::current(),
            calls: TaskTracker::new(),
            is_retiring: AtomicBool::new(false),
            letting_go: CancellationToken::new(),
            stopping: CancellationToken::new(),
            deadline: OnceLock::new(),
        });
        agents.staff_apps();
        tokio::spawn(queue::keep_counting(agents.clone()));
        if reach != Reach::Nothing {
            Sweeper::new(agents.clone()).start();
        }
        if reach == Reach::Everything {
            Scheduler::new(agents.clone()).start();
            tokio::spawn(janitor::tidy(agents.clone()));
        }

        let listener = agents.clone();
        tokio::spawn(agents.bus.signals(agents.store.node()).for_each(move |signal| {
            listener.hear(signal);
            std::future::ready(())
        }));
        Ok(agents)
    }

    pub fn revision(&self) -> Arc<Revision> {
        self.revision.load_full()
    }

    /// Switches to another workspace. If its migrations fail, the current one stays.
    pub async fn reload(self: &Arc<Self>, workspace: Workspace) -> Result<()> {
        let databases = Arc::new(Databases::open(&self.store, &workspace).await?);
        let workspace = Arc::new(workspace);
        self.revision.rcu(|current| Revision {
            workspace: workspace.clone(),
            databases: databases.clone(),
            destinations: current.destinations.clone(),
            directory: Arc::default(),
            catalogs: Arc::default(),
        });
        self.unheard.forget();
        self.staff_apps();
        Ok(())
    }

    /// Has new turns offered the destinations as they are now.
    pub async fn reload_destinations(&self) -> Result<()> {
        let destinations: Arc<[_]> = self.store.destination_list().await?.into();
        self.revision.rcu(|current| Revision {
            destinations: destinations.clone(),
            ..Revision::clone(current)
        });
        Ok(())
    }

    /// Never a request's own `Host`, by which a stranger could have a link lead to them.
    pub fn home_url(&self) -> &str {
        &self.home_url
    }

    /// Where a link to a page begins, if this server is reached at `here`.
    pub fn pages_url<'a>(&'a self, here: &'a str) -> &'a str {
        self.later_url.as_deref().unwrap_or(here)
    }

    /// How many turns are working here, and how many may.
    pub fn load(&self) -> (usize, usize) {
        self.registry.load()
    }

    /// `None` with no NATS.
    pub fn nats_is_up(&self) -> Option<bool> {
        self.bus.nats_is_up()
    }

    /// Waits until each of its own trees has ended, is paused, or is in another node's hands.
    pub async fn settle(&self) -> Result<()> {
        for tree in self.trees().into_iter().flatten() {
            while !self.is_paused() && self.store.tree_is_busy(&tree).await? {
                tokio::time::sleep(SETTLE_POLL).await;
            }
        }
        Ok(())
    }

    fn adopt(&self, tree: &ConversationId) {
        if self.reach == Reach::OwnTrees {
            self.own_trees.insert(tree.clone());
        }
    }

    /// The trees that it takes work from. `None` stands for all.
    fn trees(&self) -> Vec<Option<ConversationId>> {
        match self.reach {
            Reach::Everything => vec![None],
            Reach::OwnTrees => self.own_trees.iter().map(|tree| Some(tree.clone())).collect(),
            Reach::Nothing => Vec::new(),
        }
    }

    /// Whom a turn is working for, as they stand now.
    async fn member(&self, principal: &Principal) -> Result<Member> {
        let people = &self.revision().workspace.people;
        outlasting(|| Member::look_up(&self.store, people, principal)).await?.enabled()
    }

    fn staff_apps(self: &Arc<Self>) {
        let apps = &self.revision().workspace.apps;
        apps.keys().for_each(metrics::app_loaded);
        if self.reach == Reach::Nothing {
            return;
        }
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
