//! Who someone is, by the database and `dispatchd.yaml` together.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::{
    Audit, Code, DEFAULT_ORG, GUEST_PREFIX, JOB_PREFIX, Principal, Result, Role, SERVICE_PREFIX,
    Timestamp, Trail, check_label,
};
use dispatchd_store::{MemberRecord, NewMember, Store};
use dispatchd_workspace::People;

/// Someone as they stood when they were looked up. It is not kept: each use looks again.
#[derive(Clone, Debug)]
pub struct Member {
    pub principal: Principal,
    pub role: Role,
    pub groups: BTreeSet<String>,
    pub disabled: bool,
    /// `None` until they have a row.
    pub joined_at: Option<Timestamp>,
    /// The addresses of the MCP servers that they have added, by name.
    pub servers: BTreeMap<String, String>,
}

/// A subject as someone has typed it.
pub fn subject(text: &str) -> Result<String> {
    let subject = text.trim().to_lowercase();
    check_label("an email", &subject)?;
    let is_program = [SERVICE_PREFIX, GUEST_PREFIX, JOB_PREFIX, "token:"]
        .iter()
        .any(|kind| subject.starts_with(kind))
        || matches!(subject.as_str(), "owner" | "anonymous" | "public");
    if !is_program && !Principal::is_email(&subject) {
        let cause = format!("{text:?} is not an email address or {SERVICE_PREFIX}NAME.");
        return Err(Code::InvalidInput.because(cause));
    }
    Ok(subject)
}

impl Member {
    pub async fn look_up(store: &Store, people: &People, principal: &Principal) -> Result<Self> {
        let record = match principal.is_owner() {
            true => None,
            false => store.member_get(&principal.org, &principal.subject).await?,
        };
        Ok(Self::of(people, principal.clone(), record))
    }

    /// Looks them up, and if they are new makes them a member, provided that they may join.
    /// `by` is who caused that, for the audit log.
    pub async fn join(
        store: &Store,
        people: &People,
        principal: &Principal,
        by: &Principal,
    ) -> Result<Self> {
        let member = Self::look_up(store, people, principal).await?;
        if member.joined_at.is_some() || principal.is_owner() {
            return Ok(member);
        }
        check_welcome(people, principal)?;
        let Principal { org, subject, .. } = principal;
        let declared = subject.starts_with(SERVICE_PREFIX);
        let audit = Audit::new(Trail::direct(by), "member.join", subject);
        store.member_add(NewMember { org, subject, role: Role::Member, declared }, audit).await?;
        Self::look_up(store, people, principal).await
    }

    pub fn of(people: &People, principal: Principal, record: Option<MemberRecord>) -> Self {
        let subject = &principal.subject;
        // The files speak only of their own organization: the same email elsewhere is someone else.
        let people = Some(people).filter(|_| principal.org == DEFAULT_ORG);
        let least = match people {
            _ if principal.is_owner() => Role::Owner,
            Some(people) if people.admins.contains(subject) => Role::Admin,
            _ => Role::Member,
        };
        let groups = people.into_iter().flat_map(|people| &people.groups);
        let groups = groups.filter(|(_, members)| members.contains(subject));
        // A service account ends with the row or the line that made it.
        let is_gone = subject.starts_with(SERVICE_PREFIX)
            && record.as_ref().is_none_or(|record| record.declared)
            && people.is_none_or(|people| !people.service_accounts.contains(subject));

        let groups = groups.map(|(name, _)| name.clone()).collect();
        let mut member = Self {
            principal,
            role: least,
            groups,
            disabled: is_gone,
            joined_at: None,
            servers: BTreeMap::new(),
        };
        if let Some(record) = record {
            member.role = least.max(record.role);
            member.groups.extend(record.groups);
            member.disabled |= record.disabled;
            (member.joined_at, member.servers) = (Some(record.joined_at), record.servers);
        }
        member
    }

    pub fn enabled(self) -> Result<Self> {
        if self.disabled {
            let subject = &self.principal.subject;
            return Err(Code::Forbidden.because(format!("{subject} has been disabled.")));
        }
        Ok(self)
    }
}

pub fn check_welcome(people: &People, Principal { org, subject, .. }: &Principal) -> Result<()> {
    if org == DEFAULT_ORG && people.names(subject) {
        return Ok(());
    }
    if let Some(name) = subject.strip_prefix(SERVICE_PREFIX) {
        return Err(Code::NotFound.because(format!(
            "There is no service account named {name:?}. Add it to `serviceAccounts` in dispatchd.yaml, \
             or run `dispatchd users add {subject}`."
        )));
    }
    // A guest's name can hold an address, and their channel has let them in.
    match (subject.rsplit_once('@').filter(|_| !subject.starts_with(GUEST_PREFIX)), &people.domains)
    {
        (Some((_, domain)), Some(domains)) if !domains.contains(domain) => Err(Code::Forbidden
            .because(format!(
                "{subject} may not join, since {domain} is not in auth.domains. An admin can run \
                 `dispatchd users add {subject}`."
            ))),
        _ => Ok(()),
    }
}
