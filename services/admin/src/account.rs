//! Someone's password and their sessions.

use dispatchd_domain::{Code, Page, Paging, Result};
use dispatchd_store::Token;

use crate::{Knock, Session, SignedIn, session::Need};

impl Session {
    pub async fn has_password(&self) -> Result<bool> {
        Ok(self.admin.require_passwords().is_ok() && self.password().await?.is_some())
    }

    /// It ends all their sessions, and opens a new one.
    pub async fn password_change(
        &self,
        current: &str,
        new: &str,
        knock: &Knock,
    ) -> Result<SignedIn> {
        let (admin, person) = (&self.admin, self.principal());
        let audit = self.permit(self.own(), "member.setPassword", &person.subject).await?;
        admin.require_passwords()?;
        if !admin.try_password(person, current, self.password().await?, knock).await? {
            return Err(self
                .parts()
                .agents
                .refuse(audit, Code::InvalidInput.because("The current password is wrong."))
                .await);
        }
        let hash = admin.hasher.hash(new).await?;
        self.store().password_set(person, &hash, audit).await?;
        admin.open_session(person, "password", Some(&hash), knock).await
    }

    /// The caller's own. [`Self::token_revoke`] ends one.
    pub async fn session_list(&self, paging: &Paging) -> Result<Page<Token>> {
        self.permit(self.own(), "token.list", "").await?;
        self.store().session_list(self.principal(), paging).await
    }

    pub async fn session_by_cookie(&self, cookie: &str) -> Result<Option<Token>> {
        self.store().token_by_hash(&dispatchd_identity::token_hash(cookie)).await
    }

    /// Ends all their sessions.
    pub async fn member_sign_out(&self, who: &str) -> Result<()> {
        self.permit(Need::AdminOr(Some(who)), "member.signOut", who).await?;
        let member = self.member(who).await?;
        let audit = self
            .permit(self.unless_in_person(who, Need::Rank(member.role)), "member.signOut", who)
            .await?;
        self.store().sessions_end(&member.principal, audit).await
    }

    async fn password(&self) -> Result<Option<String>> {
        Ok(self
            .store()
            .password_list(&self.principal().subject, Some(self.org()))
            .await?
            .pop()
            .and_then(|(_, hash)| hash))
    }
}
