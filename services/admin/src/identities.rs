//! Which accounts on a chat platform are whose.

use dispatchd_channels::{LINK_CODE_LIFE, LinkCode};
use dispatchd_domain::{Code, Page, Paging, Principal, Result, Timestamp, abridge};
use dispatchd_identity::subject;
use dispatchd_store::ChatIdentity;

use crate::{Session, session::Need};

pub struct IssuedCode {
    pub code: LinkCode,
    pub email: String,
    pub expires_at: Timestamp,
}

impl Session {
    /// A code makes its holder that member, so it takes what a token for them takes.
    pub async fn link_code_create(&self, email: &str) -> Result<IssuedCode> {
        self.permit(self.unless_in_person(email, Need::Operator), "identity.invite", email).await?;
        let email = subject(email)?;
        if !Principal::is_email(&email) || self.own_files().is_none() {
            return Err(Code::InvalidInput
                .because("A code is for the email of a person in the organization `default`."));
        }
        let member = self.enrol(email.clone()).await?.enabled()?;
        let audit = self
            .permit(
                self.unless_in_person(&email, Need::Rank(member.role)),
                "identity.invite",
                &email,
            )
            .await?;
        let (code, expires_at) = (LinkCode::generate(), Timestamp::now().plus(LINK_CODE_LIFE));
        self.store().link_code_create(&code.hash(), &email, expires_at, audit).await?;
        Ok(IssuedCode { code, email, expires_at })
    }

    pub async fn identity_list(
        &self,
        channel: Option<&str>,
        email: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<ChatIdentity>> {
        self.permit(self.for_accounts_of(email), "identity.list", "").await?;
        self.store()
            .identity_list(channel, email.map(subject).transpose()?.as_deref(), paging)
            .await
    }

    pub async fn identity_delete(&self, channel: &str, user: &str) -> Result<()> {
        let target = format!("{channel}:{user}");
        let linked =
            self.store().identity_get(channel, user).await?.map(|identity| identity.subject);
        let audit = self
            .permit(self.for_accounts_of(linked.as_deref()), "identity.unlink", &target)
            .await?;
        self.store().identity_delete(channel, user, audit).await?.then_some(()).ok_or_else(|| {
            Code::NotFound.because(format!(
                "{:?} is not linked. `dispatchd channels identities` lists those that are.",
                abridge(&target, 120)
            ))
        })
    }

    /// They are all of the organization `default`, where the same email is someone else than in another.
    fn for_accounts_of(&self, email: Option<&str>) -> Need<'_> {
        email
            .filter(|_| self.own_files().is_some())
            .map_or(Need::Operator, |email| self.unless_in_person(email, Need::Operator))
    }
}
