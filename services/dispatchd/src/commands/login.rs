use dispatchd_control::{error_of, to_json, v1};
use dispatchd_domain::{Code, Result};
use dispatchd_store::private_file;
use serde_json::json;

use crate::{
    device::Issuer,
    input,
    login::Remote,
    output,
    server::{Place, Server},
    settings::{Settings, base_url},
};

/// Nothing is stored unless the server accepts the token.
pub(super) async fn login(
    settings: &Settings,
    grpc_url: Option<String>,
    stray: &[String],
) -> Result<()> {
    input::refuse_in_arguments("The token", stray)?;
    let (file, given) = (settings.require_login_file()?, settings.given.clone());
    if let Some(url) = grpc_url
        .as_ref()
        .or(given.url.as_ref())
        .filter(|_| given.token.is_none() && (grpc_url.is_some() || given.grpc_url.is_none()))
    {
        let url = base_url("The server's URL", url)?;
        match Issuer::at(&url).await {
            Ok(issuer) => return in_a_browser(settings, &issuer, url).await,
            Err(error) => output::progress(format_args!(
                "No sign-in by browser: {error}\nThe address is taken for that of the admin API."
            )),
        }
    }
    let grpc_url = grpc_url.or(given.grpc_url.clone()).ok_or_else(|| {
        Code::InvalidInput
            .because("Name the server, as in `dispatchd login https://agents.example.com`.")
    })?;
    let grpc_url = base_url("The admin API's URL", &grpc_url)?;
    let token = match &given.token {
        Some(token) => token.clone(),
        None => input::secret("The token")?.expose().to_owned(),
    };
    let remote = Remote { grpc_url: Some(grpc_url.clone()), token: Some(token), ..given };
    let server = Server { remote, place: Place::Elsewhere };
    let caller = server.admin(None).await?.identity().get_caller(v1::GetCallerRequest {}).await;
    let caller = caller.map_err(error_of)?.into_inner();

    let mut remote = server.remote;
    remote.url = remote.url.or(Some(caller.public_url.clone()).filter(|url| !url.is_empty()));
    remote.save(&file)?;
    if remote.url.is_none() {
        output::progress(
            "warning: `invoke` and `action` need the HTTP address too. Log in with --server-url for those.",
        );
    }
    if settings.json {
        return output::json(&to_json(&caller)?);
    }
    output::result(format_args!(
        "Logged in to {grpc_url} as {} of {}. Commands now use that server, unless you give -w.",
        caller.member.unwrap_or_default().subject,
        caller.organization
    ))
}

async fn in_a_browser(settings: &Settings, issuer: &Issuer, url: String) -> Result<()> {
    let answer = issuer.token("dispatchd", "", "").await?;
    let scheme = if url.starts_with("https:") { "https" } else { "http" };
    let named = answer["grpc_address"].as_str().map(|address| format!("{scheme}://{address}"));
    let (token, given) =
        (answer["access_token"].as_str().map(str::to_owned), settings.given.clone());
    let remote = Remote {
        url: Some(url.clone()),
        grpc_url: given.grpc_url.clone().or(named),
        token,
        ..given
    };
    remote.save(&settings.require_login_file()?)?;
    if remote.grpc_url.is_none() {
        output::progress(
            "warning: the admin commands need the admin API's address too. Log in with --grpc-url for those.",
        );
    }
    match settings.json {
        true => output::json(&json!({ "url": url, "grpcUrl": remote.grpc_url })),
        false => output::result(format_args!(
            "Logged in to {url}. Commands now use that server, unless you give -w."
        )),
    }
}

pub(super) fn logout(settings: &Settings) -> Result<()> {
    let removed = private_file::remove(&settings.require_login_file()?)?;
    match (settings.json, removed) {
        (true, _) => output::json(&json!({ "loggedOut": removed })),
        (false, true) => output::result("Logged out. The token works until it is revoked."),
        (false, false) => output::result("No login is stored."),
    }
}
