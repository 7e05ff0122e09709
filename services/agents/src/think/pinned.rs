//! What a turn's prompts are made from. Caches and signed thinking need one prefix for all of it.

use std::sync::Arc;

use dispatchd_domain::{Request, Result};
use dispatchd_identity::Member;
use tokio::sync::OnceCell;

use crate::{
    Agents, Revision, outlasting,
    resources::{Outlook, Shelf},
};

pub(crate) struct Pinned {
    pub(crate) request: Arc<Request>,
    pub(crate) revision: Arc<Revision>,
    shelf: OnceCell<Shelf>,
}

impl Pinned {
    pub(crate) fn new(request: Arc<Request>, revision: Arc<Revision>) -> Self {
        let shelf = OnceCell::new_with((!request.performer.has_model()).then(Shelf::default));
        Self { request, revision, shelf }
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
