use dispatchd_domain::Result;
use dispatchd_store::{AuditFilter, AuditRecord};
use futures::TryStreamExt;
use tonic::Request;

use super::{Api, Replies, Reply};
use crate::{
    v1::{self, audit_service_server::AuditService},
    wire::{owned, page, paging, period, texts, time},
};

#[tonic::async_trait]
impl AuditService for Api {
    type ExportAuditRecordsStream = Replies<v1::AuditRecord>;

    async fn list_audit_records(
        &self,
        request: Request<v1::ListAuditRecordsRequest>,
    ) -> Reply<v1::ListAuditRecordsResponse> {
        self.answer(request, |session, list| async move {
            let paging = paging(list.page_size, &list.page_token)?;
            let (records, next_page_token) =
                page(session.audit_list(filter(list.filter)?, &paging).await?, record);
            Ok(v1::ListAuditRecordsResponse { records, next_page_token })
        })
        .await
    }

    async fn export_audit_records(
        &self,
        request: Request<v1::ExportAuditRecordsRequest>,
    ) -> Reply<Replies<v1::AuditRecord>> {
        self.answer(request, |session, export| async move {
            Ok(self.replies(session.audit_export(filter(export.filter)?).await?.map_ok(record)))
        })
        .await
    }
}

fn filter(filter: Option<v1::AuditFilter>) -> Result<AuditFilter> {
    let filter = filter.unwrap_or_default();
    Ok(AuditFilter {
        subject: owned(&filter.subject),
        operation: owned(&filter.operation),
        target: owned(&filter.target),
        task: owned(&filter.task_id),
        failed: filter.failed,
        period: period(filter.start_time, filter.end_time)?,
        oldest_first: false,
    })
}

fn record(AuditRecord { id, audit }: AuditRecord) -> v1::AuditRecord {
    v1::AuditRecord {
        id: id.to_string(),
        time: Some(time(id.generated_at())),
        subject: audit.trail.principal.subject,
        proof: audit.trail.principal.proof.as_str().to_owned(),
        agents: texts(audit.trail.agents),
        operation: audit.operation,
        target: audit.target,
        outcome: audit.outcome,
        task_id: audit.trail.task.map(|task| task.to_string()).unwrap_or_default(),
        details: audit.details,
    }
}
