use dispatchd_control::v1::{self, decide_approval_request::Decision};
use dispatchd_domain::{Result, abridge};

use super::{
    Api, got,
    table::{Row, aligned, time},
    tasks,
};
use crate::cli::admin::{ApprovalFilter, Approvals, Decide};

pub(super) async fn run(api: &Api<'_>, verb: Approvals) -> Result<()> {
    match verb {
        Approvals::List(filter) => list(api, &filter).await,
        Approvals::Show { id } => show(api, id).await,
        Approvals::Approve(decide) => send(api, decide, Decision::Approve).await,
        Approvals::Deny(decide) => send(api, decide, Decision::Deny).await,
    }
}

async fn list(api: &Api<'_>, filter: &ApprovalFilter) -> Result<()> {
    api.list(filter.limit.count(), async |page_size, page_token| {
        let list = v1::ListApprovalsRequest {
            organization: api.org(),
            page_size,
            page_token,
            include_closed: filter.all,
        };
        got(api.grpc.approvals().list_approvals(list).await)
            .map(|page| (page.approvals, page.next_page_token))
    })
    .await
}

async fn show(api: &Api<'_>, id: String) -> Result<()> {
    let approval = got(api
        .grpc
        .approvals()
        .get_approval(v1::GetApprovalRequest { organization: api.org(), id })
        .await)?;
    if api.settings.json {
        return api.tell(&approval, "");
    }
    let mut cells = approval.cells();
    cells.pop();
    let more = [
        ("INPUT", approval.input),
        ("TASK", approval.task_id),
        ("DECIDED BY", approval.decider),
        ("NOTE", approval.note),
        ("RESULT", approval.failure.map_or(approval.result, |failure| failure.message)),
    ];
    let fields = v1::Approval::HEAD.iter().copied().zip(cells).chain(more);
    aligned(fields.map(|(title, value)| vec![title.to_owned(), value]))
}

async fn send(api: &Api<'_>, Decide { id, note }: Decide, decision: Decision) -> Result<()> {
    let note = note.unwrap_or_default();
    let decide =
        v1::DecideApprovalRequest { organization: api.org(), id, decision: decision.into(), note };
    let approval = got(api.grpc.approvals().decide_approval(decide).await)?;
    api.tell(
        &approval,
        format_args!("The call of {}/{} is {}.", approval.app, approval.action, state(&approval)),
    )?;
    tasks::see_through(api, approval.task_id).await
}

fn state(approval: &v1::Approval) -> String {
    approval.state().as_str_name().to_lowercase()
}

impl Row for v1::Approval {
    const PLURAL: &str = "approvals";
    const HEAD: &[&str] = &["ID", "ACTION", "STATE", "FOR", "APPROVERS", "EXPIRES", "INPUT"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.id.clone(),
            format!("{}/{}", self.app, self.action),
            state(self),
            self.requester.clone(),
            self.approvers.join(", "),
            time(self.expire_time),
            abridge(&self.input, 100),
        ]
    }
}
