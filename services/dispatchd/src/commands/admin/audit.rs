use dispatchd_control::{error_of, to_json, v1};
use dispatchd_domain::Result;

use super::{
    Api, got,
    table::{Row, time},
};
use crate::{
    cli::admin::{Audit, AuditVerb},
    output,
};

pub(super) async fn run(api: &Api<'_>, audit: Audit) -> Result<()> {
    let filter = Some(v1::AuditFilter {
        subject: audit.user.unwrap_or_default(),
        operation: audit.operation.unwrap_or_default(),
        target: audit.target.unwrap_or_default(),
        task_id: audit.task.unwrap_or_default(),
        failed: audit.failed,
        start_time: audit.period.since,
        end_time: audit.period.until,
    });
    if let Some(AuditVerb::Export) = audit.verb {
        let export = v1::ExportAuditRecordsRequest { organization: api.org(), filter };
        let mut records = got(api.grpc.audit().export_audit_records(export).await)?;
        let mut room = audit.limit.given().unwrap_or(usize::MAX);
        while room > 0
            && let Some(record) = records.message().await.map_err(error_of)?
        {
            output::result(to_json(&record)?)?;
            room -= 1;
        }
        return Ok(());
    }
    api.list(audit.limit.count(), async |page_size, page_token| {
        let list = v1::ListAuditRecordsRequest {
            organization: api.org(),
            page_size,
            page_token,
            filter: filter.clone(),
        };
        got(api.grpc.audit().list_audit_records(list).await)
            .map(|page| (page.records, page.next_page_token))
    })
    .await
}

impl Row for v1::AuditRecord {
    const PLURAL: &str = "audit records";
    const HEAD: &[&str] = &["TIME", "USER", "THROUGH", "OPERATION", "TARGET", "OUTCOME", "DETAILS"];

    fn cells(&self) -> Vec<String> {
        let Self { time: at, subject, agents, operation, target, outcome, details, .. } =
            self.clone();
        // A call's id is for programs, and would crowd out the rest.
        let details = details.iter().filter(|(name, _)| *name != "call");
        let details = Vec::from_iter(details.map(|(name, value)| format!("{name}={value}")));
        vec![time(at), subject, agents.join(">"), operation, target, outcome, details.join(" ")]
    }
}
