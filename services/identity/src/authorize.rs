//! Who may use an app, an action or a remote agent.

use std::fmt::Arguments;

use dispatchd_domain::{Code, DEFAULT_ORG, Result, Role};
use dispatchd_workspace::{Action, Allow, App, Connection};

use crate::Member;

impl Member {
    pub fn may(&self, allow: &Allow) -> bool {
        let Allow::Only { subjects, groups } = allow else { return true };
        // The lists name people of `default`. Another organization's admins and groups are its own.
        let is_listed = self.role >= Role::Admin
            || subjects.contains(&self.principal.subject)
            || !groups.is_disjoint(&self.groups);
        self.principal.is_owner() || (self.principal.org == DEFAULT_ORG && is_listed)
    }

    pub fn authorize_app(&self, app: &App) -> Result<()> {
        self.require(&app.allow, format_args!("the app {}", app.name))
    }

    pub fn authorize_action(&self, app: &App, action: &Action) -> Result<()> {
        self.authorize_app(app)?;
        self.require(&action.allow, format_args!("the action {}/{}", app.name, action.name))
    }

    /// Its credentials are the workspace's, so it is for the workspace's own organization.
    pub fn authorize_connection(&self, connection: &Connection) -> Result<()> {
        let (name, org) = (&connection.name, &self.principal.org);
        if org != DEFAULT_ORG {
            return Err(Code::Forbidden
                .because(format!("The organization {org} may not use the agent {name}.")));
        }
        self.require(&connection.allow, format_args!("the agent {name}"))
    }

    fn require(&self, allow: &Allow, what: Arguments<'_>) -> Result<()> {
        if self.may(allow) {
            return Ok(());
        }
        Err(Code::Forbidden.because(format!(
            "{} may not use {what}. An admin can add them to its `allow` list.",
            self.principal.subject
        )))
    }
}
