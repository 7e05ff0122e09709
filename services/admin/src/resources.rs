//! Resources as the caller sees them, and the prompts that are made of them.

use dispatchd_agents::{Change, Edit, Edition, Outlook, Section, Source, is_within};
use dispatchd_domain::{
    Address, Audit, Code, GROUP_PREFIX, Layer, MessageId, Page, Paging, Request, ResourcePath,
    Result, Timestamp,
};
use dispatchd_identity::Member;
use dispatchd_store::{ResourceId, ResourceRecord};

use crate::{Session, session::Need};

pub struct ResourceView {
    pub path: ResourcePath,
    pub layer: Layer,
    pub bytes: u64,
    /// `None` for a file.
    pub record: Option<ResourceRecord>,
    pub standing: String,
    pub hidden_by: Option<Layer>,
    pub shared_with: Vec<String>,
    pub content: Option<String>,
}

pub enum PromptOf<'a> {
    Task(&'a str),
    NextTurn { app: Option<&'a str>, is_public: bool },
}

/// Each unit that the caller has shared, with each party.
type Shares = [(String, String)];

impl Session {
    pub async fn resource_list(
        &self,
        app: Option<&str>,
        layer: Option<Layer>,
        prefix: &str,
        paging: &Paging,
    ) -> Result<Page<ResourceView>> {
        let outlook = self.outlook(app, "resource.list", prefix).await?;
        let (editions, shares) =
            (self.parts().agents.editions(outlook, None).await?, self.shares().await?);
        let wanted = editions.into_iter().filter(|edition| {
            edition.path.as_str().starts_with(prefix)
                && is_within(edition.layer, layer)
                && (layer.is_some() || edition.hidden_by.is_none())
        });
        let keyed = wanted.map(|edition| {
            (format!("{}\t{}\t{}", edition.path, edition.layer as u8, edition.owner()), edition)
        });
        Ok(paging.of(keyed).map(|edition| view(edition, &shares)))
    }

    /// The nearest first.
    pub async fn resource_effective(
        &self,
        app: Option<&str>,
        path: &str,
    ) -> Result<Vec<ResourceView>> {
        let outlook = self.outlook(app, "resource.get", path).await?;
        let (path, shares) = (path.parse::<ResourcePath>()?, self.shares().await?);
        let editions = self.parts().agents.editions(outlook, Some(path.unit())).await?.into_iter();
        match Vec::from_iter(
            editions.filter(|edition| edition.path == path).map(|edition| view(edition, &shares)),
        ) {
            none if none.is_empty() => Err(Code::NotFound
                .because(format!("No layer has {path} in the app {}.", outlook.app.name))),
            views => Ok(views),
        }
    }

    pub async fn resource_get(
        &self,
        app: Option<&str>,
        path: &str,
        layer: Option<Layer>,
        version: Option<i64>,
    ) -> Result<ResourceView> {
        let outlook = self.outlook(app, "resource.get", path).await?;
        if let Some(version) = version {
            return self.version(&self.stored(layer, path)?, Some(version)).await;
        }
        let (edition, text) = self.parts().agents.resource(outlook, &path.parse()?, layer).await?;
        Ok(ResourceView { content: Some(text), ..view(edition, &self.shares().await?) })
    }

    pub async fn resource_change(
        &self,
        layer: Option<Layer>,
        path: &str,
        change: Change<'_>,
        base: Option<i64>,
    ) -> Result<ResourceView> {
        let operation = match change {
            Change::Delete => "resource.delete",
            Change::Restore(_) => "resource.restore",
            Change::Write(_) | Change::Append(_) | Change::Replace { .. } | Change::Enable(_) => {
                "resource.write"
            }
        };
        let layer = layer.unwrap_or(Layer::Personal);
        let audit = self
            .permit(if layer == Layer::Shared { Need::Admin } else { self.own() }, operation, path)
            .await?;
        let path: ResourcePath = path.parse()?;
        let audit = Audit { target: path.to_string(), ..audit };
        let edit = Edit {
            member: &self.caller.member,
            layer,
            path: &path,
            change,
            base,
            call: None,
            audit,
        };
        let version = self.parts().agents.resource_edit(&edit).await?;
        Ok(ResourceView { content: None, ..self.version(&edit.id(), Some(version)).await? })
    }

    /// The newest first.
    pub async fn resource_versions(
        &self,
        layer: Option<Layer>,
        path: &str,
        paging: &Paging,
    ) -> Result<Page<ResourceView>> {
        self.permit(self.own(), "resource.get", path).await?;
        let id = self.stored(layer, path)?;
        self.version(&id, None).await?;
        let versions = self.store().resource_versions(&id).await?.into_iter();
        Ok(paging
            .of(versions.map(|record| ((i64::MAX - record.version).to_string(), record)))
            .map(|record| self.view_of_version(record)))
    }

    pub async fn resource_share(
        &self,
        path: &str,
        party: &str,
        shares: bool,
    ) -> Result<ResourceView> {
        let audit = self
            .permit(self.own(), if shares { "resource.share" } else { "resource.unshare" }, path)
            .await?;
        let is_skill_folder = path
            .trim_end_matches('/')
            .strip_prefix("skills/")
            .is_some_and(|name| !name.contains('/'));
        let path = if is_skill_folder {
            &format!("{}/SKILL.md", path.trim_end_matches('/'))
        } else {
            path
        };
        let id = self.stored(None, path)?;
        let own = self.version(&id, None).await?;
        if own.content.is_none() {
            return Err(Code::NotFound.because(format!("{} has been deleted.", id.path)));
        }
        let party = if shares { self.party(party).await? } else { party.trim().to_owned() };
        if !self.store().resource_share(&id, &party, shares, audit.with("with", &party)).await?
            && !shares
        {
            return Err(Code::NotFound.because(format!("{} is not shared with {party}.", id.path)));
        }
        Ok(ResourceView {
            content: None,
            shared_with: parties(&self.shares().await?, &id.path),
            ..own
        })
    }

    pub async fn prompt_get(&self, of: PromptOf<'_>) -> Result<Vec<Section<'static>>> {
        let agents = &self.parts().agents;
        match of {
            PromptOf::NextTurn { app, is_public } => {
                let app = &self.outlook(app, "prompt.get", "").await?.app.name;
                let chat =
                    is_public.then(|| "any:chat".parse::<Address>()).transpose()?.map(Into::into);
                let request = Request {
                    chat,
                    ..self.request(app.as_str(), MessageId::generate(), None, Vec::new())?
                };
                agents.prompt_parts(&request, &self.caller.member, Timestamp::now()).await
            }
            PromptOf::Task(id) => {
                self.permit(self.own(), "prompt.get", id).await?;
                let found = self.read(id).await?;
                let request = &found.task.request;
                if !request.performer.has_model() {
                    return Err(Code::InvalidInput.because(format!(
                        "The task {} calls no model, so it has no prompt.",
                        request.task
                    )));
                }
                let member =
                    Member::look_up(self.store(), &self.workspace().people, &request.principal)
                        .await?;
                let mut parts =
                    agents.prompt_parts(request, &member, found.task.created_at).await?;
                parts.extend(agents.history_parts(&found).await?);
                Ok(parts)
            }
        }
    }

    pub(crate) fn own(&self) -> Need<'_> {
        Need::AdminOr(Some(&self.principal().subject))
    }

    async fn outlook(
        &self,
        app: Option<&str>,
        operation: &'static str,
        target: &str,
    ) -> Result<Outlook<'_>> {
        self.permit(self.own(), operation, target).await?;
        let (workspace, member) = (self.workspace(), &self.caller.member);
        let app = workspace.app(app.unwrap_or("dispatch"))?;
        member.authorize_app(app).map(|()| Outlook { workspace, app, member, is_public: false })
    }

    fn stored(&self, layer: Option<Layer>, path: &str) -> Result<ResourceId> {
        let owner = match layer {
            None | Some(Layer::Personal) => &self.principal().subject,
            Some(Layer::Shared) => Layer::EVERYONE,
            Some(_) => {
                return Err(
                    Code::InvalidInput.because("Only personal and shared resources have versions.")
                );
            }
        };
        Ok(ResourceId { org: self.org().to_owned(), owner: owner.to_owned(), path: path.parse()? })
    }

    async fn version(&self, id: &ResourceId, version: Option<i64>) -> Result<ResourceView> {
        let (record, content) = self.store().resource_get(id, version).await?.ok_or_else(|| {
            let (scope, version) = (
                Layer::of(&id.owner, &id.owner).as_str(),
                version.map(|n| format!("version {n} of the ")),
            );
            Code::NotFound.because(format!(
                "There is no {}{scope} resource {}.",
                version.unwrap_or_default(),
                id.path
            ))
        })?;
        Ok(ResourceView { content, ..self.view_of_version(record) })
    }

    fn view_of_version(&self, record: ResourceRecord) -> ResourceView {
        let layer = Layer::of(&record.owner, &self.principal().subject);
        let edition = Edition {
            path: record.path.clone(),
            layer,
            source: Source::Stored(record),
            hidden_by: None,
        };
        ResourceView { standing: String::new(), ..view(edition, &[]) }
    }

    async fn shares(&self) -> Result<Vec<(String, String)>> {
        self.store().resource_shares(self.org(), &self.principal().subject).await
    }

    /// A misspelt name must not look like a share.
    pub(crate) async fn party(&self, given: &str) -> Result<String> {
        let Some(group) = given.trim().strip_prefix(GROUP_PREFIX) else {
            return Ok(self.member(given).await?.principal.subject);
        };
        let is_declared =
            self.own_files().is_some_and(|files| files.people.groups.contains_key(group));
        if !is_declared && self.store().group_members(self.org(), group).await?.is_empty() {
            return Err(Code::NotFound.because(format!("There is no group named {group:?}.")));
        }
        Ok(format!("{GROUP_PREFIX}{group}"))
    }
}

fn view(edition: Edition<'_>, shares: &Shares) -> ResourceView {
    let (bytes, standing) = (edition.bytes(), edition.standing());
    let Edition { path, layer, source, hidden_by } = edition;
    let shared_with = if layer == Layer::Personal { parties(shares, &path) } else { Vec::new() };
    let record = if let Source::Stored(record) = source { Some(record) } else { None };
    ResourceView { path, layer, bytes, record, standing, hidden_by, shared_with, content: None }
}

fn parties(shares: &Shares, path: &ResourcePath) -> Vec<String> {
    shares.iter().filter(|(unit, _)| unit == path.unit()).map(|(_, party)| party.clone()).collect()
}
