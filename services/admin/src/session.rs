//! Who is asking, and the one check of what they may do.

use std::sync::Arc;

use dispatchd_agents::Revision;
use dispatchd_domain::{Audit, Code, DEFAULT_ORG, Principal, Proof, Result, Role, Scope, Trail};
use dispatchd_identity::{Caller, Member, Presented, no_credential, subject};
use dispatchd_store::Store;
use dispatchd_workspace::Workspace;

use crate::{Admin, Parts};

/// One call's caller, in one organization.
pub struct Session {
    pub(crate) admin: Arc<Admin>,
    pub(crate) caller: Caller,
    pub(crate) revision: Arc<Revision>,
}

/// What an operation takes.
#[derive(Clone, Copy)]
pub(crate) enum Need<'a> {
    /// An admin, or this person with a credential of their own.
    AdminOr(Option<&'a str>),
    /// An admin, or a token with the scope `publish`.
    Publisher,
    Admin,
    /// An admin whose role is at least this.
    Rank(Role),
    /// An admin of `default`, since it concerns the whole installation.
    Operator,
    ServerOwner,
    /// What no token has.
    InPerson,
}

impl Admin {
    /// `--allow-anonymous` does not reach here.
    pub async fn session(self: &Arc<Self>, presented: Presented<'_>) -> Result<Session> {
        presented.has_credential().then_some(()).ok_or_else(no_credential)?;
        let revision = self.parts.agents.revision();
        let presented = Presented { audiences: self.parts.public_url.as_slice(), ..presented };
        let caller = self.parts.authenticator.authenticate(&revision.workspace.people, presented);
        Ok(Session { caller: caller.await?, admin: self.clone(), revision })
    }

    pub fn is_local(&self, presented: Presented<'_>) -> bool {
        self.parts.authenticator.fixed_proof(presented) == Some(Proof::Local)
    }
}

impl Session {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn public_url(&self) -> Option<&str> {
        self.parts().public_url.as_deref()
    }

    /// The record of the operation, if the caller may do it. A refusal is recorded at once.
    pub(crate) async fn permit(
        &self,
        need: Need<'_>,
        operation: &'static str,
        target: &str,
    ) -> Result<Audit> {
        let audit = self.record(operation, target);
        let Some(takes) = self.lacks(need) else { return Ok(audit) };
        let subject = &self.principal().subject;
        let refusal =
            Code::Forbidden.because(format!("{subject} may not do this. It takes {takes}."));
        Err(self.parts().agents.refuse(audit, refusal).await)
    }

    pub(crate) fn record(&self, operation: &'static str, target: &str) -> Audit {
        Audit::new(Trail::direct(self.principal()), operation, target)
    }

    fn lacks(&self, need: Need<'_>) -> Option<&'static str> {
        let Caller { member, scopes, .. } = &self.caller;
        let Principal { org, subject, proof } = &member.principal;
        // A JWT or a static token uses apps, and administers nothing, not even what is its own.
        let is_own =
            proof.is_browser() || matches!(proof, Proof::Token | Proof::AdminToken | Proof::Local);
        match need {
            Need::AdminOr(Some(person)) if is_own && person.trim().to_lowercase() == *subject => {
                None
            }
            Need::InPerson => Some("someone who has signed in at a browser"),
            Need::Publisher if scopes.contains(&Scope::Publish) && *proof == Proof::Token => None,
            Need::Publisher if !self.is_admin() => {
                Some("an admin, or a token with the scope `publish`")
            }
            _ if member.role < Role::Admin => Some("the role `admin`"),
            _ if !self.is_admin() => Some("a token with the scope `admin`"),
            _ if member.principal.is_owner() => None,
            Need::Rank(role) => (member.role < role).then_some("the role `owner`"),
            Need::Operator => {
                (org != DEFAULT_ORG).then_some("an admin of the organization `default`")
            }
            Need::ServerOwner => Some("the server's owner, with DISPATCHD_ADMIN_TOKEN"),
            Need::AdminOr(_) | Need::Publisher | Need::Admin => None,
        }
    }

    /// `need`, unless this is for the caller and they are there in person. A token must not make another, stronger one.
    pub(crate) fn unless_in_person<'a>(&'a self, who: &str, need: Need<'a>) -> Need<'a> {
        let Principal { subject, proof, .. } = self.principal();
        if proof.is_browser() && who.trim().to_lowercase() == *subject { self.own() } else { need }
    }

    pub(crate) fn may(&self, need: Need<'_>) -> bool {
        self.lacks(need).is_none()
    }

    pub fn is_operator(&self) -> bool {
        self.may(Need::Operator)
    }

    pub fn is_admin(&self) -> bool {
        self.caller.is_admin()
    }

    /// The subject that a list is limited to. One who is no admin can list only what is theirs.
    pub(crate) async fn whose(
        &self,
        asked: Option<&str>,
        operation: &'static str,
    ) -> Result<Option<String>> {
        let (asked, own) = (asked.map(subject).transpose()?, &self.principal().subject);
        if let Some(other) = asked.as_ref().filter(|asked| *asked != own) {
            self.permit(Need::Admin, operation, other).await?;
        }
        Ok(asked.or_else(|| (!self.is_admin()).then(|| own.clone())))
    }

    /// Someone in the caller's organization, who joins it if they are new and may.
    pub(crate) async fn enrol(&self, subject: String) -> Result<Member> {
        let people = &self.workspace().people;
        Member::join(self.store(), people, &self.colleague(subject), self.principal()).await
    }

    pub(crate) fn colleague(&self, subject: String) -> Principal {
        Principal { subject, ..self.principal().clone() }
    }

    pub fn principal(&self) -> &Principal {
        &self.caller.member.principal
    }

    pub(crate) fn org(&self) -> &str {
        &self.principal().org
    }

    pub fn workspace(&self) -> &Workspace {
        &self.revision.workspace
    }

    /// The workspace, if what `dispatchd.yaml` declares is the caller's organization's.
    pub(crate) fn own_files(&self) -> Option<&Workspace> {
        (self.org() == DEFAULT_ORG).then(|| self.workspace())
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.admin.parts
    }

    pub(crate) fn store(&self) -> &Store {
        &self.parts().store
    }
}

/// For work that a caller who hangs up must not leave half done.
pub(crate) async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    tokio::spawn(work)
        .await
        .map_err(|error| Code::Internal.because(format!("The operation crashed: {error}")))
}
