//! Letting in `dispatchd login` and `dispatchd connect`.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_domain::{Result, Scope};
use dispatchd_store::Device;

use super::{connections::DonePage, consent::meaning};
use crate::visit::{Visit, page};

#[derive(Template)]
#[template(path = "door/device.html")]
struct DevicePage<'a> {
    v: &'a Visit,
    email: &'a str,
    /// `None` until a code has been typed.
    device: Option<Device>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let Some(code) = v.query.given("code").filter(|_| v.deed().is_empty()) else {
        return ask_for_code(v).await;
    };
    match v.session()?.device_get(code).await {
        Ok(device) => {
            page(&DevicePage { v, email: &v.session()?.principal().subject, device: Some(device) })
        }
        Err(error) => v.again(error, |v| Box::pin(ask_for_code(v))).await,
    }
}

async fn ask_for_code(v: &Visit) -> Result<HttpResponse> {
    page(&DevicePage { v, email: &v.session()?.principal().subject, device: None })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let is_allowed = v.deed() == "allow";
    v.session()?.device_decide(v.query.text("code"), is_allowed).await?;
    page(&DonePage {
        title: if is_allowed { "It is allowed" } else { "It is denied" }.to_owned(),
        text: "You can go back to your terminal.",
    })
}

fn meanings(device: &Device) -> Vec<&'static str> {
    let scopes =
        device.wish.scopes.split(' ').flat_map(str::parse::<Scope>).map(|scope| meaning(&scope));
    device
        .wish
        .resource
        .is_none()
        .then_some("Use every app that you can")
        .into_iter()
        .chain(scopes)
        .collect()
}
