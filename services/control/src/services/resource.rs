use dispatchd_admin::{PromptOf, ResourceView};
use dispatchd_agents::{Change, Section};
use dispatchd_domain::{Layer, Result};
use tonic::Request;

use super::{Api, Reply};
use crate::{
    v1::{self, resource_service_server::ResourceService},
    wire::{given, number, page, paging, time, unknown_value},
};

#[tonic::async_trait]
impl ResourceService for Api {
    async fn list_resources(
        &self,
        request: Request<v1::ListResourcesRequest>,
    ) -> Reply<v1::ListResourcesResponse> {
        self.answer(request, |session, list| async move {
            let paging = paging(list.page_size, &list.page_token)?;
            let listed = session
                .resource_list(given(&list.app), layer(list.layer)?, &list.prefix, &paging)
                .await?;
            let (resources, next_page_token) = page(listed, resource);
            Ok(v1::ListResourcesResponse { resources, next_page_token })
        })
        .await
    }

    async fn get_resource(&self, request: Request<v1::GetResourceRequest>) -> Reply<v1::Resource> {
        self.answer(request, |session, get| async move {
            let version = Some(get.version).filter(|version| *version != 0);
            session
                .resource_get(given(&get.app), &get.path, layer(get.layer)?, version)
                .await
                .map(resource)
        })
        .await
    }

    async fn get_effective_resource(
        &self,
        request: Request<v1::GetEffectiveResourceRequest>,
    ) -> Reply<v1::GetEffectiveResourceResponse> {
        self.answer(request, |session, get| async move {
            let views = session.resource_effective(given(&get.app), &get.path).await?;
            Ok(v1::GetEffectiveResourceResponse {
                resources: views.into_iter().map(resource).collect(),
            })
        })
        .await
    }

    async fn write_resource(
        &self,
        request: Request<v1::WriteResourceRequest>,
    ) -> Reply<v1::Resource> {
        self.answer(request, |session, write| async move {
            let change = if write.append {
                Change::Append(&write.content)
            } else {
                Change::Write(&write.content)
            };
            session
                .resource_change(layer(write.layer)?, &write.path, change, write.base_version)
                .await
                .map(resource)
        })
        .await
    }

    async fn delete_resource(
        &self,
        request: Request<v1::DeleteResourceRequest>,
    ) -> Reply<v1::Resource> {
        self.answer(request, |session, delete| async move {
            session
                .resource_change(layer(delete.layer)?, &delete.path, Change::Delete, None)
                .await
                .map(resource)
        })
        .await
    }

    async fn list_resource_versions(
        &self,
        request: Request<v1::ListResourceVersionsRequest>,
    ) -> Reply<v1::ListResourceVersionsResponse> {
        self.answer(request, |session, list| async move {
            let paging = paging(list.page_size, &list.page_token)?;
            let (versions, next_page_token) = page(
                session.resource_versions(layer(list.layer)?, &list.path, &paging).await?,
                resource,
            );
            Ok(v1::ListResourceVersionsResponse { versions, next_page_token })
        })
        .await
    }

    async fn restore_resource(
        &self,
        request: Request<v1::RestoreResourceRequest>,
    ) -> Reply<v1::Resource> {
        self.answer(request, |session, restore| async move {
            session
                .resource_change(
                    layer(restore.layer)?,
                    &restore.path,
                    Change::Restore(restore.version),
                    None,
                )
                .await
                .map(resource)
        })
        .await
    }

    async fn share_resource(
        &self,
        request: Request<v1::ShareResourceRequest>,
    ) -> Reply<v1::Resource> {
        self.answer(request, |session, share| async move {
            session.resource_share(&share.path, &share.party, !share.revoke).await.map(resource)
        })
        .await
    }

    async fn get_prompt(
        &self,
        request: Request<v1::GetPromptRequest>,
    ) -> Reply<v1::GetPromptResponse> {
        self.answer(request, |session, get| async move {
            let next = PromptOf::NextTurn { app: given(&get.app), is_public: get.shared_chat };
            let parts =
                session.prompt_get(given(&get.task_id).map_or(next, PromptOf::Task)).await?;
            Ok(v1::GetPromptResponse { parts: parts.into_iter().map(part).collect() })
        })
        .await
    }
}

fn layer(number: i32) -> Result<Option<Layer>> {
    Ok(match v1::Layer::try_from(number).map_err(|_| unknown_value("layer"))? {
        v1::Layer::Unspecified => None,
        v1::Layer::Received => Some(Layer::Received),
        v1::Layer::Workspace => Some(Layer::Workspace),
        v1::Layer::App => Some(Layer::App),
        v1::Layer::Shared => Some(Layer::Shared),
        v1::Layer::Personal => Some(Layer::Personal),
    })
}

fn on_the_wire(layer: Option<Layer>) -> i32 {
    match layer {
        None => v1::Layer::Unspecified,
        Some(Layer::Received) => v1::Layer::Received,
        Some(Layer::Workspace) => v1::Layer::Workspace,
        Some(Layer::App) => v1::Layer::App,
        Some(Layer::Shared) => v1::Layer::Shared,
        Some(Layer::Personal) => v1::Layer::Personal,
    }
    .into()
}

fn resource(view: ResourceView) -> v1::Resource {
    let common = v1::Resource {
        path: view.path.to_string(),
        layer: on_the_wire(Some(view.layer)),
        size_bytes: number(view.bytes),
        standing: view.standing,
        hidden_by: on_the_wire(view.hidden_by),
        shared_with: view.shared_with,
        content: view.content.unwrap_or_default(),
        ..v1::Resource::default()
    };
    let Some(record) = view.record else { return common };
    v1::Resource {
        owner: record.owner,
        version: record.version,
        deleted: record.bytes.is_none(),
        author: record.author,
        update_time: Some(time(record.created_at)),
        ..common
    }
}

fn part(section: Section<'_>) -> v1::PromptPart {
    v1::PromptPart {
        layer: on_the_wire(section.layer),
        size_bytes: number(section.text.len()),
        tokens: number(section.tokens()),
        name: section.name.into_owned(),
        text: section.text.into_owned(),
    }
}
