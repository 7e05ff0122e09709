//! The OAuth clients that ask to act for a person.
//!
//! None is stored. Anyone may register anything, so a client's id is simply what it has registered, or the address of a
//! document that says the same. Only a person's consent makes a row.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use dispatchd_domain::{Code, Error, Result, abridge};
use dispatchd_net::{Egress, Request, Url, within};
use dispatchd_workspace::{Workspace, is_loopback, is_secure};
use serde::{Deserialize, Serialize};

use crate::Authenticator;

const ID_PREFIX: &str = "dpc_";
/// An id is part of URLs.
const MAX_ID_BYTES: usize = 1500;
const MAX_NAME_BYTES: usize = 80;
const MAX_DOCUMENT_BYTES: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);
/// Editors whose own schemes are not a domain's name in reverse, as RFC 8252 would have them.
const APP_SCHEMES: [&str; 4] = ["cursor", "vscode", "vscode-insiders", "windsurf"];

#[derive(Serialize, Deserialize)]
pub struct Registration {
    #[serde(default)]
    pub client_name: Option<String>,
    pub redirect_uris: Vec<String>,
    /// Only in a document.
    #[serde(default, skip_serializing)]
    client_id: Option<String>,
}

pub struct McpClient {
    pub id: String,
    /// Its own word.
    pub name: String,
    /// The host of its document, which vouches for the name.
    pub publisher: Option<String>,
    pub redirect_uris: Vec<String>,
}

impl Registration {
    /// The client that it makes.
    pub fn accept(self) -> Result<McpClient> {
        let name = self.client_name.map(|name| abridge(&name, MAX_NAME_BYTES));
        let registration = Self { client_name: name, ..self };
        let id = format!(
            "{ID_PREFIX}{}",
            URL_SAFE_NO_PAD.encode(serde_json::json!(registration).to_string())
        );
        registration.of_client(id, None)
    }

    fn of_client(self, id: String, publisher: Option<String>) -> Result<McpClient> {
        if id.len() > MAX_ID_BYTES {
            return Err(Code::TooLarge
                .because("A client's name and redirect URIs may take 1,000 bytes together."));
        }
        if self.redirect_uris.is_empty() {
            return Err(invalid("it has no redirect URI"));
        }
        if let Some(odd) = self.redirect_uris.iter().find(|uri| !is_fit_for_a_code(uri)) {
            return Err(invalid(&format!(
                "{:?} is not https, loopback or an app's own scheme, or has a fragment or a user",
                abridge(odd, 200)
            )));
        }
        let name = self
            .client_name
            .map(|name| abridge(&name, MAX_NAME_BYTES))
            .filter(|name| !name.is_empty());
        Ok(McpClient {
            id,
            name: name.unwrap_or_else(|| "An unnamed client".to_owned()),
            publisher,
            redirect_uris: self.redirect_uris,
        })
    }
}

impl McpClient {
    /// Where to send the browser, if `asked` is one of its own. On loopback any port will do.
    pub fn redirect(&self, asked: &str) -> Result<Url> {
        let portless = |uri: &str| {
            let mut url =
                Url::parse(uri).ok().filter(|url| url.scheme() == "http" && is_loopback(url))?;
            url.set_port(None).ok().map(|()| url)
        };
        let is_asked = |uri: &String| {
            uri == asked || portless(uri).is_some_and(|own| Some(own) == portless(asked))
        };
        let url = Url::parse(asked).ok().filter(|_| self.redirect_uris.iter().any(is_asked));
        url.ok_or_else(|| {
            invalid(&format!("it has not registered the redirect_uri {:?}", abridge(asked, 200)))
        })
    }
}

impl Authenticator {
    pub async fn mcp_client(&self, workspace: &Workspace, id: &str) -> Result<McpClient> {
        if let Some(packed) = id.strip_prefix(ID_PREFIX) {
            let registration = URL_SAFE_NO_PAD
                .decode(packed)
                .ok()
                .and_then(|json| serde_json::from_slice::<Registration>(&json).ok());
            return registration
                .ok_or_else(|| invalid("its client_id is damaged"))?
                .of_client(id.to_owned(), None);
        }
        let url = Url::parse(id)
            .ok()
            .filter(|url| is_secure(url) && url.path() != "/" && url.as_str() == id);
        let url = url.ok_or_else(|| {
            invalid("its client_id is neither registered here nor the https address of a document")
        })?;
        let read = async {
            let sent = self
                .http
                .hop(Egress::to(&url, &workspace.private_origins), Request::get(url.clone()))
                .await;
            match sent.map_err(|unsent| unsent.error)? {
                response if response.status().is_success() => {
                    response.bytes(MAX_DOCUMENT_BYTES).await
                }
                response => {
                    Err(Code::Unreachable.because(format!("it answered {}", response.status())))
                }
            }
        };
        let bytes = within(TIMEOUT, "it", read)
            .await
            .flatten()
            .map_err(|error| invalid(&format!("its document cannot be read: {error}")))?;
        let document = serde_json::from_slice::<Registration>(&bytes)
            .ok()
            .filter(|document| document.client_id.as_deref() == Some(id));
        let document = document.ok_or_else(|| {
            invalid("its document is not JSON with the same client_id and with redirect_uris")
        })?;
        document.of_client(id.to_owned(), url.host_str().map(str::to_owned))
    }
}

fn is_fit_for_a_code(uri: &str) -> bool {
    Url::parse(uri).is_ok_and(|url| {
        let is_an_apps = APP_SCHEMES.contains(&url.scheme()) || url.scheme().contains('.');
        (is_secure(&url) || is_an_apps)
            && url.fragment().is_none()
            && url.username().is_empty()
            && url.password().is_none()
    })
}

fn invalid(cause: &str) -> Error {
    Code::InvalidInput.because(format!("The client is refused: {cause}."))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_code_goes_only_where_its_client_has_said(asked in r"https?://(localhost|app\.test|evil\.test|:81|@|\.|/cb|/|\?a|#|\\){1,4}") {
            let redirect_uris = vec!["http://localhost/cb".to_owned(), "https://app.test/cb".to_owned()];
            let client = Registration { client_name: None, redirect_uris, client_id: None }.accept().unwrap();
            if let Ok(url) = client.redirect(&asked) {
                prop_assert!(["http://localhost/cb", "http://localhost:81/cb", "https://app.test/cb"].contains(&url.as_str()), "{url}");
            }
        }
    }
}
