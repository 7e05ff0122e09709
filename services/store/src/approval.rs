//! Finding the pauses that are approvals.

use std::collections::BTreeSet;

use dispatchd_domain::{Approval, Page, Paging, Result, Timestamp};
use sqlx::Row;

use crate::{
    PauseRecord, Store,
    pause::{SELECT, record},
    sql::{Order, Sql},
    task::fitting,
    tx::Tx,
};

#[derive(Debug, Default)]
pub struct ApprovalFilter {
    /// Only those that one of these subjects and `group:NAME` entries has asked for or may decide.
    pub parties: Option<BTreeSet<String>>,
    pub pending: bool,
}

impl Store {
    /// The newest first. A page of very big inputs is shorter than was asked for.
    pub async fn approval_list(
        &self,
        org: &str,
        filter: &ApprovalFilter,
        paging: &Paging,
    ) -> Result<Page<PauseRecord>> {
        const SIZE: &str = "SELECT id, CAST(octet_length(pause) AS BIGINT) AS size FROM pause";
        let order = Order::Falling(&["id"]);
        let sizes =
            self.page(filter.sql(SIZE, org), order, paging, |row| row.try_get("size")).await?;
        let size = fitting(&sizes.items).and_then(|size| size.try_into().ok());
        let paging = Paging { size: size.unwrap_or(paging.size), ..paging.clone() };
        self.page(filter.sql(SELECT, org), order, &paging, record).await
    }
}

impl ApprovalFilter {
    fn sql(&self, select: &str, org: &str) -> Sql {
        let open_after = if self.pending { Timestamp::now().0 } else { i64::MIN };
        let sql =
            Sql::new(format!("{select} WHERE org = $1 AND kind = 'approval' AND expires_at > $2"))
                .bind(org)
                .bind(open_after)
                .and_if(self.pending, "resolution IS NULL");
        let Some(parties) = &self.parties else { return sql };
        let places = Vec::from_iter((3..).take(parties.len()).map(|n| format!("${n}"))).join(", ");
        let sql = sql.then(&format!(
            "AND id IN (SELECT pause_id FROM approval_party WHERE org = $1 AND party IN ({places}))"
        ));
        parties.iter().map(String::as_str).fold(sql, Sql::bind)
    }
}

impl Tx<'_> {
    pub(crate) async fn approval_address(
        &mut self,
        record: &PauseRecord,
        approval: &Approval,
    ) -> sqlx::Result<()> {
        let parties: BTreeSet<_> =
            approval.by.iter().flatten().chain([&record.requester]).collect();
        for party in parties {
            sqlx::query("INSERT INTO approval_party (pause_id, party, org) VALUES ($1, $2, $3)")
                .bind(record.pause.id.as_str())
                .bind(party)
                .bind(&record.org)
                .execute(self.sql().await?)
                .await?;
        }
        Ok(())
    }
}
