use std::{collections::BTreeSet, sync::Arc};

use dispatchd_admin::{AppView, Invocation, WorkspaceStatus};
use dispatchd_store::NodeReport;
use dispatchd_workspace::Action;
use tonic::Request;

use super::{Api, Reply, task::whole_task};
use crate::{
    v1::{self, agent_service_server::AgentService},
    wire::{given, page, paging, texts, time},
};

#[tonic::async_trait]
impl AgentService for Api {
    async fn list_apps(
        &self,
        request: Request<v1::ListAppsRequest>,
    ) -> Reply<v1::ListAppsResponse> {
        self.answer(request, |session, list| async move {
            let (apps, next_page_token) =
                page(session.app_list(&paging(list.page_size, &list.page_token)?), app);
            Ok(v1::ListAppsResponse { apps, next_page_token })
        })
        .await
    }

    async fn get_app(&self, request: Request<v1::GetAppRequest>) -> Reply<v1::App> {
        self.answer(request, |session, get| async move { session.app_get(&get.name).map(app) })
            .await
    }

    async fn invoke(&self, request: Request<v1::InvokeRequest>) -> Reply<v1::Task> {
        self.answer(request, |session, invoke| async move {
            let invocation = Invocation {
                app: &invoke.app,
                text: invoke.text,
                context: given(&invoke.context_id),
                message: given(&invoke.message_id),
                wait: !invoke.return_immediately,
            };
            Ok(whole_task(&session.invoke(invocation).await?))
        })
        .await
    }

    async fn list_nodes(
        &self,
        request: Request<v1::ListNodesRequest>,
    ) -> Reply<v1::ListNodesResponse> {
        self.answer(request, |session, list| async move {
            let listed = session.node_list(&paging(list.page_size, &list.page_token)?).await?;
            let (nodes, next_page_token) = page(listed, node);
            Ok(v1::ListNodesResponse { nodes, next_page_token })
        })
        .await
    }

    async fn get_workspace(
        &self,
        request: Request<v1::GetWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        self.answer(
            request,
            |session, _| async move { session.workspace_get().await.map(workspace) },
        )
        .await
    }

    async fn reload_workspace(
        &self,
        request: Request<v1::ReloadWorkspaceRequest>,
    ) -> Reply<v1::Workspace> {
        self.answer(
            request,
            |session, _| async move { session.workspace_reload().await.map(workspace) },
        )
        .await
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> Reply<v1::ResumeResponse> {
        self.answer(request, |session, _| async move {
            Ok(v1::ResumeResponse { was_paused: session.work_resume().await? })
        })
        .await
    }
}

fn app(AppView { app, actions, card }: AppView) -> v1::App {
    v1::App {
        name: app.name.to_string(),
        description: app.description.clone(),
        model: app.model.clone(),
        actions: actions.into_iter().map(action).collect(),
        card_json: card.map(|card| card.to_string()).unwrap_or_default(),
    }
}

fn action(action: Arc<Action>) -> v1::Action {
    v1::Action {
        name: action.name.clone(),
        description: action.description.clone(),
        input_schema_json: action.input.json().to_string(),
        read_only: action.read_only,
        idempotent: action.idempotent,
        secrets: texts(BTreeSet::from_iter(action.needs().flat_map(|need| &need.names))),
    }
}

fn node(report: NodeReport) -> v1::Node {
    v1::Node {
        id: report.id,
        host: report.host,
        version: report.version,
        start_time: Some(time(report.started_at)),
        revision: report.revision,
        reload_error: report.reload_error.unwrap_or_default(),
        master_keys: report.master_keys,
        roles: texts(report.roles.names()),
        stopping: report.is_stopping,
    }
}

fn workspace(
    WorkspaceStatus { revision, reload_error, is_paused }: WorkspaceStatus,
) -> v1::Workspace {
    let (workspace, count) =
        (&revision.workspace, |count: usize| count.try_into().unwrap_or(i32::MAX));
    v1::Workspace {
        name: workspace.name.clone(),
        revision: workspace.revision.clone(),
        app_count: count(workspace.apps.len()),
        action_count: count(workspace.action_count()),
        reload_error: reload_error.unwrap_or_default(),
        paused: is_paused,
    }
}
