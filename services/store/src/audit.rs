//! The audit log. Rows are only ever added, which the database itself enforces.

use dispatchd_domain::{Audit, AuditId, News, Page, Paging, Period, Principal, Result};
use sqlx::any::AnyRow;

use crate::{
    Store,
    bulk::{Bulk, Json},
    json::Columns,
    sql::{Order, Sql},
    tx::Tx,
    writer::Write,
};

#[derive(Debug)]
pub struct AuditRecord {
    pub id: AuditId,
    pub audit: Audit,
}

#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub subject: Option<String>,
    pub operation: Option<String>,
    pub target: Option<String>,
    pub task: Option<String>,
    pub failed: bool,
    pub period: Period,
    pub oldest_first: bool,
}

impl Store {
    /// Commits the records together.
    pub async fn audit_append(&self, records: Vec<Audit>) -> Result<()> {
        self.writer.write(Append(records)).await
    }

    pub async fn audit_list(
        &self,
        org: &str,
        filter: &AuditFilter,
        paging: &Paging,
    ) -> Result<Page<AuditRecord>> {
        let sql = Sql::new("SELECT id, record FROM audit WHERE org = $1")
            .bind(org)
            .and("subject =", filter.subject.as_deref())
            .and("operation =", filter.operation.as_deref())
            .and("target =", filter.target.as_deref())
            .and("task_id =", filter.task.as_deref())
            .and_if(filter.failed, "outcome <> 'OK'")
            .within(filter.period);
        let order =
            if filter.oldest_first { Order::Rising(&["id"]) } else { Order::Falling(&["id"]) };
        let read = |row: AnyRow| Ok(AuditRecord { id: row.id("id")?, audit: row.json("record")? });
        self.page(sql, order, paging, read).await
    }
}

struct Append(Vec<Audit>);

impl Write for Append {
    const NAME: &'static str = "audit";
    type Output = ();

    async fn run(&self, tx: &mut Tx<'_>) -> sqlx::Result<()> {
        tx.audit(&self.0).await
    }
}

impl Tx<'_> {
    pub(crate) async fn audit(&mut self, records: &[Audit]) -> sqlx::Result<()> {
        static INSERT: Bulk = Bulk::new(
            "org, id, subject, operation, target, outcome, task_id, record",
            "INSERT INTO audit (org, id, subject, operation, target, outcome, task_id, record) SELECT * FROM given",
        );
        for record @ Audit { trail, operation, target, outcome, .. } in records {
            let (id, Principal { org, subject, .. }) = (AuditId::generate(), &trail.principal);
            let row = (org, id, subject, operation, target, outcome, &trail.task, Json(record));
            self.defer(&INSERT, row).await?;
            record.news.iter().for_each(|news| self.tell(org, News::clone(news)));
        }
        Ok(())
    }
}
