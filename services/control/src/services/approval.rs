use dispatchd_agents::{ApprovalView, Choice};
use dispatchd_domain::{Code, Resolution};
use tonic::Request;

use super::{Api, Reply};
use crate::{
    v1::{
        self, approval::State, approval_service_server::ApprovalService,
        decide_approval_request::Decision,
    },
    wire::{failure, page, paging, texts, time},
};

#[tonic::async_trait]
impl ApprovalService for Api {
    async fn list_approvals(
        &self,
        request: Request<v1::ListApprovalsRequest>,
    ) -> Reply<v1::ListApprovalsResponse> {
        self.answer(request, |session, list| async move {
            let listed = session
                .approval_list(!list.include_closed, &paging(list.page_size, &list.page_token)?)
                .await?;
            let (approvals, next_page_token) = page(listed, approval);
            Ok(v1::ListApprovalsResponse { approvals, next_page_token })
        })
        .await
    }

    async fn get_approval(&self, request: Request<v1::GetApprovalRequest>) -> Reply<v1::Approval> {
        self.answer(request, |session, get| async move {
            session.approval_get(&get.id).await.map(approval)
        })
        .await
    }

    async fn decide_approval(
        &self,
        request: Request<v1::DecideApprovalRequest>,
    ) -> Reply<v1::Approval> {
        self.answer(request, |session, decide| async move {
            let choice = match decide.decision() {
                Decision::Approve => Choice::Approve,
                Decision::Deny => Choice::Deny,
                Decision::Unspecified => {
                    return Err(Code::InvalidInput.because("`decision` must be APPROVE or DENY."));
                }
            };
            session.approval_decide(&decide.id, choice, &decide.note).await.map(approval)
        })
        .await
    }
}

fn approval(view: ApprovalView) -> v1::Approval {
    let ApprovalView { record, approval, result } = &view;
    let state = match record.ending() {
        None => State::Pending,
        Some(Resolution::Approved(_)) => State::Approved,
        Some(Resolution::Denied(_)) => State::Denied,
        Some(Resolution::Expired) => State::Expired,
        Some(Resolution::Voided) => State::Canceled,
        Some(Resolution::Answered(_) | Resolution::Extended | Resolution::SignedIn) => {
            State::Unspecified
        }
    };
    let (decider, note) = view
        .verdict()
        .map(|verdict| (verdict.by.clone(), verdict.note.clone()))
        .unwrap_or_default();
    v1::Approval {
        id: record.pause.id.to_string(),
        app: record.pause.app.to_string(),
        action: approval.action.clone(),
        input: approval.input.to_string(),
        state: state.into(),
        requester: record.requester.clone(),
        approvers: texts(approval.by.iter().flatten()),
        task_id: record.root.to_string(),
        create_time: Some(time(record.pause.id.generated_at())),
        expire_time: record.pause.expires_at.map(time),
        decider,
        note,
        decide_time: view.verdict().and(record.resolved_at).map(time),
        result: result.iter().flatten().map(ToString::to_string).collect(),
        failure: result.as_ref().and_then(|result| result.as_ref().err()).map(failure),
    }
}
