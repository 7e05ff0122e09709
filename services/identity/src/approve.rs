//! Who may see an approval, and who may decide it.

use std::collections::BTreeSet;

use dispatchd_domain::{ADMINS, Approval, Code, DEFAULT_ORG, GROUP_PREFIX, Result, Role, Scope};

use crate::Caller;

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.member.role >= Role::Admin && self.scopes.contains(&Scope::Admin)
    }

    /// The names by which an approval can concern them.
    pub fn parties(&self) -> BTreeSet<String> {
        let groups = self.member.groups.iter().map(|group| format!("{GROUP_PREFIX}{group}"));
        let groups = groups.filter(|_| self.member.principal.org == DEFAULT_ORG);
        let admins = (self.member.role >= Role::Admin).then(|| ADMINS.to_owned());
        groups.chain(admins).chain([self.member.principal.subject.clone()]).collect()
    }

    pub fn may_see(&self, approval: &Approval, requester: &str) -> bool {
        self.is_admin() || self.member.principal.subject == requester || self.is_approver(approval)
    }

    pub fn authorize_decision(&self, approval: &Approval, requester: &str) -> Result<()> {
        let principal = &self.member.principal;
        let subject = &principal.subject;
        let by = approval
            .by
            .as_ref()
            .map(|by| Vec::from_iter(by.iter().map(String::as_str)).join(" or "));
        let cause = match by {
            _ if !principal.is_person() => {
                format!("Only a person decides an approval, and {subject} is not one.")
            }
            Some(by) if subject == requester => {
                format!("{subject} asked for this, so someone else must decide it: {by}.")
            }
            Some(by) if !principal.is_owner() && !self.is_approver(approval) => {
                format!("{subject} may not decide this. It takes {by}.")
            }
            None if !principal.is_owner() && subject != requester => {
                format!("{subject} may not decide this. It takes {requester}, who asked.")
            }
            // No JWT, static token or envelope has a scope.
            _ if !self.scopes.contains(&Scope::Approve) => format!(
                "Deciding takes a token with the scope `approve`: `dispatchd tokens create --user {subject} --scope approve`."
            ),
            Some(_) | None => return Ok(()),
        };
        Err(Code::Forbidden.because(cause))
    }

    /// The files name people of `default`. Another organization's groups are its own.
    fn is_approver(&self, approval: &Approval) -> bool {
        let is_at_home = self.member.principal.org == DEFAULT_ORG;
        let parties = self.parties();
        approval
            .by
            .iter()
            .flatten()
            .any(|party| parties.contains(party) && (is_at_home || party == ADMINS))
    }
}
