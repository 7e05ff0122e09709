//! Who may use an app, an action or a connection.

use std::{fmt::Arguments, sync::Arc};

use dispatchd_domain::{Code, DEFAULT_ORG, Result, Role, abridge};
use dispatchd_workspace::{Action, Allow, App, Connection, Service, Workspace};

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

    pub fn authorize_connection(&self, connection: &Connection) -> Result<()> {
        let what = format_args!("the agent {}", connection.name);
        self.require_home(what).and_then(|()| self.require(&connection.allow, what))
    }

    pub fn authorize_service(&self, service: &Service) -> Result<()> {
        let what = format_args!("the connection {}", service.name);
        if service.server.is_some() && !service.is_personal {
            self.require_home(what)?;
        }
        self.require(&service.allow, what)
    }

    /// Those that they have added, unless the workspace has one of the same name.
    pub fn own_services<'a>(
        &'a self,
        workspace: &'a Workspace,
    ) -> impl Iterator<Item = Arc<Service>> + 'a {
        let theirs = self.servers.iter().filter(|(name, _)| {
            workspace.has_personal_servers && !workspace.services.contains_key(*name)
        });
        theirs.flat_map(|(name, url)| Service::personal(name, url)).map(Arc::new)
    }

    /// One that they may use.
    pub fn service(&self, workspace: &Workspace, name: &str) -> Result<Arc<Service>> {
        let service = workspace
            .services
            .get(name)
            .cloned()
            .or_else(|| self.own_services(workspace).find(|own| own.name == name));
        let service = service.ok_or_else(|| {
            Code::NotFound.because(format!("There is no connection named {:?}.", abridge(name, 80)))
        })?;
        self.authorize_service(&service).map(|()| service)
    }

    /// What has the workspace's credentials is for the workspace's own organization.
    fn require_home(&self, what: Arguments<'_>) -> Result<()> {
        match &self.principal.org {
            org if org == DEFAULT_ORG => Ok(()),
            org => {
                Err(Code::Forbidden.because(format!("The organization {org} may not use {what}.")))
            }
        }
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
