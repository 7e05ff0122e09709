//! `resources` and `prompt`.

use dispatchd_control::v1;
use dispatchd_domain::Result;

use super::{
    Api, EVERY, got,
    table::{Row, aligned, time, word},
};
use crate::{
    cli::resources::{Prompt, Resource, ResourceFilter, Resources, Scope, Share},
    input, output,
    settings::Settings,
};

pub(super) async fn run(settings: &Settings, verb: Resources) -> Result<()> {
    // Read first, so that the data folder is not held while someone types.
    let content =
        if matches!(verb, Resources::Write { .. }) { input::text("-")? } else { String::new() };
    Api::with(settings, async |api| perform(api, verb, content).await).await
}

async fn perform(api: &Api<'_>, verb: Resources, content: String) -> Result<()> {
    let (mut resources, organization) = (api.grpc.resources(), api.org());
    let (changed, how) = match verb {
        Resources::List(filter) => return list(api, &filter).await,
        Resources::Versions(resource) => return versions(api, &resource).await,
        Resources::Share(with) => return share(api, with, false).await,
        Resources::Unshare(with) => return share(api, with, true).await,
        Resources::Read { resource: Resource { path, scope }, app, version } => {
            let (app, version) = (app.app.unwrap_or_default(), version.unwrap_or_default());
            let read = got(resources
                .get_resource(v1::GetResourceRequest {
                    organization,
                    path,
                    app,
                    layer: layer(scope),
                    version,
                })
                .await)?;
            return api.tell(&read, read.content.strip_suffix('\n').unwrap_or(&read.content));
        }
        Resources::Effective { path, app } => {
            let get = v1::GetEffectiveResourceRequest {
                organization,
                path,
                app: app.app.unwrap_or_default(),
            };
            let copies = got(resources.get_effective_resource(get).await)?.resources;
            return api.list(EVERY, async |_, _| Ok((copies.clone(), String::new()))).await;
        }
        Resources::Write { resource: Resource { path, scope }, append } => (
            resources
                .write_resource(v1::WriteResourceRequest {
                    organization,
                    path,
                    layer: layer(scope),
                    content,
                    append,
                    base_version: None,
                })
                .await,
            "saved",
        ),
        Resources::Delete(Resource { path, scope }) => (
            resources
                .delete_resource(v1::DeleteResourceRequest {
                    organization,
                    path,
                    layer: layer(scope),
                })
                .await,
            "deleted",
        ),
        Resources::Restore { resource: Resource { path, scope }, version } => (
            resources
                .restore_resource(v1::RestoreResourceRequest {
                    organization,
                    path,
                    layer: layer(scope),
                    version,
                })
                .await,
            "restored",
        ),
    };
    let changed = got(changed)?;
    let whose = if changed.owner.is_empty() { "everyone" } else { &changed.owner };
    api.tell(
        &changed,
        format_args!("{} is {how} for {whose}, as version {}.", changed.path, changed.version),
    )
}

async fn list(api: &Api<'_>, filter: &ResourceFilter) -> Result<()> {
    api.list(EVERY, async |page_size, page_token| {
        let list = v1::ListResourcesRequest {
            organization: api.org(),
            page_size,
            page_token,
            app: filter.app.app.clone().unwrap_or_default(),
            layer: layer(filter.scope),
            prefix: filter.prefix.clone().unwrap_or_default(),
        };
        got(api.grpc.resources().list_resources(list).await)
            .map(|page| (page.resources, page.next_page_token))
    })
    .await
}

async fn versions(api: &Api<'_>, Resource { path, scope }: &Resource) -> Result<()> {
    api.list(EVERY, async |page_size, page_token| {
        let list = v1::ListResourceVersionsRequest {
            organization: api.org(),
            path: path.clone(),
            layer: layer(*scope),
            page_size,
            page_token,
        };
        got(api.grpc.resources().list_resource_versions(list).await)
            .map(|page| (page.versions, page.next_page_token))
    })
    .await
}

async fn share(api: &Api<'_>, Share { path, who }: Share, revoke: bool) -> Result<()> {
    let shared = got(api
        .grpc
        .resources()
        .share_resource(v1::ShareResourceRequest {
            organization: api.org(),
            path,
            party: who,
            revoke,
        })
        .await)?;
    let parties = if shared.shared_with.is_empty() {
        "nobody".to_owned()
    } else {
        shared.shared_with.join(", ")
    };
    api.tell(&shared, format_args!("{} is shared with {parties}.", shared.path))
}

pub(super) async fn prompt(
    api: &Api<'_>,
    Prompt { app, shared_chat, task, full }: Prompt,
) -> Result<()> {
    let get = v1::GetPromptRequest {
        organization: api.org(),
        app: app.unwrap_or_default(),
        shared_chat,
        task_id: task.unwrap_or_default(),
    };
    let prompt = got(api.grpc.resources().get_prompt(get).await)?;
    if api.settings.json {
        return api.tell(&prompt, "");
    }
    for part in prompt.parts.iter().filter(|_| full) {
        output::result(format_args!("--- {} ---\n{}\n", part.name, part.text))?;
    }
    let sum = |size: fn(&v1::PromptPart) -> i64| prompt.parts.iter().map(size).sum();
    let total = v1::PromptPart {
        name: "total".to_owned(),
        size_bytes: sum(|part| part.size_bytes),
        tokens: sum(|part| part.tokens),
        ..v1::PromptPart::default()
    };
    let rows = prompt.parts.iter().chain([&total]).map(|part| {
        vec![
            part.name.clone(),
            layer_name(part.layer()),
            part.size_bytes.to_string(),
            format!("~{}", part.tokens),
        ]
    });
    aligned(
        [["PART", "LAYER", "BYTES", "TOKENS"].map(str::to_owned).into()].into_iter().chain(rows),
    )
}

fn layer(scope: Option<Scope>) -> i32 {
    match scope {
        None => v1::Layer::Unspecified,
        Some(Scope::Personal) => v1::Layer::Personal,
        Some(Scope::Shared) => v1::Layer::Shared,
        Some(Scope::Workspace) => v1::Layer::Workspace,
        Some(Scope::Received) => v1::Layer::Received,
    }
    .into()
}

pub(super) fn layer_name(layer: v1::Layer) -> String {
    word(layer.as_str_name(), "LAYER_")
}

impl Row for v1::Resource {
    const PLURAL: &str = "resources";
    const HEAD: &[&str] =
        &["PATH", "LAYER", "VERSION", "BYTES", "AUTHOR", "CHANGED", "SHARED WITH", "USE"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.path.clone(),
            layer_name(self.layer()),
            if self.version == 0 { String::new() } else { self.version.to_string() },
            if self.deleted { "deleted".to_owned() } else { self.size_bytes.to_string() },
            self.author.clone(),
            time(self.update_time),
            self.shared_with.join(" "),
            self.standing.clone(),
        ]
    }
}
