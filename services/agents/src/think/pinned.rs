//! What a turn's prompts are made from. Caches and signed thinking need one prefix for all of it.

use std::sync::Arc;

use dispatchd_domain::{Request, Result, Trail};
use dispatchd_identity::Member;
use dispatchd_store::Claim;
use tokio::sync::OnceCell;

use crate::{
    Agents, Revision, outlasting,
    resources::{Outlook, Shelf},
    scene::Scene,
    tools::Errand,
    workbench::Desk,
};

pub(crate) struct Pinned {
    pub(crate) request: Arc<Request>,
    pub(crate) revision: Arc<Revision>,
    shelf: OnceCell<Shelf>,
    desk: Desk,
}

impl Pinned {
    pub(crate) fn new(request: Arc<Request>, revision: Arc<Revision>, claim: Claim) -> Self {
        let shelf = OnceCell::new_with((!request.performer.has_model()).then(Shelf::default));
        Self { request, revision, shelf, desk: Desk::of(claim) }
    }

    pub(crate) fn scene<'a>(
        &'a self,
        agents: &'a Agents,
        revision: &'a Revision,
        errand: Errand<'a>,
        trail: &'a Trail,
    ) -> Scene<'a> {
        let Errand { member, app, .. } = errand;
        Scene {
            agents,
            revision,
            member,
            app,
            trail,
            causes: &self.request.jobs,
            desk: &self.desk,
            depth: 0,
        }
    }

    /// `is_new` says that the task has made no call yet, and so has changed nothing.
    pub(crate) async fn shelf(
        &self,
        agents: &Agents,
        member: &Member,
        is_new: bool,
    ) -> Result<&Shelf> {
        let load = async || {
            let (workspace, request) = (&self.revision.workspace, &self.request);
            let outlook = Outlook {
                workspace,
                app: workspace.app(request.app.as_str())?,
                member,
                is_public: request.is_public(),
            };
            let (viewer, root) = (
                outlook.viewer(),
                Some(&request.root).filter(|root| !is_new || **root != request.task),
            );
            Ok(Shelf::of(
                outlook,
                outlasting(|| agents.store.resource_briefs(&viewer, root)).await?,
            ))
        };
        self.shelf.get_or_try_init(load).await
    }

    /// It is there once the model has been called.
    pub(crate) fn loaded_shelf(&self) -> Option<&Shelf> {
        self.shelf.get()
    }
}
