//! What an extension can ask of the server, besides its app's actions.

use dispatchd_actions::{Fetch, Means, Page};
use dispatchd_domain::{BuiltIn, Code, Layer, ResourcePath, Result, Trail, check_label};
use dispatchd_identity::Member;
use dispatchd_store::{Drawer, ExtensionItem, ResourceId};
use dispatchd_workspace::{App, Workspace};
use serde_json::Value;

use crate::{Agents, Outlook};

const MAX_ITEM_BYTES: usize = 256 << 10;

/// The copy of an extension that one person gets.
pub struct Opened<'a> {
    agents: &'a Agents,
    member: &'a Member,
    app: &'a App,
    pub id: ResourceId,
    pub layer: Layer,
    pub html: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExtensionScope {
    Person,
    Everyone,
}

impl Agents {
    pub async fn extension<'a>(
        &'a self,
        workspace: &'a Workspace,
        app: &'a App,
        member: &'a Member,
        name: &str,
    ) -> Result<Opened<'a>> {
        member.authorize_app(app)?;
        if app.tools_off.contains(&BuiltIn::Extensions) {
            return Err(Code::NotFound.because(format!("The app {} runs no extensions. An admin can add `tools: [extensions]` to its AGENTS.md.", app.name)));
        }
        let (edition, html) = self
            .resource(
                Outlook { workspace, app, member, is_public: false },
                &ResourcePath::extension(name)?,
                None,
            )
            .await?;
        let id = ResourceId {
            org: member.principal.org.clone(),
            owner: edition.owner().to_owned(),
            path: edition.path,
        };
        Ok(Opened { agents: self, member, app, id, layer: edition.layer, html })
    }
}

impl Opened<'_> {
    pub async fn fetch(&self, request: &Value) -> Result<Page> {
        let (Agents { http, vault, lines, .. }, revision) = (self.agents, self.agents.revision());
        let trail = &Trail::direct(&self.member.principal);
        let means = Means {
            http,
            vault,
            lines,
            trail,
            workspace: &revision.workspace,
            databases: &revision.databases,
        };
        Fetch::read(request)?.from_any_host(means, &self.app.name).await
    }

    pub async fn items(
        &self,
        scope: ExtensionScope,
        collection: &str,
        id: Option<&str>,
        most: u16,
    ) -> Result<Vec<ExtensionItem>> {
        id.map_or(Ok(()), |id| check_label("an item's id", id))?;
        self.agents.store.extension_items(&self.drawer(scope, collection)?, id, most).await
    }

    /// `None` removes it.
    pub async fn set(
        &self,
        scope: ExtensionScope,
        collection: &str,
        id: &str,
        data: Option<&str>,
    ) -> Result<()> {
        check_label("an item's id", id)?;
        let (store, drawer) = (&self.agents.store, self.drawer(scope, collection)?);
        match data {
            None => store.extension_item_delete(&drawer, id).await,
            Some(data) if data.len() > MAX_ITEM_BYTES => {
                Err(Code::TooLarge.because(format!("An item may be {MAX_ITEM_BYTES} bytes long.")))
            }
            Some(data) if data.contains('\0') => {
                Err(Code::InvalidInput.because("An item's text cannot hold a NUL character."))
            }
            Some(data) => store.extension_item_set(drawer, id.to_owned(), data.to_owned()).await,
        }
    }

    fn drawer(&self, scope: ExtensionScope, collection: &str) -> Result<Drawer> {
        check_label("a collection's name", collection)?;
        let subject = if scope == ExtensionScope::Person {
            self.member.principal.subject.clone()
        } else {
            String::new()
        };
        Ok(Drawer { extension: self.id.clone(), subject, collection: collection.to_owned() })
    }
}
