//! Deletes what has been kept for long enough.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::Timestamp;

use crate::Agents;

const INTERVAL: Duration = Duration::from_secs(60);

/// It only frees space: an event counts as forgotten on time, whether or not its row is gone.
pub(crate) async fn tidy(agents: Arc<Agents>) {
    let rounds = async {
        loop {
            let since = Timestamp::now().minus(agents.revision().workspace.limits.dedup_for);
            if let Err(error) = agents.store.events_forget(since).await {
                tracing::warn!(%error, "expired events were not deleted");
            }
            if let Err(error) = agents.store.parcels_forget(since).await {
                tracing::warn!(%error, "old deliveries were not deleted");
            }
            if let Err(error) = agents.store.reservations_forget().await {
                tracing::warn!(%error, "abandoned reservations were not deleted");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    };
    agents.stopping.run_until_cancelled(rounds).await;
}
