//! What waits for the reader's decision, and what has been decided.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::Session;
use dispatchd_agents::ApprovalView;
use dispatchd_domain::{Page, Paging, Result};

use crate::{
    shell::Shell,
    show::{
        Markup,
        pause::{pause, resolve},
    },
    visit::{Visit, page},
};

#[derive(Template)]
#[template(path = "approvals.html")]
struct ApprovalsPage<'a> {
    v: &'a Visit,
    shell: Shell,
    /// Each with its card, if it is open.
    approvals: Vec<(ApprovalView, Option<Markup>)>,
    next: Option<String>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/approvals", "Approvals").await?);
    let Page { items, next } = match (v.query.given("id"), v.query.text("show")) {
        (Some(id), _) => Page { items: vec![session.approval_get(id).await?], next: None },
        (None, "") => session.approvals_to_decide(&v.paging()).await?,
        (None, "open") => session.approval_list(true, &v.paging()).await?,
        (None, "all") => session.approval_list(false, &v.paging()).await?,
        (None, _) => return Err(v.query.wrong("show")),
    };
    let with_card = |view: ApprovalView| {
        let card = view
            .record
            .ending()
            .is_none()
            .then(|| pause(v, &view.record.pause, &view.record.requester, &v.here()));
        card.transpose().map(|card| (view, card))
    };
    page(&ApprovalsPage {
        v,
        shell,
        approvals: items.into_iter().map(with_card).collect::<Result<_>>()?,
        next,
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    resolve(v).await.map(|done| v.done(done))
}

/// Counted up to 100.
pub(crate) async fn waiting_for(session: &Session) -> Result<usize> {
    Ok(session.approvals_to_decide(&Paging { size: 100, after: None }).await?.items.len())
}
