//! Secrets, their grants, and agents' requests for them. No value is ever shown.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::{SecretRef, SecretView};
use dispatchd_domain::{Page, Result};
use dispatchd_store::GrantRequest;

use crate::{
    shell::Shell,
    visit::{ALL, Visit, page},
};

#[derive(Template)]
#[template(path = "settings/secrets.html")]
struct SecretsPage<'a> {
    v: &'a Visit,
    shell: Shell,
    requests: Vec<GrantRequest>,
    secrets: Page<SecretView>,
    apps: Vec<&'a str>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Secrets").await?);
    let requests = session.grant_request_list(&ALL).await?.items;
    page(&SecretsPage {
        v,
        shell,
        requests,
        secrets: session.secret_list(&v.paging()).await?,
        apps: session.workspace().app_names(),
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (session, form) = (v.session()?, &v.form);
    let (name, app) = (form.text("name"), form.text("app"));
    let secret = SecretRef { name, owner: form.given("owner") };
    Ok(v.done(match v.deed() {
        "set" => {
            let origins = Vec::from_iter(
                form.text("origins")
                    .split([',', ' '])
                    .filter(|origin| !origin.is_empty())
                    .map(str::to_owned),
            );
            format!(
                "{} is stored.",
                session.secret_set(secret, form.raw("value"), &origins).await?.name
            )
        }
        "grant" => session
            .secret_grant(secret, app)
            .await
            .map(|_| format!("{name} is granted to {app}."))?,
        "revoke" => session
            .secret_revoke(secret, app)
            .await
            .map(|_| format!("{app} may no longer use {name}."))?,
        "deny" => session
            .grant_request_deny(name, app)
            .await
            .map(|()| "The request is denied.".to_owned())?,
        "delete" => session.secret_delete(secret).await.map(|()| format!("{name} is deleted."))?,
        _ => return Err(form.wrong("do")),
    }))
}
