//! All that is stored about one person.

use dispatchd_domain::{Code, Paging, Result};
use dispatchd_identity::{Member, subject};
use dispatchd_store::{ExportMark, TaskSearch};
use dispatchd_workspace::Workspace;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::Value;

use crate::{Session, session::Need};

pub struct Erasure {
    pub rows: u64,
    /// Whether the workspace's files or a shared job still name them. They then stay a disabled member.
    pub is_declared: bool,
}

impl Session {
    /// Each row with its kind.
    pub async fn member_export(
        &self,
        who: &str,
    ) -> Result<impl Stream<Item = Result<(&'static str, Value)>> + use<>> {
        let audit = self.permit(Need::AdminOr(Some(who)), "member.export", who).await?;
        let principal = self.data_subject(who).await?.principal;
        self.store().audit_append(vec![audit]).await?;
        let store = self.parts().store.clone();
        let pages = stream::try_unfold(Some(ExportMark::default()), move |mark| {
            let (store, principal) = (store.clone(), principal.clone());
            async move {
                let Some(mark) = mark else { return Ok(None) };
                store.member_export(&principal.org, &principal.subject, mark).await.map(Some)
            }
        });
        Ok(pages.map_ok(|rows| stream::iter(rows).map(Ok)).try_flatten())
    }

    /// They are disabled first, so that nothing is added meanwhile and an erasure that fails leaves them out.
    pub async fn member_erase(&self, who: &str) -> Result<Erasure> {
        self.permit(Need::Admin, "member.erase", who).await?;
        let member = self.data_subject(who).await?;
        let subject = &member.principal.subject;
        let audit = self.permit(Need::Rank(member.role), "member.erase", subject).await?;
        if subject == &self.principal().subject {
            return Err(
                Code::InvalidInput.because("Nobody can erase themselves. Ask another admin.")
            );
        }
        match member.joined_at {
            Some(_) => self.member_update(subject, None, Some(true)).await.map(drop)?,
            None => self.cancel_work_of(&member).await?,
        }
        let names = |files: &Workspace| {
            files.people.names(subject)
                || files.jobs().any(|job| job.run_as == *subject)
                || files
                    .channels
                    .values()
                    .any(|channel| channel.users.values().any(|user| user == subject))
        };
        // Someone with no row counts as enabled, so what still names them would go on in their name.
        let is_declared = self.own_files().is_some_and(names)
            || self.store().job_is_shared_by(self.org(), subject).await?;
        Ok(Erasure {
            rows: self.store().member_erase(self.org(), subject, is_declared, audit).await?,
            is_declared,
        })
    }

    /// A member, or someone who has had tasks without being one, as the owner and a job do.
    async fn data_subject(&self, who: &str) -> Result<Member> {
        let principal = self.colleague(subject(who)?);
        let theirs =
            TaskSearch { subject: Some(principal.subject.clone()), ..TaskSearch::default() };
        let one = Paging { size: 1, after: None };
        match self.store().task_search(self.org(), &theirs, &one).await?.items.is_empty() {
            true => self.member(who).await,
            false => Member::look_up(self.store(), &self.workspace().people, &principal).await,
        }
    }
}
