//! The audit log, and its export.

use actix_web::{HttpResponse, web::Bytes};
use askama::Template;
use dispatchd_domain::{Audit, Page, Period, Result, Trail};
use dispatchd_store::{AuditFilter, AuditRecord};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::civil::Date;

use super::spend::midnight;
use crate::{
    shell::Shell,
    show::{csv, list},
    visit::{Visit, page},
};

const COLUMNS: [&str; 10] = [
    "time",
    "subject",
    "proof",
    "agents",
    "operation",
    "target",
    "outcome",
    "task",
    "details",
    "id",
];

#[derive(Template)]
#[template(path = "settings/audit.html")]
struct AuditPage<'a> {
    v: &'a Visit,
    shell: Shell,
    records: Page<AuditRecord>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Audit log").await?);
    match async { session.audit_list(filter(v)?, &v.paging()).await }.await {
        // The filter's form keeps what was typed.
        Err(error) if error.code == dispatchd_domain::Code::InvalidInput => {
            v.again(error, |v| Box::pin(show_none(v))).await
        }
        records => page(&AuditPage { v, shell, records: records? }),
    }
}

async fn show_none(v: &Visit) -> Result<HttpResponse> {
    page(&AuditPage {
        v,
        shell: v.shell("/settings", "Audit log").await?,
        records: Page { items: Vec::new(), next: None },
    })
}

/// A failure breaks the download off, so that a part cannot pass for the whole.
pub(crate) async fn export(v: &Visit) -> Result<HttpResponse> {
    let records = v.session()?.audit_export(filter(v)?).await?;
    let rows = stream::iter([Ok(csv::BOM.to_vec()), csv::row(COLUMNS)])
        .chain(records.map(|record| row(&record?)));
    Ok(csv::download("audit").streaming(rows.map_ok(Bytes::from)))
}

fn filter(Visit { query, .. }: &Visit) -> Result<AuditFilter> {
    let text = |name| query.given(name).map(str::to_owned);
    let last = query.parsed::<Date>("to")?.map(|last| last.tomorrow().unwrap_or(last));
    let period = Period {
        start: query.parsed("from")?.map(midnight).transpose()?,
        end: last.map(midnight).transpose()?,
    };
    Ok(AuditFilter {
        subject: text("who"),
        operation: text("operation"),
        target: text("target"),
        task: text("task"),
        failed: text("failed").is_some(),
        period,
        oldest_first: false,
    })
}

fn row(AuditRecord { id, audit }: &AuditRecord) -> Result<Vec<u8>> {
    let Audit { trail: Trail { principal, agents, task }, operation, target, outcome, .. } = audit;
    let time =
        jiff::Timestamp::from_millisecond(id.generated_at().0).unwrap_or_default().to_string();
    let (agents, task) = (list(agents, " > "), list(task, ""));
    csv::row([
        &time,
        &principal.subject,
        principal.proof.as_str(),
        &agents,
        operation,
        target,
        outcome,
        &task,
        &details(audit),
        id.as_str(),
    ])
}

fn details(audit: &Audit) -> String {
    list(audit.details.iter().map(|(name, value)| format!("{name}: {value}")), ", ")
}
