use dispatchd_domain::{Audit, Code, Page, Paging, Result, check_label};
use dispatchd_store::Org;

use crate::{Session, session::Need};

impl Session {
    pub async fn org_create(&self, name: &str) -> Result<Org> {
        self.make_org(name, self.permit(Need::ServerOwner, "org.create", name).await?).await
    }

    pub(crate) async fn make_org(&self, name: &str, mut audit: Audit) -> Result<Org> {
        check_label("an organization's name", name.trim())?;
        // In the new organization's log, where nobody from another reads its name.
        name.trim().clone_into(&mut audit.trail.principal.org);
        let created = self.store().org_create(name.trim(), audit).await?;
        self.store().org_get(name.trim()).await?.filter(|_| created).ok_or_else(|| {
            Code::AlreadyExists.because(format!("The organization {name} exists already."))
        })
    }

    pub async fn org_list(&self, paging: &Paging) -> Result<Page<Org>> {
        if self.principal().is_owner() {
            return self.store().org_list(paging).await;
        }
        Ok(paging.of(self.store().org_get(self.org()).await?.map(|org| (org.name.clone(), org))))
    }
}
