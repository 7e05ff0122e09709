//! The people that the files name.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::{GROUP_PREFIX, Principal, SERVICE_PREFIX};
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use crate::{
    Login, LoginKind, SignIn,
    app::check_name,
    document::{Document, pointer},
    problem::{Flaw, flaw, unknown},
    sign_in::{ClientFile, ProxyFile, SessionsFile},
};

/// Each is named by their subject: an email in lower case, or `service:NAME`.
#[derive(Debug, Default)]
pub struct People {
    pub admins: BTreeSet<String>,
    pub groups: BTreeMap<String, BTreeSet<String>>,
    pub service_accounts: BTreeSet<String>,
    /// The domains whose people may join. `None` lets in whoever an issuer vouches for.
    pub domains: Option<BTreeSet<String>>,
    pub issuer: Option<Issuer>,
    /// The service account that each `sub` of the issuer stands for.
    pub oidc_subjects: BTreeMap<String, String>,
    pub sign_in: SignIn,
    pub sites: Vec<std::sync::Arc<crate::Site>>,
}

/// An OpenID Connect provider whose JWTs are trusted.
#[derive(Debug)]
pub struct Issuer {
    /// Exactly as its tokens have it.
    pub url: String,
    pub audience: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allow {
    Everyone,
    Only { subjects: BTreeSet<String>, groups: BTreeSet<String> },
}

/// A program that uses apps with a token of its own.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct ServiceAccountFile {
    /// A list of the groups that it is in.
    groups: Option<Vec<String>>,
    /// The `sub` of the tokens that the issuer in `auth.oidc` gives to this program.
    oidc_subject: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct AuthFile {
    /// A list of the email domains whose people may join, such as [example.com].
    domains: Option<Vec<String>>,
    /// An identity provider: a map with `issuer` and `clientId` or `audience`. Its JWTs are taken, and with `clientSecret` people sign in there.
    oidc: Option<OidcFile>,
    /// Signing in with Google: a map with `clientId` and `clientSecret`.
    google: Option<ClientFile>,
    /// Signing in with GitHub: a map with `clientId` and `clientSecret`.
    github: Option<ClientFile>,
    /// A proxy that signs people in before they get here: a map with `header` and `from`.
    proxy: Option<ProxyFile>,
    /// false leaves only the other ways to sign in.
    passwords: Option<bool>,
    /// A map with `lifetime` or `domain`.
    sessions: Option<SessionsFile>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields, extend("required" = ["issuer"]))]
pub(crate) struct OidcFile {
    /// Its address, exactly as the `iss` of its tokens has it.
    issuer: String,
    /// The id under which dispatchd is registered there.
    client_id: Option<String>,
    /// The `aud` that a token must have. The default is `clientId`.
    audience: Option<String>,
    /// Its secret there, such as ${keys.NAME} or ${env.NAME}.
    client_secret: Option<String>,
    /// The claim that lists a person's groups, such as groups.
    groups_claim: Option<String>,
    /// What its button calls it, such as Okta.
    name: Option<String>,
}

impl OidcFile {
    fn login(&self, document: &mut Document<'_>) -> Option<Login> {
        let Some(client_secret) = self.client_secret.clone() else {
            if self.groups_claim.is_some() && !document.has_errors {
                document.error(
                    "/auth/oidc/groupsClaim",
                    flaw("groups are read when a person signs in", "Add `clientSecret`."),
                );
            }
            return None;
        };
        let client = ClientFile {
            client_id: self.client_id.clone().unwrap_or_default(),
            client_secret,
            url: Some(self.issuer.clone()),
        };
        let login = client.resolve(LoginKind::Oidc, document)?;
        Some(Login {
            name: self.name.clone().unwrap_or(login.name),
            groups_claim: self.groups_claim.clone(),
            ..login
        })
    }

    fn resolve(self, document: &mut Document<'_>) -> Option<Issuer> {
        let url = self.issuer.trim().to_owned();
        if !Url::parse(&url).is_ok_and(|url| is_secure(&url)) {
            let remedy =
                "Write it like https://login.example.com. Plain http is only for this machine.";
            document.error("/auth/oidc/issuer", flaw("`issuer` is not an https address", remedy));
        }
        let remedy = "Add `clientId` or `audience`. Without one, a token for any other service would do here.";
        let audience =
            self.audience.or(self.client_id).filter(|audience| !audience.trim().is_empty());
        let audience = audience.ok_or_else(|| {
            flaw("`oidc` does not say which tokens are meant for dispatchd", remedy)
        });
        Some(Issuer { url, audience: document.check("/auth/oidc", audience)? })
    }
}

/// Whether keys that come from there can be trusted not to have been changed on the way.
pub fn is_secure(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl People {
    /// Everyone whom `dispatchd.yaml` names.
    pub fn named(&self) -> BTreeSet<&String> {
        let grouped = self.groups.values().flatten();
        self.admins.iter().chain(&self.service_accounts).chain(grouped).collect()
    }

    pub fn names(&self, subject: &str) -> bool {
        [&self.admins, &self.service_accounts]
            .into_iter()
            .chain(self.groups.values())
            .any(|subjects| subjects.contains(subject))
    }

    pub(crate) fn add_service_account(
        &mut self,
        document: &mut Document<'_>,
        name: &str,
        account: ServiceAccountFile,
    ) {
        let (place, subject) =
            (pointer("/serviceAccounts", name), format!("{SERVICE_PREFIX}{name}"));
        document.check(&place, check_name("service account", name));
        for (n, group) in account.groups.iter().flatten().enumerate() {
            match self.groups.get_mut(group) {
                Some(members) => drop(members.insert(subject.clone())),
                None => document.error(
                    &format!("{place}/groups/{n}"),
                    unknown("group", group, self.groups.keys().map(String::as_str)),
                ),
            }
        }
        let twin =
            account.oidc_subject.and_then(|sub| self.oidc_subjects.insert(sub, subject.clone()));
        if let Some(twin) = twin {
            let shared = flaw(format!("{twin} has this `oidcSubject` too"), "Give each its own.");
            document.error(&format!("{place}/oidcSubject"), shared);
        }
        self.service_accounts.insert(subject);
    }
}

impl AuthFile {
    /// All but the people whom the file names.
    pub(crate) fn resolve(self, document: &mut Document<'_>) -> People {
        let logins = [
            self.oidc.as_ref().and_then(|oidc| oidc.login(document)),
            self.google.and_then(|google| google.resolve(LoginKind::Google, document)),
            self.github.and_then(|github| github.resolve(LoginKind::GitHub, document)),
        ];
        let sign_in = SignIn {
            has_passwords: self.passwords.unwrap_or(true),
            logins: logins.into_iter().flatten().collect(),
            proxy: self.proxy.map(|proxy| proxy.resolve(document)),
            ..self.sessions.unwrap_or_default().resolve(document)
        };
        let (issuer, domains) = (
            self.oidc.and_then(|oidc| oidc.resolve(document)),
            Self::domains(self.domains, document),
        );
        People { domains, issuer, sign_in, ..People::default() }
    }

    fn domains(
        listed: Option<Vec<String>>,
        document: &mut Document<'_>,
    ) -> Option<BTreeSet<String>> {
        // An emptied list must not open the door to everyone.
        if document.value.pointer("/auth/domains").is_some_and(serde_json::Value::is_null) {
            let remedy = "List the domains, write [] to let nobody join, or remove the key.";
            document.error("/auth/domains", flaw("`domains` has no value", remedy));
        }
        let domain = |(n, text): (usize, String)| {
            let domain = text.trim().trim_start_matches('@').to_lowercase();
            let fits = is_domain(&domain);
            let remedy = "Write each in full, such as example.com. There are no wildcards.";
            let not_one = || flaw(format!("`{text}` is not a domain"), remedy);
            document.check(&pointer("/auth/domains", n), fits.then_some(domain).ok_or_else(not_one))
        };
        Some(listed?.into_iter().enumerate().filter_map(domain).collect())
    }
}

pub(crate) fn is_domain(text: &str) -> bool {
    text.split('.')
        .all(|label| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || c == '-'))
}

/// `*@example.com` is a valid address, but whoever writes it means a pattern, and there are none.
fn is_person(text: &str) -> bool {
    Principal::is_email(text) && !text.contains('*')
}

pub(crate) fn subject(text: &str) -> Result<String, Flaw> {
    let subject = text.trim().to_lowercase();
    match subject.strip_prefix(SERVICE_PREFIX) {
        Some(name) => check_name("service account", name).map(|()| subject.clone()),
        None if is_person(&subject) => Ok(subject),
        None => Err(flaw(
            format!("`{text}` is not an email address"),
            "Give an email, or service:NAME.",
        )),
    }
}

pub(crate) fn emails(
    document: &mut Document<'_>,
    place: &str,
    list: &[String],
) -> BTreeSet<String> {
    let email = |(n, text): (usize, &String)| {
        let not_one = || {
            flaw(
                format!("`{text}` is not an email address"),
                "List people by email, such as ana@example.com.",
            )
        };
        document.check(
            &pointer(place, n),
            is_person(text.trim()).then(|| text.trim().to_lowercase()).ok_or_else(not_one),
        )
    };
    list.iter().enumerate().filter_map(email).collect()
}

impl Allow {
    /// `people` is `None` when `dispatchd.yaml` is too broken to say which groups there are.
    pub(crate) fn resolve(
        document: &mut Document<'_>,
        list: Option<Vec<String>>,
        people: Option<&People>,
    ) -> Self {
        let Some(list) = list else {
            // An emptied list must not open the door to everyone.
            if document.value.get("allow").is_some() {
                document.error(
                    "/allow",
                    flaw(
                        "`allow` has no value",
                        "List who may, write [] for admins only, or remove the key.",
                    ),
                );
            }
            return Self::Everyone;
        };
        Self::listed(document, "/allow", &list, people)
    }

    pub(crate) fn listed(
        document: &mut Document<'_>,
        place: &str,
        list: &[String],
        people: Option<&People>,
    ) -> Self {
        let (mut subjects, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for (n, entry) in list.iter().map(|entry| entry.trim()).enumerate() {
            let place = pointer(place, n);
            if let Some(group) = entry.strip_prefix(GROUP_PREFIX).map(str::trim) {
                if let Some(people) = people.filter(|people| !people.groups.contains_key(group)) {
                    document.error(
                        &place,
                        unknown("group", group, people.groups.keys().map(String::as_str)),
                    );
                }
                groups.insert(group.to_owned());
            } else if let Some(name) = entry.strip_prefix(SERVICE_PREFIX).map(str::trim) {
                document.check(&place, check_name("service account", name));
                subjects.insert(format!("{SERVICE_PREFIX}{name}"));
            } else if is_person(entry) {
                subjects.insert(entry.to_lowercase());
            } else {
                let remedy = "Write one whole email address, service:NAME, or group:NAME for a group in dispatchd.yaml.";
                document.error(
                    &place,
                    flaw(format!("`{entry}` is neither an email nor a group"), remedy),
                );
            }
        }
        Self::Only { subjects, groups }
    }
}
