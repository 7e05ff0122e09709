//! The ways into the console, under `auth` in `dispatchd.yaml`.

use std::{net::IpAddr, time::Duration};

use dispatchd_domain::{SecretName, SecretValue};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::{
    Credential,
    access::is_domain,
    document::{Document, pointer},
    is_secure,
    limits::Quantity,
    problem::flaw,
    secret_named,
};

const SESSION_LIFE: Duration = Duration::from_hours(14 * 24);
/// Browsers keep no cookie for longer.
const MAX_SESSION_DAYS: u32 = 400;

#[derive(Debug)]
pub struct SignIn {
    pub has_passwords: bool,
    pub logins: Vec<Login>,
    pub proxy: Option<Proxy>,
    pub session_life: Duration,
    pub cookie_domain: Option<String>,
}

/// A provider to which a browser is sent.
#[derive(Debug)]
pub struct Login {
    pub kind: LoginKind,
    /// For its button.
    pub name: String,
    /// The issuer, or GitHub's address.
    pub url: String,
    pub client_id: String,
    pub client_secret: Credential,
    pub groups_claim: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginKind {
    Oidc,
    Google,
    GitHub,
}

#[derive(Debug)]
pub struct Proxy {
    pub header: String,
    from: Vec<IpNet>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields, extend("required" = ["clientId", "clientSecret"]))]
pub(crate) struct ClientFile {
    /// The id under which dispatchd is registered there.
    pub(crate) client_id: String,
    /// Its secret, such as ${keys.NAME} or ${env.NAME}.
    pub(crate) client_secret: String,
    /// The provider's address if it is not the usual one, as for GitHub Enterprise Server.
    pub(crate) url: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["header", "from"]))]
pub(crate) struct ProxyFile {
    /// The header in which it gives the person's email, such as X-Forwarded-Email.
    header: String,
    /// A list of the addresses or networks from which it connects, such as [10.0.3.0/24].
    #[schemars(length(min = 1))]
    from: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct SessionsFile {
    /// How long a sign-in lasts, such as 12h. The default is 14d.
    lifetime: Option<Quantity>,
    /// A domain whose every host is sent the cookie, such as agents.example.com.
    domain: Option<String>,
}

impl Default for SignIn {
    fn default() -> Self {
        Self {
            has_passwords: true,
            logins: Vec::new(),
            proxy: None,
            session_life: SESSION_LIFE,
            cookie_domain: None,
        }
    }
}

impl SignIn {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretName> {
        self.logins.iter().filter_map(|login| match &login.client_secret {
            Credential::Vaulted(name) => Some(name),
            Credential::Given(_) => None,
        })
    }
}

impl LoginKind {
    pub(crate) const ALL: [Self; 3] = [Self::Oidc, Self::Google, Self::GitHub];

    /// Its key under `auth`, and its name in routes.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Oidc => "oidc",
            Self::Google => "google",
            Self::GitHub => "github",
        }
    }

    pub(crate) fn secret_place(self) -> String {
        format!("/auth/{}/clientSecret", self.as_str())
    }
}

impl Proxy {
    pub fn is_at(&self, address: IpAddr) -> bool {
        self.from.iter().any(|network| network.contains(&address.to_canonical()))
    }
}

impl ClientFile {
    pub(crate) fn resolve(self, kind: LoginKind, document: &mut Document<'_>) -> Option<Login> {
        let (name, usual) = match kind {
            LoginKind::Oidc => ("single sign-on", ""),
            LoginKind::Google => ("Google", "https://accounts.google.com"),
            LoginKind::GitHub => ("GitHub", "https://github.com"),
        };
        let (place, url) =
            (pointer("/auth", kind.as_str()), self.url.as_deref().unwrap_or(usual).trim());
        if kind != LoginKind::Oidc && !Url::parse(url).is_ok_and(|url| is_secure(&url)) {
            document.error(
                &pointer(&place, "url"),
                flaw("`url` is not an https address", "Correct it, or remove the key."),
            );
        }
        if self.client_id.trim().is_empty() && !document.has_errors {
            document.error(
                &place,
                flaw(
                    "`clientId` is missing",
                    "Add the id under which dispatchd is registered there.",
                ),
            );
        }
        let client_secret = match secret_named(&self.client_secret) {
            Some(name) => Credential::Vaulted(name),
            None if document.has_errors => return None,
            None => {
                let given = SecretValue::from_bytes(self.client_secret.as_bytes());
                let given = given.map_err(|error| {
                    flaw(error.message, "Write it like ${keys.NAME} or ${env.NAME}.")
                });
                Credential::Given(document.check(&kind.secret_place(), given)?)
            }
        };
        Some(Login {
            kind,
            name: name.to_owned(),
            url: url.to_owned(),
            client_id: self.client_id.trim().to_owned(),
            client_secret,
            groups_claim: None,
        })
    }
}

impl ProxyFile {
    pub(crate) fn resolve(self, document: &mut Document<'_>) -> Proxy {
        let header = self.header.trim().to_lowercase();
        if header.is_empty() || !header.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            document.error(
                "/auth/proxy/header",
                flaw("`header` is not a header's name", "Write it like X-Forwarded-Email."),
            );
        }
        let network = |(n, text): (usize, &String)| {
            let network =
                text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
            let network = match network {
                Err(_) => Err(flaw(
                    format!("`{text}` is not an address or a network"),
                    "Write it like 10.0.3.7 or 10.0.3.0/24.",
                )),
                Ok(all) if all.prefix_len() == 0 => Err(flaw(
                    format!("`{text}` would let anyone say who they are"),
                    "List only the proxy's addresses.",
                )),
                Ok(network) => Ok(network),
            };
            document.check(&pointer("/auth/proxy/from", n), network)
        };
        Proxy { header, from: self.from.iter().enumerate().filter_map(network).collect() }
    }
}

impl SessionsFile {
    pub(crate) fn resolve(self, document: &mut Document<'_>) -> SignIn {
        let life = self.lifetime.and_then(|life| {
            document.check("/auth/sessions/lifetime", life.days_with_unit(MAX_SESSION_DAYS))
        });
        let cookie_domain =
            self.domain.map(|domain| domain.trim().trim_start_matches('.').to_lowercase());
        if cookie_domain.as_ref().is_some_and(|domain| !is_domain(domain)) {
            document.error(
                "/auth/sessions/domain",
                flaw("`domain` is not a domain", "Write it like agents.example.com."),
            );
        }
        SignIn { session_life: life.unwrap_or(SESSION_LIFE), cookie_domain, ..SignIn::default() }
    }
}
