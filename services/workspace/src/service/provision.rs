//! A connection's `oauth`: where people sign in, and as which client.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::SecretName;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::{
    Template,
    connection::address,
    is_secure,
    problem::flaw,
    substitution::{Substitution, Word},
};

/// What is not given is found out from the MCP server.
#[derive(Default)]
pub struct Provision {
    pub endpoints: Option<Endpoints>,
    pub client_id: Option<String>,
    pub client_secret: Option<Template>,
    /// Those in `client_secret`.
    pub secrets: BTreeSet<SecretName>,
    /// Whether the secret goes in the form, whatever the provider's metadata says.
    pub is_in_form: bool,
    pub scope: String,
    pub parameters: Vec<(String, String)>,
}

pub enum Endpoints {
    /// As it was written, since issuers are compared as text.
    OfIssuer(String),
    Given {
        authorization: Url,
        token: Url,
    },
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct ProviderFile {
    /// The address of a provider that publishes its metadata.
    issuer: Option<String>,
    /// In place of `issuer`, the page at which people sign in.
    authorization_url: Option<String>,
    /// With `authorizationUrl`, the token endpoint.
    token_url: Option<String>,
    /// The client's id, as text. Without it, dispatchd registers itself.
    client_id: Option<String>,
    /// The client's secret, as ${keys.NAME}.
    client_secret: Option<String>,
    /// true for a provider that takes the secret only in the form, and not by Basic authentication.
    secret_in_form: Option<bool>,
    /// The scopes to ask for, with spaces between them.
    scope: Option<String>,
    /// A map of further fields for the sign-in page, such as `access_type: offline`.
    parameters: Option<BTreeMap<String, Word>>,
}

impl ProviderFile {
    pub(super) fn resolve(
        self,
        substitution: &mut Substitution<'_>,
        has_server: bool,
    ) -> Option<Provision> {
        let endpoints =
            match (self.issuer, self.authorization_url.zip(self.token_url.clone()), self.token_url)
            {
                (None, None, None) if has_server => None,
                (Some(issuer), None, None) => {
                    secure_address(substitution, "/oauth/issuer", &issuer)?;
                    Some(Endpoints::OfIssuer(substitution.fixed("/oauth/issuer", issuer.trim())?))
                }
                (None, Some((authorization, token)), _) if self.client_id.is_some() => {
                    Some(Endpoints::Given {
                        authorization: secure_address(
                            substitution,
                            "/oauth/authorizationUrl",
                            &authorization,
                        )?,
                        token: secure_address(substitution, "/oauth/tokenUrl", &token)?,
                    })
                }
                _ => {
                    let remedy =
                        "Give `issuer`, or else `authorizationUrl`, `tokenUrl` and `clientId`.";
                    return substitution.document.check(
                        "/oauth",
                        Err(flaw("`oauth` does not say where people sign in", remedy)),
                    );
                }
            };
        if self.client_secret.is_some() && self.client_id.is_none() {
            substitution.document.error(
                "/oauth/clientSecret",
                flaw("`clientId` is missing", "Add it, or remove the secret."),
            );
        }
        Some(Provision {
            endpoints,
            client_id: self.client_id.and_then(|id| substitution.fixed("/oauth/clientId", &id)),
            client_secret: self
                .client_secret
                .and_then(|secret| substitution.setting("/oauth/clientSecret", "secret", &secret)),
            secrets: std::mem::take(&mut substitution.secrets.names),
            is_in_form: self.secret_in_form.unwrap_or_default(),
            scope: self.scope.unwrap_or_default(),
            parameters: self
                .parameters
                .into_iter()
                .flatten()
                .map(|(name, value)| (name, value.into()))
                .collect(),
        })
    }
}

/// One to which people's tokens go.
pub(super) fn secure_address(
    substitution: &mut Substitution<'_>,
    place: &str,
    text: &str,
) -> Option<Url> {
    let url = Some(address(substitution, place, text)?).filter(is_secure);
    substitution.document.check(
        place,
        url.ok_or_else(|| {
            flaw("this is not an https address", "Plain http is only for this machine.")
        }),
    )
}
