//! Skills as prompts, and resources as resources.

use dispatchd_agents::Outlook;
use dispatchd_domain::{Code, Layer, ResourcePath, Result, Scope, abridge, percent_encoded};
use dispatchd_workspace::{App, Template};
use rmcp::model::{
    GetPromptResult, JsonObject, Prompt, PromptArgument, PromptMessage, Resource, ResourceContents,
    Role,
};

use super::Surface;

const SCHEME: &str = "dispatchd://";

struct Skill<'a> {
    name: String,
    description: String,
    outlook: Outlook<'a>,
    path: ResourcePath,
}

impl Surface {
    pub(super) async fn prompts(&self) -> Result<Vec<Prompt>> {
        let request = || {
            PromptArgument::new("request")
                .with_description("What to use it for.")
                .with_required(false)
        };
        Ok(self
            .skills()
            .await?
            .into_iter()
            .map(|skill| Prompt::new(skill.name, Some(skill.description), Some(vec![request()])))
            .collect())
    }

    pub(super) async fn prompt(
        &self,
        name: &str,
        arguments: &JsonObject,
    ) -> Result<GetPromptResult> {
        self.require(Scope::McpRead)?;
        let skill = self.skills().await?.into_iter().find(|skill| skill.name == name);
        let skill = skill.ok_or_else(|| {
            Code::NotFound.because(format!("There is no prompt named {:?}.", abridge(name, 80)))
        })?;
        let (_, text) = self.gateway.agents.resource(skill.outlook, &skill.path, None).await?;
        let given = arguments
            .values()
            .map(|value| Template::text_of(value).into_owned())
            .filter(|text| !text.is_empty());
        let text =
            Vec::from_iter([text.trim_end().to_owned()].into_iter().chain(given)).join("\n\n");
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, text)])
            .with_description(skill.description))
    }

    pub(super) async fn resources(&self) -> Result<Vec<Resource>> {
        let mut listed = self.views()?;
        for (outlook, has_common) in self.outlooks() {
            for edition in self.gateway.agents.editions(outlook, None).await? {
                let uri = uri_of(outlook.app, &edition.path);
                if edition.hidden_by.is_none()
                    && (has_common || edition.layer == Layer::App)
                    && listed.last().is_none_or(|last| last.uri != uri)
                {
                    let resource = Resource::new(uri, edition.path.as_str()).with_description(
                        format!("Of {}: {}.", outlook.app.name, edition.standing()),
                    );
                    listed.push(
                        resource
                            .with_mime_type(media_type(&edition.path))
                            .with_size(edition.bytes()),
                    );
                }
            }
        }
        Ok(listed)
    }

    pub(super) async fn resource(&self, uri: &str) -> Result<ResourceContents> {
        if uri.starts_with(super::views::SCHEME) {
            return self.view(uri);
        }
        self.require(Scope::McpRead)?;
        let named = || {
            let (app, path) = uri.strip_prefix(SCHEME)?.split_once('/')?;
            let (outlook, _) =
                self.outlooks().find(|(outlook, _)| outlook.app.name.as_str() == app)?;
            Some((
                outlook,
                percent_encoding::percent_decode_str(path).decode_utf8().ok()?.parse().ok()?,
            ))
        };
        let (outlook, path) = named().ok_or_else(|| {
            Code::NotFound.because(format!("There is no resource {:?}.", abridge(uri, 200)))
        })?;
        let (_, text) = self.gateway.agents.resource(outlook, &path, None).await?;
        Ok(ResourceContents::text(text, uri).with_mime_type(media_type(&path)))
    }

    async fn skills(&self) -> Result<Vec<Skill<'_>>> {
        let mut skills = Vec::new();
        for (outlook, has_common) in self.outlooks() {
            for (path, layer, description) in self.gateway.agents.skills(outlook).await? {
                let name = if has_common {
                    path.name().to_owned()
                } else {
                    format!("{}__{}", outlook.app.name, path.name())
                };
                skills.extend((has_common || layer == Layer::App).then_some(Skill {
                    name,
                    description,
                    outlook,
                    path,
                }));
            }
        }
        Ok(skills)
    }

    /// Each app's, and whether to list there what all apps have in common.
    fn outlooks(&self) -> impl Iterator<Item = (Outlook<'_>, bool)> {
        let reader = self.member.iter().filter(|_| self.scopes.contains(&Scope::McpRead));
        reader.flat_map(move |member| {
            let outlook = move |app| Outlook {
                workspace: &self.revision.workspace,
                app,
                member,
                is_public: false,
            };
            self.apps().map(move |app| (outlook(app), self.app.is_some() || app.name.is_dispatch()))
        })
    }
}

fn uri_of(app: &App, path: &ResourcePath) -> String {
    format!(
        "{SCHEME}{}/{}",
        app.name,
        Vec::from_iter(path.as_str().split('/').map(percent_encoded)).join("/")
    )
}

/// They are all text.
fn media_type(path: &ResourcePath) -> &'static str {
    mime_guess::from_path(path.as_str())
        .first_raw()
        .filter(|kind| kind.starts_with("text/") || kind.ends_with("json"))
        .unwrap_or("text/plain")
}
