//! People and service accounts.

use dispatchd_domain::{
    Audit, Code, Page, Paging, Principal, Result, Role, SERVICE_PREFIX, TaskState,
};
use dispatchd_identity::{Member, subject};
use dispatchd_store::{NewMember, TaskSearch};
use dispatchd_workspace::is_plain_name;

use crate::{Session, listing::declared_first, session::Need};

impl Session {
    /// An admin's word counts for more than `auth.domains`.
    pub async fn member_create(&self, email: &str, role: Role) -> Result<Member> {
        let audit = self.permit(Need::Rank(role), "member.create", email).await?;
        let person = Principal::member(self.org(), &subject(email)?, self.principal().proof)?;
        self.add(person.subject, role, audit).await
    }

    pub async fn service_account_create(&self, name: &str, role: Role) -> Result<Member> {
        let subject = format!("{SERVICE_PREFIX}{name}");
        let audit = self.permit(Need::Rank(role), "member.create", &subject).await?;
        if !is_plain_name(name) {
            return Err(Code::InvalidInput.because(
                "A service account's name is up to 40 of a-z, 0-9, - and _, and starts with a letter.",
            ));
        }
        self.refuse_declared_account(&subject)?;
        self.add(subject, role, audit).await
    }

    pub async fn service_account_delete(&self, name: &str) -> Result<()> {
        let subject = subject(&format!("{SERVICE_PREFIX}{name}"))?;
        self.permit(Need::Admin, "member.delete", &subject).await?;
        self.refuse_declared_account(&subject)?;
        let account = self.member(&subject).await?;
        let audit = self.permit(Need::Rank(account.role), "member.delete", &subject).await?;
        self.store().member_delete(self.org(), &account.principal.subject, audit).await?;
        self.cancel_work_of(&account).await
    }

    pub async fn member_list(&self, paging: &Paging) -> Result<Page<Member>> {
        self.permit(Need::Admin, "member.list", "").await?;
        let (store, people) = (self.store(), &self.workspace().people);
        let named = self.own_files().map(|files| files.people.named()).unwrap_or_default();
        let declared =
            named.iter().map(|name| (name.to_string(), (name.to_string(), None))).collect();
        let stored = |paging| async move {
            let mut page = store.member_list(self.org(), &paging).await?;
            page.items.retain(|record| !named.contains(&record.subject));
            Ok(page.map(|record| (record.subject.clone(), Some(record))))
        };
        let page = declared_first(paging, declared, stored).await?;

        let mut items = Vec::new();
        for (subject, record) in page.items {
            items.push(match record {
                Some(record) => Member::of(people, self.colleague(subject), Some(record)),
                None => Member::look_up(store, people, &self.colleague(subject)).await?,
            });
        }
        Ok(Page { items, next: page.next })
    }

    /// What is `None` stays as it is.
    pub async fn member_update(
        &self,
        who: &str,
        role: Option<Role>,
        disabled: Option<bool>,
    ) -> Result<Member> {
        let operation = match disabled {
            Some(true) => "member.disable",
            Some(false) => "member.enable",
            None => "member.update",
        };
        self.permit(Need::Admin, operation, who).await?;
        let member = self.member(who).await?;
        let subject = &member.principal.subject;
        let highest = member.role.max(role.unwrap_or(Role::Member));
        let audit = self.permit(Need::Rank(highest), operation, subject).await?;
        if role == Some(Role::Member)
            && self.own_files().is_some_and(|files| files.people.admins.contains(subject))
        {
            let cause =
                format!("{subject} is listed under `admins` in dispatchd.yaml. Remove them there.");
            return Err(Code::Declared.because(cause));
        }

        self.enrol(subject.clone()).await?;
        let audit = audit.with("role", role.map_or("", Role::as_str));
        self.store().member_update(self.org(), subject, (role, disabled), audit).await?;
        if disabled == Some(true) {
            self.cancel_work_of(&member).await?;
        }
        self.member(subject).await
    }

    /// Someone who has joined or whom the file names. A misspelt email must not look like a change.
    pub(crate) async fn member(&self, who: &str) -> Result<Member> {
        let principal = self.colleague(subject(who)?);
        let member = Member::look_up(self.store(), &self.workspace().people, &principal).await?;
        let is_named = self.own_files().is_some_and(|files| files.people.names(&principal.subject));
        if member.joined_at.is_none() && !is_named {
            let cause = format!(
                "{} is not a member. `dispatchd users` lists them, and `users add` adds one.",
                principal.subject
            );
            return Err(Code::NotFound.because(cause));
        }
        Ok(member)
    }

    async fn add(&self, subject: String, role: Role, audit: Audit) -> Result<Member> {
        let new = NewMember { org: self.org(), subject: &subject, role, declared: false };
        let audit = Audit { target: subject.clone(), ..audit }.with("role", role.as_str());
        if !self.store().member_add(new, audit).await? {
            return Err(Code::AlreadyExists.because(format!(
                "{subject} is a member already. `dispatchd users role` changes a role."
            )));
        }
        self.member(&subject).await
    }

    fn refuse_declared_account(&self, subject: &str) -> Result<()> {
        if self.own_files().is_some_and(|files| files.people.service_accounts.contains(subject)) {
            return Err(Code::Declared.because(format!(
                "{subject} is declared under `serviceAccounts` in dispatchd.yaml. Change it there."
            )));
        }
        Ok(())
    }

    /// A task that this misses, by a crash or a race, is refused at its next model call or action.
    pub(crate) async fn cancel_work_of(&self, member: &Member) -> Result<()> {
        self.cancel_each(member, TaskState::Working).await?;
        self.cancel_each(member, TaskState::AuthRequired).await?;
        self.cancel_each(member, TaskState::InputRequired).await
    }

    async fn cancel_each(&self, member: &Member, state: TaskState) -> Result<()> {
        let subject = Some(member.principal.subject.clone());
        let working = TaskSearch { subject, state: Some(state), ..TaskSearch::default() };
        let mut paging = Paging { size: 100, after: None };
        loop {
            let page = self.store().task_search(self.org(), &working, &paging).await?;
            for task in page.items {
                match self.task_cancel(task.id().as_str()).await {
                    Err(error) if error.code != Code::TaskNotCancelable => return Err(error),
                    Ok(_) | Err(_) => {}
                }
            }
            paging.after = page.next;
            if paging.after.is_none() {
                return Ok(());
            }
        }
    }
}
