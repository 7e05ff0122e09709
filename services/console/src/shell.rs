//! What is around every page of someone who has signed in.

use std::{collections::BTreeSet, sync::Arc};

use dispatchd_domain::{Proof, Result};
use dispatchd_workspace::App;

use crate::{pages::approvals::waiting_for, visit::Visit};

pub(crate) struct Shell {
    /// The path of the link in the side bar that leads here.
    pub(crate) section: String,
    pub(crate) title: String,
    pub(crate) email: String,
    pub(crate) org: String,
    pub(crate) is_admin: bool,
    pub(crate) is_operator: bool,
    pub(crate) has_session: bool,
    /// Those that they may use.
    pub(crate) apps: Vec<Arc<App>>,
    /// The app in whose state the page says where they are. Empty if they may not use it.
    pub(crate) app: String,
    pub(crate) waiting: usize,
    /// The connections at which work of theirs waits for them to sign in.
    pub(crate) sign_ins: BTreeSet<String>,
    /// That of the news, from before the page's own data was read.
    pub(crate) version: i64,
}

impl Visit {
    pub(crate) async fn shell(&self, section: &str, title: &str) -> Result<Shell> {
        let session = self.session()?;
        let (caller, principal) = (session.caller(), session.principal());
        let apps = Vec::from_iter(
            session.workspace().apps.values().filter(|app| caller.member.may(&app.allow)).cloned(),
        );
        Ok(Shell {
            section: section.to_owned(),
            title: title.to_owned(),
            email: principal.subject.clone(),
            org: principal.org.clone(),
            is_admin: session.is_admin(),
            is_operator: session.is_operator(),
            has_session: principal.proof == Proof::Session,
            app: apps
                .iter()
                .find(|app| app.name.is_dispatch())
                .map(|app| app.name.to_string())
                .unwrap_or_default(),
            apps,
            version: self.gateway.agents.news(caller, None, None).await?.version,
            waiting: waiting_for(session).await?,
            sign_ins: session.sign_ins_awaited().await?,
        })
    }
}

impl Shell {
    pub(crate) fn within(self, app: &str) -> Self {
        let is_theirs = self.apps.iter().any(|usable| usable.name.as_str() == app);
        if is_theirs { Self { app: app.to_owned(), ..self } } else { self }
    }
}
