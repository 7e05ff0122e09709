//! The connections that are no agents: MCP servers, and providers at which each person signs in.

mod listed;
mod provision;
mod tool;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use dispatchd_domain::{AppName, Code, Origin, Redactor, Result, SecretName, SecretNeed};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use wildmatch::WildMatch;

pub(crate) use self::provision::ProviderFile;
pub use self::{
    provision::{Endpoints, Provision},
    tool::McpRunner,
};
use crate::{
    Allow, App, CommandRunner, Gate, Loader, People, Template,
    action::DEFAULT_TIMEOUT,
    connection::{ConnectionFile, address, refuse_keys},
    is_plain_name,
    problem::{flaw, unknown},
    substitution::{Substitution, Word},
};

const MAX_URL_BYTES: usize = 1000;

pub struct Service {
    pub name: String,
    pub description: String,
    pub allow: Allow,
    pub server: Option<McpServer>,
    /// If each person signs in.
    pub provision: Option<Provision>,
    /// Whether a person has added it for themselves, so that nothing about it is trusted.
    pub is_personal: bool,
    /// Knows the credentials that it takes from the environment or the file.
    pub redactor: Redactor,
}

pub struct McpServer {
    pub transport: Transport,
    pub timeout: Duration,
    /// Those of its headers or its environment.
    pub secrets: SecretNeed,
    /// `None` for all.
    allowed: Option<Vec<WildMatch>>,
    denied: Vec<WildMatch>,
    gate: Option<Gate>,
}

pub enum Transport {
    Web { url: Url, headers: Vec<(String, Template)> },
    Program(CommandRunner),
}

/// Leaves out the templates, which hold credentials.
impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service").field("name", &self.name).finish_non_exhaustive()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct McpFile {
    /// The address of a server that speaks Streamable HTTP, or the older SSE.
    url: Option<String>,
    /// A map of headers. They may hold ${keys.NAME} and ${user.email}.
    headers: Option<BTreeMap<String, Word>>,
    /// `oauth` has each person sign in.
    auth: Option<AuthKind>,
    /// In place of `url`, a program and its arguments as a list. It is started in the workspace's folder.
    #[schemars(length(min = 1))]
    command: Option<Vec<Word>>,
    /// A map of the variables that `command` gets besides PATH.
    env: Option<BTreeMap<String, Word>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum AuthKind {
    OAuth,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct ToolsFile {
    /// A list of the only tools to offer, by the server's own names. A * stands for any text.
    allow: Option<Vec<String>>,
    /// A list of tools to withhold.
    deny: Option<Vec<String>>,
}

impl Service {
    pub fn personal(name: &str, url: &str) -> Result<Self> {
        if !is_plain_name(name) {
            return Err(Code::InvalidInput.because(
                "A connection's name is up to 40 of a-z, 0-9, - and _, and starts with a letter.",
            ));
        }
        let is_plain = |url: &Url| {
            crate::is_secure(url) && url.username().is_empty() && url.password().is_none()
        };
        let url =
            Url::parse(url).ok().filter(|url| is_plain(url) && url.as_str().len() <= MAX_URL_BYTES);
        let url = url.ok_or_else(|| {
            Code::InvalidInput.because(
                "A server's address is like https://mcp.example.com/mcp, with no user in it.",
            )
        })?;
        let description = format!("The person's own server at {}.", Origin::from(&url));
        let transport = Transport::Web { url, headers: Vec::new() };
        let server = McpServer {
            transport,
            timeout: DEFAULT_TIMEOUT,
            secrets: SecretNeed::default(),
            allowed: None,
            denied: Vec::new(),
            gate: None,
        };
        Ok(Self {
            name: name.to_owned(),
            description,
            allow: Allow::Everyone,
            server: Some(server),
            provision: Some(Provision::default()),
            is_personal: true,
            redactor: Redactor::default(),
        })
    }

    /// That of its MCP server.
    pub fn url(&self) -> Option<&Url> {
        if let Transport::Web { url, .. } = &self.server.as_ref()?.transport {
            Some(url)
        } else {
            None
        }
    }

    /// The secrets that it takes from the vault.
    pub fn secrets(&self) -> impl Iterator<Item = &SecretName> {
        let of_server = self.server.iter().flat_map(|server| &server.secrets.names);
        of_server.chain(self.provision.iter().flat_map(|provision| &provision.secrets))
    }

    pub(crate) fn resolve(
        name: &str,
        file: ConnectionFile,
        mut substitution: Substitution<'_>,
        people: Option<&People>,
    ) -> Option<Self> {
        let document = &mut substitution.document;
        let allow = Allow::resolve(document, file.allow, people);
        let timeout = file
            .timeout
            .and_then(|given| document.check("/timeout", given.duration()))
            .unwrap_or(DEFAULT_TIMEOUT);
        let gate = Gate::resolve(document, file.needs_approval, file.approval, (None, people));
        let gate = gate.map(|gate| gate.bound(document.value.clone(), Vec::new()));
        if document.value.pointer("/tools/allow").is_some_and(serde_json::Value::is_null) {
            document.error(
                "/tools/allow",
                flaw(
                    "`allow` has no value",
                    "List the tools, write [] for none, or remove the key.",
                ),
            );
        }
        let signs_in = file.mcp.as_ref().is_none_or(|mcp| mcp.auth.is_some());
        match (&file.mcp, &file.oauth) {
            // With other errors, a missing key is most likely a misspelt one.
            (None, None) if document.has_errors => return None,
            (None, None) => {
                return document.check(
                    "",
                    Err(flaw(
                        "the connection leads nowhere",
                        "Give one of `mcp`, `oauth` and `a2a`.",
                    )),
                );
            }
            (None, Some(_)) => refuse_keys(
                document,
                "",
                &["timeout", "tools", "needsApproval", "approval"],
                "`oauth` alone",
            ),
            (Some(_), _) if !signs_in => {
                refuse_keys(document, "", &["oauth"], "a server that has no `auth: oauth`")
            }
            (Some(_), _) => {}
        }
        let provision = match file.oauth {
            Some(provider) => Some(provider.resolve(&mut substitution, file.mcp.is_some())?),
            None => signs_in.then(Provision::default),
        };
        let server = match file.mcp {
            Some(mcp) => {
                let (transport, ToolsFile { allow, deny }) =
                    (mcp.resolve(&mut substitution)?, file.tools.unwrap_or_default());
                let patterns = |list: Vec<String>| {
                    Vec::from_iter(
                        list.iter().map(|pattern| WildMatch::new_case_insensitive(pattern.trim())),
                    )
                };
                let (allowed, denied) =
                    (allow.map(patterns), deny.map(patterns).unwrap_or_default());
                Some(McpServer {
                    transport,
                    timeout,
                    secrets: std::mem::take(&mut substitution.secrets),
                    allowed,
                    denied,
                    gate,
                })
            }
            None => None,
        };
        let description = file.description.trim().to_owned();
        Some(Self {
            name: name.to_owned(),
            description,
            allow,
            server,
            provision,
            is_personal: false,
            redactor: substitution.redactor,
        })
    }
}

impl McpFile {
    fn resolve(self, substitution: &mut Substitution<'_>) -> Option<Transport> {
        match (self.url, self.command) {
            (Some(url), None) => {
                refuse_keys(&mut substitution.document, "/mcp", &["env"], "`url`");
                let url = match self.auth {
                    Some(AuthKind::OAuth) => {
                        provision::secure_address(substitution, "/mcp/url", &url)?
                    }
                    None => address(substitution, "/mcp/url", &url)?,
                };
                let headers = substitution.headers("/mcp/headers", self.headers);
                if self.auth.is_some()
                    && headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
                {
                    substitution.document.error(
                        "/mcp/headers",
                        flaw(
                            "`Authorization` is given twice",
                            "Remove the header, or else `auth`.",
                        ),
                    );
                }
                substitution.secrets.origin = Some(Origin::from(&url));
                Some(Transport::Web { url, headers })
            }
            (None, Some(words)) => {
                refuse_keys(&mut substitution.document, "/mcp", &["headers", "auth"], "`command`");
                // One process serves everyone.
                substitution.variables = &[];
                CommandRunner::resolve("/mcp", words, self.env.unwrap_or_default(), substitution)
                    .map(Transport::Program)
            }
            (None, None) if substitution.document.has_errors => None,
            (None, None) | (Some(_), Some(_)) => {
                let unclear = flaw(
                    "`mcp` does not say where the server is",
                    "Give exactly one of `url` and `command`.",
                );
                substitution.document.check("/mcp", Err(unclear))
            }
        }
    }
}

impl Loader<'_> {
    /// Each action's `auth` must name a connection at which people sign in.
    pub(crate) fn check_sign_ins(
        &mut self,
        apps: &BTreeMap<AppName, Arc<App>>,
        names: &BTreeSet<String>,
        services: &BTreeMap<String, Arc<Service>>,
    ) {
        for (app, action) in
            apps.values().flat_map(|app| app.actions.values().map(move |action| (app, action)))
        {
            let Some(name) = &action.auth else { continue };
            let wrong = match services.get(name) {
                Some(service) if service.provision.is_some() => continue,
                _ if names.contains(name) => flaw(
                    format!("`auth` names {name}, at which nobody signs in"),
                    "Give that connection `oauth`.",
                ),
                _ => unknown("connection", name, names.iter().map(String::as_str)),
            };
            self.problems.reject(&format!("apps/{}/actions/{}.yaml", app.name, action.name), wrong);
        }
    }
}
