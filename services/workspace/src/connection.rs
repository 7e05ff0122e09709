//! `connections/<name>.yaml`, and its kind that is an agent which runs elsewhere.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use dispatchd_domain::{Code, Origin, Principal, Redactor, SecretName, SecretNeed, SecretValue};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use crate::{
    Allow, FileKind, Loader, People, Service, Template,
    action::{ApprovalFile, Condition},
    app::check_name,
    document::{Document, pointer},
    egress::origins,
    env::unset,
    files::{Entry, Listing, YAML},
    limits::Quantity,
    problem::flaw,
    service::{McpFile, ProviderFile, ToolsFile},
    substitution::{PERSON, Substitution, Word},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);

pub struct Connection {
    pub name: String,
    /// It goes before what the card says.
    pub description: String,
    pub allow: Allow,
    /// How long the agent may work on one message.
    pub timeout: Duration,
    pub place: Place,
    /// Knows the credentials that it takes from the environment or the file.
    pub redactor: Redactor,
}

pub enum Place {
    Web(Box<Web>),
    /// The last word of its subject.
    Nats(String),
}

pub struct Web {
    /// Of the card, or of the agent that it lies under.
    pub url: Url,
    /// Where its credentials may go: the URL's origin, and any that the file adds.
    pub origins: BTreeSet<Origin>,
    pub headers: Vec<(String, Template)>,
    /// Those in the headers.
    pub secrets: BTreeSet<SecretName>,
    pub auth: Option<Auth>,
}

pub enum Auth {
    Jwt {
        key: SecretValue,
        /// Whom it names for an asker who has no email.
        subject: Option<String>,
    },
    OAuth(Box<OAuthClient>),
}

pub struct OAuthClient {
    pub token_url: Url,
    pub id: Template,
    pub secret: Template,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub secrets: SecretNeed,
}

/// Leaves out the templates, which hold credentials.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Web {
    pub fn has_credentials(&self) -> bool {
        self.auth.is_some() || !self.headers.is_empty()
    }

    /// Whether the file names the origin to which the card leads. With credentials, it must.
    pub fn trusts(&self, origin: &Origin) -> dispatchd_domain::Result<bool> {
        match self.origins.contains(origin) {
            false if self.has_credentials() => Err(Code::RemoteFailed.because(format!(
                "its card leads to {origin}, where its credentials may not go. An admin can add that to a2a.origins"
            ))),
            is_named => Ok(is_named),
        }
    }
}

impl Connection {
    pub fn secrets(&self) -> Vec<&SecretName> {
        let Place::Web(web) = &self.place else { return Vec::new() };
        match &web.auth {
            Some(Auth::OAuth(client)) => web.secrets.union(&client.secrets.names).collect(),
            Some(Auth::Jwt { .. }) | None => web.secrets.iter().collect(),
        }
    }

    /// Each set of secrets that it takes from the vault, with each place that it may send them to.
    pub fn needs(&self) -> Vec<SecretNeed> {
        let Place::Web(web) = &self.place else { return Vec::new() };
        let to = |origin: &Origin| SecretNeed {
            names: web.secrets.clone(),
            origin: Some(origin.clone()),
        };
        let mut needs = Vec::from_iter(web.origins.iter().map(to));
        if let Some(Auth::OAuth(client)) = &web.auth {
            needs.push(client.secrets.clone());
        }
        needs
    }
}

/// An MCP server, a provider at which people sign in, or an agent that runs elsewhere.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(title = "A dispatchd connection", deny_unknown_fields)]
pub(crate) struct ConnectionFile {
    /// What it is for, as text. Models choose by this.
    pub(crate) description: String,
    /// A list of the emails, group:NAME and service:NAME entries for whom it may be called. The default is every member.
    pub(crate) allow: Option<Vec<String>>,
    /// How long it may take, such as `10m`. The default is an hour for an agent, and a minute for a tool.
    pub(crate) timeout: Option<Quantity>,
    /// An agent, as one more name for `call-agent`: a map with `url` or `nats`.
    a2a: Option<A2aFile>,
    /// An MCP server: a map with `url` or `command`.
    pub(crate) mcp: Option<McpFile>,
    /// Where each person signs in: a map with `clientId`, and `issuer` or else `authorizationUrl` and `tokenUrl`.
    pub(crate) oauth: Option<ProviderFile>,
    /// Which of the server's tools are offered: a map with the lists `allow` and `deny`.
    pub(crate) tools: Option<ToolsFile>,
    /// true if a person must approve each call of a tool, or a CEL condition over `tool`, `input` and `user`, such as `!tool.readOnly`.
    pub(crate) needs_approval: Option<Condition>,
    /// Who approves, where and by when: a map with `by`, `deliverTo` and `expires`.
    pub(crate) approval: Option<ApprovalFile>,
}

impl ConnectionFile {
    pub(crate) fn of_server(description: String, mcp: McpFile) -> Self {
        Self { description, mcp: Some(mcp), ..Self::default() }
    }
}

#[derive(Default)]
pub(crate) struct Connections {
    /// Broken ones too, so that an app which lists one is not blamed.
    pub(crate) names: BTreeSet<String>,
    pub(crate) agents: BTreeMap<String, Connection>,
    pub(crate) services: BTreeMap<String, Arc<Service>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct A2aFile {
    /// The address under which /.well-known/agent-card.json lies, or that of a card which ends in .json.
    url: Option<String>,
    /// In place of `url`, the name under which the agent listens on NATS.
    nats: Option<String>,
    /// A list of the origins, besides that of `url`, to which the card may lead and credentials may go.
    origins: Option<Vec<String>>,
    /// A map of headers. They may hold ${keys.NAME} and ${user.email}.
    headers: Option<BTreeMap<String, Word>>,
    /// `jwt` sends a token that is signed with A2A_SECRET and names the asker.
    auth: Option<AuthKind>,
    /// With `auth: jwt`, the email to name when the asker has none, and when the card is read.
    subject: Option<String>,
    /// OAuth's client credentials: a map with tokenUrl, clientId and clientSecret.
    oauth: Option<OAuthFile>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AuthKind {
    Jwt,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields, extend("required" = ["tokenUrl", "clientId", "clientSecret"]))]
struct OAuthFile {
    /// The address of the token endpoint.
    token_url: String,
    /// The client's id, as text.
    client_id: String,
    /// The client's secret, as ${keys.NAME}.
    client_secret: String,
    /// The scopes to ask for, with spaces between them.
    scope: Option<String>,
    /// The `audience` to ask for, which some providers need.
    audience: Option<String>,
}

impl Loader<'_> {
    pub(crate) fn connections(
        &mut self,
        top: &Listing,
        apps: &Listing,
        people: Option<&People>,
    ) -> Connections {
        let mut all = Connections::default();
        for file in &self.list_inside(top, "connections").0 {
            let Some(name) = file.stem(YAML) else { continue };
            let is_new = all.names.insert(name.to_owned());
            self.connection(name, file, people, &mut all);
            let is_app = name == "dispatch" || apps.find(name).is_some_and(|app| app.is_folder);
            if !is_new || (is_app && all.agents.contains_key(name)) {
                let what = if is_new { "agent" } else { "connection" };
                self.problems.reject(
                    &file.path,
                    flaw(format!("another {what} is named `{name}` too"), "Rename the file."),
                );
            }
        }
        self.listed_servers(top, &mut all);
        all
    }

    fn connection(
        &mut self,
        name: &str,
        entry: &Entry,
        people: Option<&People>,
        all: &mut Connections,
    ) -> Option<()> {
        let text = self.read(&entry.path)?;
        let mut document = Document::parse(&entry.path, &text, &mut self.problems)?;
        document.check("", check_name("connection", name));
        document.keep_spelling(&["/a2a", "/mcp", "/oauth"]);
        let mut file: ConnectionFile = document.shaped(FileKind::Connection)?;
        let Some(a2a) = file.a2a.take() else {
            let service = Service::resolve(
                name,
                file,
                Substitution::new(document, self.env, &PERSON, None),
                people,
            )?;
            all.services.insert(name.to_owned(), Arc::new(service));
            return Some(());
        };
        refuse_keys(
            &mut document,
            "",
            &["mcp", "oauth", "tools", "needsApproval", "approval"],
            "`a2a`",
        );
        let allow = Allow::resolve(&mut document, file.allow, people);
        let timeout = file.timeout.and_then(|given| document.check("/timeout", given.days(365)));
        let mut substitution = Substitution::new(document, self.env, &PERSON, None);
        let agent = Connection {
            name: name.to_owned(),
            description: file.description.trim().to_owned(),
            allow,
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
            place: a2a.resolve(&mut substitution)?,
            redactor: substitution.redactor,
        };
        all.agents.insert(name.to_owned(), agent);
        Some(())
    }
}

/// Reports each of the keys below `place`, since they mean nothing beside `other`.
pub(crate) fn refuse_keys(document: &mut Document<'_>, place: &str, keys: &[&str], other: &str) {
    for key in keys {
        let place = pointer(place, key);
        if document.value.pointer(&place).is_some() {
            document.error(&place, flaw(format!("`{key}` does not go with {other}"), "Remove it."));
        }
    }
}

impl A2aFile {
    fn resolve(self, substitution: &mut Substitution<'_>) -> Option<Place> {
        let has_credentials = self.headers.is_some() || self.auth.is_some() || self.oauth.is_some();
        let document = &mut substitution.document;
        let url = match (self.url, self.nats) {
            (Some(url), None) => address(substitution, "/a2a/url", &url)?,
            (None, Some(name)) if !has_credentials && self.origins.is_none() => {
                return document
                    .check("/a2a/nats", check_name("agent", &name))
                    .map(|()| Place::Nats(name));
            }
            (None, Some(_)) => {
                let remedy =
                    "Remove the other keys. Every message on NATS is signed with A2A_SECRET.";
                return document.check("/a2a", Err(flaw("`nats` takes no other key", remedy)));
            }
            // With other errors, a missing key is most likely a misspelt one.
            (None, None) if document.has_errors => return None,
            (None, None) | (Some(_), Some(_)) => {
                let unclear = flaw(
                    "`a2a` does not say where the agent is",
                    "Give exactly one of `url` and `nats`.",
                );
                return document.check("/a2a", Err(unclear));
            }
        };
        let mut origins = origins(&mut substitution.document, "/a2a/origins", self.origins);
        origins.insert(Origin::from(&url));
        let headers = substitution.headers("/a2a/headers", self.headers);
        let secrets = std::mem::take(&mut substitution.secrets.names);
        let document = &mut substitution.document;
        if self.subject.is_some() && self.auth.is_none() {
            document.error(
                "/a2a/subject",
                flaw("`subject` is only for `auth: jwt`", "Add that, or remove this."),
            );
        }
        let has_token = self.auth.is_some() || self.oauth.is_some();
        if has_token && headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            let remedy = "Remove the header, or else `auth` and `oauth`.";
            document.error("/a2a/headers", flaw("`Authorization` is given twice", remedy));
        }
        let auth = match (self.auth, self.oauth) {
            (None, None) => None,
            (Some(AuthKind::Jwt), None) => Some(jwt(substitution, self.subject)?),
            (None, Some(client)) => Some(Auth::OAuth(Box::new(client.resolve(substitution)?))),
            (Some(_), Some(_)) => {
                let both = flaw("`auth` is given too", "Keep one of `auth` and `oauth`.");
                return substitution.document.check("/a2a/oauth", Err(both));
            }
        };
        Some(Place::Web(Box::new(Web { url, origins, headers, secrets, auth })))
    }
}

impl OAuthFile {
    fn resolve(self, substitution: &mut Substitution<'_>) -> Option<OAuthClient> {
        let token_url = address(substitution, "/a2a/oauth/tokenUrl", &self.token_url)?;
        let id = substitution.template("/a2a/oauth/clientId", &self.client_id)?;
        let secret =
            substitution.setting("/a2a/oauth/clientSecret", "secret", &self.client_secret)?;
        let names = std::mem::take(&mut substitution.secrets.names);
        let secrets = SecretNeed { names, origin: Some(Origin::from(&token_url)) };
        Some(OAuthClient {
            token_url,
            id,
            secret,
            scope: self.scope,
            audience: self.audience,
            secrets,
        })
    }
}

fn jwt(substitution: &mut Substitution<'_>, subject: Option<String>) -> Option<Auth> {
    let Substitution { document, env, .. } = substitution;
    if subject.as_deref().is_some_and(|subject| !Principal::is_email(subject)) {
        let remedy = "Write one that the other side knows, such as dispatch@example.com.";
        document.error("/a2a/subject", flaw("`subject` is not an email address", remedy));
    }
    let key = env.get("A2A_SECRET").and_then(|key| SecretValue::from_bytes(key.as_bytes()).ok());
    Some(Auth::Jwt {
        key: document.check("/a2a/auth", key.ok_or_else(|| unset("A2A_SECRET")))?,
        subject,
    })
}

pub(crate) fn address(substitution: &mut Substitution<'_>, place: &str, text: &str) -> Option<Url> {
    let template = substitution.template(place, text.trim())?;
    let url = Url::parse(template.prefix()).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && template.variables().next().is_none()
    });
    let remedy =
        "Write it like https://agents.example.com, with no user in it. It may hold ${env.NAME}.";
    substitution
        .document
        .check(place, url.ok_or_else(|| flaw("this is not a plain HTTP address", remedy)))
}
