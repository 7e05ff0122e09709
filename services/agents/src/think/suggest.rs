//! What `@` and `/` can be followed by, for someone who is typing a message.

use std::collections::BTreeMap;

use dispatchd_domain::{Brief, BuiltIn, Layer, Request, Result, abridge};
use dispatchd_identity::Member;

use super::reflex::routed_apps;
use crate::{
    Agents,
    resources::{Outlook, Shelf},
    tools::Errand,
};

const DESCRIPTION_BYTES: usize = 120;

pub struct Suggestion {
    /// With its `@` or `/`.
    pub text: String,
    pub description: String,
}

impl Agents {
    pub async fn suggestions(&self, request: &Request, member: &Member) -> Result<Vec<Suggestion>> {
        let revision = self.revision();
        let (workspace, app) = (&revision.workspace, revision.workspace.app(request.app.as_str())?);
        let outlook = Outlook { workspace, app, member, is_public: false };
        let shelf = Shelf::of(outlook, self.store.resource_briefs(&outlook.viewer(), None).await?);
        let errand = Errand::new(&revision, request, member, &shelf)?;

        let apps = routed_apps(errand).map(|app| (app.name.as_str(), &app.description));
        let kinds = errand.kinds().into_iter().filter(|(slug, _)| {
            errand.is_mentionable(slug) && errand.may_use(BuiltIn::AgentTeams.name())
        });
        let agents = apps.chain(kinds.map(|(slug, profile)| (slug, &profile.description)));
        let theirs = routed_apps(errand)
            .flat_map(|app| errand.items(app))
            .filter(|item| item.layer == Layer::App);
        let own =
            errand.items(app).into_iter().filter(|_| errand.may_use(BuiltIn::Resources.name()));
        let skills = theirs.chain(own).filter_map(|item| match item.brief {
            Brief::Skill { description, is_command: true, .. } => {
                Some((format!("/{}", item.path.name()), description))
            }
            Brief::Skill { .. } | Brief::Text(_) | Brief::Line(_) => None,
        });
        let all = BTreeMap::from_iter(
            agents.map(|(slug, description)| (format!("@{slug}"), description)).chain(skills),
        );
        Ok(all
            .into_iter()
            .map(|(text, description)| Suggestion {
                text,
                description: abridge(description, DESCRIPTION_BYTES),
            })
            .collect())
    }
}
