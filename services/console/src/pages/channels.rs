//! Channels, and what is on its way to them.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::ChannelView;
use dispatchd_channels::{Finding, Grade};
use dispatchd_domain::{Page, Result};
use dispatchd_store::{Health, ParcelRecord, ParcelState, Parked};

use crate::{
    shell::Shell,
    visit::{ALL, Visit, page},
};

#[derive(Template)]
#[template(path = "settings/channels.html")]
struct ChannelsPage<'a> {
    v: &'a Visit,
    shell: Shell,
    channels: Vec<ChannelView>,
    findings: Vec<Finding>,
    deliveries: Page<ParcelRecord>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    show_with(v, Vec::new()).await
}

async fn show_with(v: &Visit, findings: Vec<Finding>) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Channels").await?);
    let state = match v.query.text("state") {
        "" => None,
        "pending" => Some(ParcelState::Pending),
        "parked" => Some(ParcelState::Parked),
        _ => return Err(v.query.wrong("state")),
    };
    let channels = session.channel_list(&ALL).await?.items;
    page(&ChannelsPage {
        v,
        shell,
        channels,
        findings,
        deliveries: session.delivery_list(None, state, &v.paging()).await?,
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (session, form) = (v.session()?, &v.form);
    let parked = Parked { id: Some(form.text("id").to_owned()), channel: None };
    match v.deed() {
        "test" => show_with(v, session.channel_test(form.text("name"), false).await?).await,
        "retry" => {
            session.deliveries_retry(parked).await.map(|_| v.done("It will be tried again."))
        }
        "discard" => session.deliveries_discard(parked).await.map(|()| v.done("It is discarded.")),
        _ => Err(form.wrong("do")),
    }
}

/// A word for its state, and what there is to say of that.
fn health(ChannelView { listed, .. }: &ChannelView) -> (&'static str, &str) {
    match (&listed.channel, listed.record.as_ref().and_then(|record| record.health.as_ref())) {
        (Err(error), _) => ("failing", &error.message),
        (_, Some(Health::Failing(cause))) => ("failing", cause),
        (_, Some(Health::Listening(detail))) => ("listening", detail),
        (_, None) => ("idle", ""),
    }
}

fn grade(finding: &Finding) -> (&'static str, &'static str) {
    match finding.grade {
        Grade::Ok => ("good", "ok"),
        Grade::Warning => ("wait", "warning"),
        Grade::Failed => ("bad", "failed"),
    }
}
