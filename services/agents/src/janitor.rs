//! Deletes what has been kept for long enough.

use std::{sync::Arc, time::Duration};

use dispatchd_domain::{Result, Timestamp};

use crate::Agents;

const INTERVAL: Duration = Duration::from_secs(60);

/// It only frees space: an event counts as forgotten on time, whether or not its row is gone.
pub(crate) async fn tidy(agents: Arc<Agents>) {
    let rounds = async {
        loop {
            agents.workbench.close_unused();
            agents.lines.close_unused(false);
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
            if let Err(error) = agents.store.expired_forget().await {
                tracing::warn!(%error, "expired sessions and old news were not deleted");
            }
            if let Err(error) = apply_retention(&agents).await {
                tracing::warn!(%error, "what is past its retention was not deleted");
            }
            tokio::time::sleep(INTERVAL).await;
        }
    };
    agents.stopping.run_until_cancelled(rounds).await;
}

async fn apply_retention(agents: &Agents) -> Result<()> {
    // After a restore, the operator may have come for just what is old.
    if agents.is_paused() {
        return Ok(());
    }
    let (retention, now) = (agents.revision().workspace.retention, Timestamp::now());
    if let Some(span) = retention.conversations {
        agents.store.conversations_forget(now.minus(span)).await?;
    }
    if let Some(span) = retention.audit {
        agents.store.audit_forget(now.minus(span)).await?;
    }
    Ok(())
}
