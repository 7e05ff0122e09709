//! Reading and deciding approvals. HTTP, gRPC and the command line are views of this.

use dispatchd_domain::{
    Approval, Audit, Code, Error, Need, Page, Paging, PauseId, Performer, Resolution, Result,
    Timestamp, Trail, Verdict,
};
use dispatchd_identity::Caller;
use dispatchd_store::{ApprovalFilter, PauseRecord};
use serde_json::Value;

use crate::{Agents, direct::result_of};

const MAX_NOTE_BYTES: usize = 2000;

pub struct ApprovalView {
    pub record: PauseRecord,
    pub approval: Approval,
    /// What came of a direct call, for the one who made it.
    pub result: Option<Result<Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Approve,
    Deny,
}

impl ApprovalView {
    fn of(record: PauseRecord) -> Option<Self> {
        let Need::Approval(approval) = record.pause.need.clone() else { return None };
        Some(Self { record, approval, result: None })
    }

    pub fn status(&self) -> &'static str {
        self.record.ending().map_or("pending", Resolution::as_str)
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.record.resolution.as_ref()?.verdict()
    }

    fn not_pending(&self) -> Error {
        let by = self.verdict().map(|verdict| format!(" by {}", verdict.by)).unwrap_or_default();
        let ending = match self.record.ending() {
            Some(Resolution::Expired) => "has expired".to_owned(),
            Some(Resolution::Voided) => "was canceled with its task".to_owned(),
            _ => format!("was already {}{by}", self.status()),
        };
        Code::NotPending.because(format!(
            "The approval {} {ending}, and nothing was changed.",
            self.record.pause.id
        ))
    }
}

impl Agents {
    pub async fn approval(&self, caller: &Caller, id: &str) -> Result<ApprovalView> {
        let mut view = self.visible(caller, id).await?;
        let PauseRecord { org, requester, root, pause, .. } = &view.record;
        if *requester == caller.member.principal.subject && *root == pause.task {
            let task = self.store.task_get(org, root).await?.map(|found| found.task);
            let direct = task.filter(|task| matches!(task.request.performer, Performer::Action(_)));
            view.result = direct.and_then(|task| task.outcome).map(result_of);
        }
        Ok(view)
    }

    /// Those that the caller has asked for or may decide, or for an admin all.
    pub async fn approvals(
        &self,
        caller: &Caller,
        pending: bool,
        paging: &Paging,
    ) -> Result<Page<ApprovalView>> {
        let filter =
            ApprovalFilter { parties: (!caller.is_admin()).then(|| caller.parties()), pending };
        let Page { items, next } =
            self.store.approval_list(&caller.member.principal.org, &filter, paging).await?;
        let views = items.into_iter().filter_map(ApprovalView::of);
        let items =
            views.filter(|view| caller.may_see(&view.approval, &view.record.requester)).collect();
        Ok(Page { items, next })
    }

    pub async fn approvals_to_decide(
        &self,
        caller: &Caller,
        paging: &Paging,
    ) -> Result<Page<ApprovalView>> {
        let principal = &caller.member.principal;
        let filter = ApprovalFilter {
            parties: (!principal.is_owner()).then(|| caller.parties()),
            pending: true,
        };
        let Page { items, next } =
            self.store.approval_list(&principal.org, &filter, paging).await?;
        let is_theirs = |view: &ApprovalView| {
            caller.authorize_decision(&view.approval, &view.record.requester).is_ok()
        };
        Ok(Page {
            items: items.into_iter().filter_map(ApprovalView::of).filter(is_theirs).collect(),
            next,
        })
    }

    /// Of any number of decisions on one approval, exactly one counts.
    pub async fn decide(
        &self,
        caller: &Caller,
        id: &str,
        choice: Choice,
        note: &str,
    ) -> Result<ApprovalView> {
        if note.len() > MAX_NOTE_BYTES {
            return Err(
                Code::InvalidInput.because(format!("A note may be {MAX_NOTE_BYTES} bytes long."))
            );
        }
        let mut view = self.visible(caller, id).await?;
        let (PauseRecord { pause, requester, root, .. }, principal) =
            (&view.record, &caller.member.principal);
        let verdict = Verdict { by: principal.subject.clone(), note: note.trim().to_owned() };
        let (operation, resolution) = match choice {
            Choice::Approve => ("approval.approve", Resolution::Approved(verdict)),
            Choice::Deny => ("approval.deny", Resolution::Denied(verdict)),
        };
        let trail = Trail { task: Some(root.clone()), ..Trail::direct(principal) };
        let audit =
            Audit::new(trail, operation, &format!("{}/{}", pause.app, view.approval.action))
                .with("approval", &pause.id)
                .with("of", requester)
                .with("note", note);

        if let Err(refusal) = caller.authorize_decision(&view.approval, requester) {
            return Err(self.refuse(audit, refusal).await);
        }
        if view.record.ending().is_some()
            || !self.resolve(view.record.clone(), resolution.clone(), Some(audit)).await?
        {
            return Err(self.visible(caller, id).await?.not_pending());
        }
        (view.record.resolution, view.record.resolved_at) =
            (Some(resolution), Some(Timestamp::now()));
        Ok(view)
    }

    /// One that does not concern the caller is not found.
    async fn visible(&self, caller: &Caller, id: &str) -> Result<ApprovalView> {
        let id: PauseId = id.trim().to_lowercase().parse()?;
        let view = self.stored_approval(&caller.member.principal.org, &id).await?;
        caller
            .may_see(&view.approval, &view.record.requester)
            .then_some(view)
            .ok_or_else(|| not_found(&id))
    }

    pub(crate) async fn stored_approval(&self, org: &str, id: &PauseId) -> Result<ApprovalView> {
        self.store.pause_get(org, id).await?.and_then(ApprovalView::of).ok_or_else(|| not_found(id))
    }
}

fn not_found(id: &PauseId) -> Error {
    Code::NotFound
        .because(format!("There is no approval {id} for you. `dispatchd approvals` lists yours."))
}
