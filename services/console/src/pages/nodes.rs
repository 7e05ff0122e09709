//! The servers that are running, and the workspace that each has loaded.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::{WorkspaceStatus, summary};
use dispatchd_domain::Result;
use dispatchd_store::NodeReport;

use crate::{
    shell::Shell,
    visit::{ALL, Visit, page},
};

#[derive(Template)]
#[template(path = "settings/nodes.html")]
struct NodesPage<'a> {
    v: &'a Visit,
    shell: Shell,
    summary: String,
    status: WorkspaceStatus,
    nodes: Vec<NodeReport>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Nodes").await?);
    let status = session.workspace_get().await?;
    page(&NodesPage {
        v,
        shell,
        summary: summary(&status.revision.workspace),
        status,
        nodes: session.node_list(&ALL).await?.items,
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    match v.deed() {
        "resume" => v.session()?.work_resume().await.map(|_| v.done("Work goes on.")),
        _ => Err(v.form.wrong("do")),
    }
}
