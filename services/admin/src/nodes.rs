use dispatchd_domain::{Page, Paging, Result};
use dispatchd_store::NodeReport;

use crate::{Admin, Session, session::Need};

impl Session {
    pub async fn node_list(&self, paging: &Paging) -> Result<Page<NodeReport>> {
        self.permit(Need::Operator, "node.list", "").await?;
        let nodes = self.store().node_peers().await?.into_iter().chain(self.admin.report());
        Ok(paging.of(nodes.map(|node| (node.id.clone(), node))))
    }
}

impl Admin {
    /// Tells the other nodes what this one runs.
    pub(crate) async fn publish_report(&self) {
        if let Some(report) = self.report()
            && let Err(error) = self.parts.store.node_report(&report).await
        {
            tracing::warn!(%error, "this node's report waits for its next heartbeat");
        }
    }

    fn report(&self) -> Option<NodeReport> {
        let status = self.workspace_status();
        Some(NodeReport {
            id: self.parts.store.node().to_string(),
            host: self.parts.host.clone()?,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started_at: self.started_at,
            revision: status.revision.workspace.revision.clone(),
            reload_error: status.reload_error,
            master_keys: self.parts.vault.master_keys(),
        })
    }
}
