//! Becoming a provider's client.
//!
//! A registration serves one sign-in and lasts as long as its tokens. So none goes stale when our address changes or the
//! provider forgets it, which a browser that never comes back would not tell us.

use dispatchd_domain::{Code, Result};
use dispatchd_net::{OAuthClient, Request, Url, lists};
use dispatchd_workspace::is_loopback;
use serde_json::{Value, json};

use crate::{
    Account, CALLBACK_PATH,
    discover::Discovery,
    exchange::Client,
    web::{complaint, odd, secure},
};

pub const DOCUMENT_PATH: &str = "/oauth/client.json";

/// What we tell a provider of ourselves. Its address is our id where we cannot register.
pub fn client_document(home: &str) -> Value {
    let mut document = registration(home);
    document["client_id"] = format!("{home}{DOCUMENT_PATH}").into();
    document
}

fn registration(home: &str) -> Value {
    json!({
        "client_name": "dispatchd",
        "redirect_uris": [format!("{home}{CALLBACK_PATH}")],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": if Url::parse(home).is_ok_and(|home| is_loopback(&home)) { "native" } else { "web" },
    })
}

impl Account {
    /// Registering comes before the document, which a provider cannot fetch from a private network.
    pub(crate) async fn client(
        &self,
        home: &str,
        Discovery { metadata, resource, .. }: &Discovery,
    ) -> Result<Client> {
        let (provision, token_url) =
            (self.provision()?, metadata["token_endpoint"].as_str().unwrap_or_default());
        let client = |id: String| Client {
            id,
            secret: None,
            is_in_form: provision.is_in_form || OAuthClient::must_use_form(metadata),
            token_url: token_url.to_owned(),
            resource: resource.clone(),
        };
        secure(token_url, "token endpoint")?;
        match (&provision.client_id, metadata["registration_endpoint"].as_str()) {
            (Some(id), _) => Ok(client(id.clone())),
            (None, Some(endpoint)) => {
                let mut asked = registration(home);
                let methods = &metadata["token_endpoint_auth_methods_supported"];
                let method = ["none", "client_secret_basic", "client_secret_post"].into_iter().find(|method| lists(methods, method));
                asked["token_endpoint_auth_method"] = method.unwrap_or("client_secret_basic").into();
                let (status, given) = self.ask(Request::post_json(secure(endpoint, "registration endpoint")?, &asked)).await?;
                let id = given["client_id"].as_str().filter(|_| status.is_success());
                let id = id.ok_or_else(|| odd(format!("its provider did not register us ({})", complaint(status, &given))))?;
                let method = given["token_endpoint_auth_method"].as_str().or(method);
                let secret = given["client_secret"].as_str().filter(|_| method != Some("none")).map(str::to_owned);
                Ok(Client { secret, is_in_form: method == Some("client_secret_post"), ..client(id.to_owned()) })
            }
            (None, None) if metadata["client_id_metadata_document_supported"] == true && home.starts_with("https:") => {
                Ok(client(format!("{home}{DOCUMENT_PATH}")))
            }
            (None, None) => Err(Code::Misconfigured.because(format!(
                "its provider takes only clients that it knows. An admin can register {home}{CALLBACK_PATH} there, and give the connection `oauth.clientId`."
            ))),
        }
    }
}
