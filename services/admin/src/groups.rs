//! Groups. The database adds to what `dispatchd.yaml` says of one.

use std::collections::BTreeSet;

use dispatchd_domain::{Code, Page, Paging, Result, check_label};
use dispatchd_identity::Member;

use crate::{Session, listing::declared_first, session::Need};

pub struct Group {
    pub name: String,
    pub members: BTreeSet<String>,
    /// Whether `dispatchd.yaml` has it, without which no `allow` list can name it.
    pub declared: bool,
}

impl Session {
    pub async fn group_list(&self, paging: &Paging) -> Result<Page<Group>> {
        self.permit(Need::Admin, "group.list", "").await?;
        let names = self.own_files().into_iter().flat_map(|files| files.people.groups.keys());
        let stored = |paging| async move {
            let mut page = self.store().group_list(self.org(), &paging).await?;
            page.items.retain(|name| self.declared_group(name).is_none());
            Ok(page)
        };
        let declared = names.map(|name| (name.clone(), name.clone())).collect();
        let page = declared_first(paging, declared, stored).await?;

        let mut items = Vec::new();
        for name in page.items {
            let mut members = self.declared_group(&name).cloned().unwrap_or_default();
            members.extend(self.store().group_members(self.org(), &name).await?);
            items.push(Group { declared: self.declared_group(&name).is_some(), name, members });
        }
        Ok(Page { items, next: page.next })
    }

    pub async fn group_add(&self, group: &str, who: &str) -> Result<Member> {
        let audit = self.permit(Need::Admin, "group.add", group).await?;
        check_label("a group's name", group)?;
        let subject = self.member(who).await?.principal.subject;
        self.enrol(subject.clone()).await?;
        let audit = audit.with("member", &subject);
        self.store().group_place(self.org(), group, &subject, true, audit).await?;
        self.member(&subject).await
    }

    pub async fn group_remove(&self, group: &str, who: &str) -> Result<Member> {
        let audit = self.permit(Need::Admin, "group.remove", group).await?;
        check_label("a group's name", group)?;
        let subject = self.member(who).await?.principal.subject;
        if self.declared_group(group).is_some_and(|members| members.contains(&subject)) {
            let cause =
                format!("dispatchd.yaml puts {subject} in the group {group}. Remove them there.");
            return Err(Code::Declared.because(cause));
        }
        let audit = audit.with("member", &subject);
        if !self.store().group_place(self.org(), group, &subject, false, audit).await? {
            return Err(
                Code::NotFound.because(format!("{subject} is not in a group named {group}."))
            );
        }
        self.member(&subject).await
    }

    fn declared_group(&self, name: &str) -> Option<&BTreeSet<String>> {
        self.own_files()?.people.groups.get(name)
    }
}
