use dispatchd_domain::{Error, Page, Paging, Result, Timestamp};
use dispatchd_identity::subject;
use dispatchd_store::{AuditFilter, AuditRecord};
use futures::{Stream, TryStreamExt, stream};

use crate::{Session, session::Need};

const EXPORT_BATCH: u16 = 1000;

impl Session {
    pub async fn audit_list(
        &self,
        filter: AuditFilter,
        paging: &Paging,
    ) -> Result<Page<AuditRecord>> {
        self.permit(Need::Admin, "audit.list", "").await?;
        self.store().audit_list(self.org(), &self.normalized(filter).await?, paging).await
    }

    /// The records up to now, the oldest first. They are read a batch at a time, as they are taken.
    pub async fn audit_export(
        &self,
        filter: AuditFilter,
    ) -> Result<impl Stream<Item = Result<AuditRecord>> + use<>> {
        let audit = self.permit(Need::Admin, "audit.export", "").await?;
        let mut filter = AuditFilter { oldest_first: true, ..self.normalized(filter).await? };
        self.store().audit_append(vec![audit]).await?;
        // Without an end, the export of a busy server's log would never finish.
        let now = Timestamp(Timestamp::now().0 + 1);
        filter.period.end = Some(filter.period.end.map_or(now, |end| end.min(now)));

        let (store, org) = (self.parts().store.clone(), self.org().to_owned());
        let batches = stream::try_unfold(Some(None), move |after| {
            let (store, org, filter) = (store.clone(), org.clone(), filter.clone());
            async move {
                let Some(after) = after else { return Ok::<_, Error>(None) };
                let page =
                    store.audit_list(&org, &filter, &Paging { size: EXPORT_BATCH, after }).await?;
                Ok(Some((stream::iter(page.items.into_iter().map(Ok)), page.next.map(Some))))
            }
        });
        Ok(batches.try_flatten())
    }

    /// Records name the root of their tree, and the caller may name any task in it.
    async fn normalized(&self, mut filter: AuditFilter) -> Result<AuditFilter> {
        filter.subject = filter.subject.as_deref().map(subject).transpose()?;
        if let Some(id) = &filter.task
            && let Some(found) = self.store().task_get(self.org(), &id.parse()?).await?
        {
            filter.task = Some(found.task.request.root.to_string());
        }
        Ok(filter)
    }
}
