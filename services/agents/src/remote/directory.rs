//! What the remote agents' cards say, for the prompts that route to them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use dispatchd_domain::{Principal, Trail};
use dispatchd_net::within;
use futures::future::join_all;
use tokio::sync::OnceCell;

use super::link::Link;
use crate::{Agents, Revision};

/// The first prompt waits this long for a card, and then does without.
const PATIENCE: Duration = Duration::from_secs(3);
const FRESH: Duration = Duration::from_mins(5);
const FRESH_WITH_GAPS: Duration = Duration::from_secs(15);

/// It is read at its first use and never changes, since a turn's prompts must keep one prefix. A
/// newer reading comes with a new [`Revision`].
#[derive(Default)]
pub(crate) struct Directory {
    reading: OnceCell<Reading>,
    is_outdated: AtomicBool,
}

struct Reading {
    summaries: BTreeMap<String, String>,
    good_until: Instant,
}

impl Directory {
    pub(crate) fn summary(&self, connection: &str) -> Option<&str> {
        self.reading.get()?.summaries.get(connection).map(String::as_str)
    }
}

impl Agents {
    /// Sees to it that the revision's cards have been read, and that old ones are being read again.
    pub(crate) async fn read_cards(self: &Arc<Self>, revision: &Arc<Revision>) {
        let directory = &revision.directory;
        let reading = directory.reading.get_or_init(|| self.reading(revision)).await;
        if reading.good_until > Instant::now() || directory.is_outdated.swap(true, Relaxed) {
            return;
        }
        let (agents, old) = (self.clone(), revision.clone());
        self.runtime.spawn(async move {
            let reading = agents.reading(&old).await.into();
            let directory = Arc::new(Directory { reading, ..Directory::default() });
            agents.revision.rcu(|current| match Arc::ptr_eq(&current.directory, &old.directory) {
                true => {
                    Arc::new(Revision { directory: directory.clone(), ..Revision::clone(current) })
                }
                false => current.clone(),
            });
        });
    }

    /// A card that cannot be read now stays as it was.
    async fn reading(&self, Revision { workspace, directory, .. }: &Revision) -> Reading {
        let read = async |name: &String| {
            // In nobody's name, since every prompt will have it.
            let trail = Trail::direct(&Principal::node());
            within(PATIENCE, name, Link::new(self, workspace, name, trail)?.summary()).await?
        };
        let names = workspace.connections.keys();
        let (mut summaries, mut fresh) = (BTreeMap::new(), FRESH);
        for (name, read) in names.clone().zip(join_all(names.map(read)).await) {
            let summary = read.map(Some).unwrap_or_else(|error| {
                tracing::warn!(%error, "a remote agent's card was not read");
                fresh = FRESH_WITH_GAPS;
                directory.summary(name).map(str::to_owned)
            });
            summaries.extend(summary.map(|summary| (name.clone(), summary)));
        }
        Reading { summaries, good_until: Instant::now() + fresh }
    }
}
