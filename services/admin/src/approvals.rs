//! Approvals. Who may see and decide one does not go by role, so these ask for no permit.

use dispatchd_agents::{ApprovalView, Choice};
use dispatchd_domain::{Page, Paging, Result};

use crate::Session;

impl Session {
    pub async fn approval_list(
        &self,
        pending: bool,
        paging: &Paging,
    ) -> Result<Page<ApprovalView>> {
        self.parts().agents.approvals(&self.caller, pending, paging).await
    }

    /// Those that wait for the caller's own decision. A page may be short.
    pub async fn approvals_to_decide(&self, paging: &Paging) -> Result<Page<ApprovalView>> {
        self.parts().agents.approvals_to_decide(&self.caller, paging).await
    }

    pub async fn approval_get(&self, id: &str) -> Result<ApprovalView> {
        self.parts().agents.approval(&self.caller, id).await
    }

    pub async fn approval_decide(
        &self,
        id: &str,
        choice: Choice,
        note: &str,
    ) -> Result<ApprovalView> {
        self.require_at_site(id).await?;
        self.parts().agents.decide(&self.caller, id, choice, note).await
    }
}
