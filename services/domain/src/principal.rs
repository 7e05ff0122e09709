use serde::{Deserialize, Serialize};

use crate::{Code, Result, id::check_label};

/// The organization of the workspace's files, of static tokens and of JWTs that name none.
pub const DEFAULT_ORG: &str = "default";

/// What a service account's subject starts with.
pub const SERVICE_PREFIX: &str = "service:";

/// What the subject starts with of a stranger whom a channel lets in.
pub const GUEST_PREFIX: &str = "guest:";

/// What a group's name starts with, in a list of people.
pub const GROUP_PREFIX: &str = "group:";

/// Stands for every admin of the organization, in a list of approvers.
pub const ADMINS: &str = "role:admin";

/// Who is asking. Rights are not kept here: they are looked up at each use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    pub org: String,
    /// An email in lower case, or a name with no `@` for a caller who is not a person.
    pub subject: String,
    pub proof: Proof,
}

/// How a principal was proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    AdminToken,
    /// The command line, with access to the data.
    Local,
    /// A token that an admin made.
    Token,
    /// One of `ACCESS_TOKENS`.
    AccessToken,
    /// A JWT or an envelope signed with `A2A_SECRET`.
    SharedSecret,
    /// A JWT from the issuer in `auth.oidc`.
    Oidc,
    Anonymous,
    /// A node says that it is working for them.
    NodeToken,
    /// A chat platform says so, in a request or on a connection that has been verified.
    Channel,
    /// A job runs as them.
    Job,
    /// The cookie of someone who has signed in.
    Session,
    /// The header of the proxy in `auth.proxy`.
    Proxy,
    /// A token that works only over MCP.
    Mcp,
    /// A site in `embed` says so, of someone at its page.
    Site,
    /// A page says that it is calling for an extension.
    Extension,
    /// The program that dispatchd runs inside says so.
    Host,
}

impl Proof {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::AdminToken => "admin_token",
            Self::Local => "local",
            Self::Token => "token",
            Self::AccessToken => "access_token",
            Self::SharedSecret => "shared_secret",
            Self::Oidc => "oidc",
            Self::Anonymous => "anonymous",
            Self::NodeToken => "node_token",
            Self::Channel => "channel",
            Self::Job => "job",
            Self::Session => "session",
            Self::Proxy => "proxy",
            Self::Mcp => "mcp",
            Self::Site => "site",
            Self::Extension => "extension",
            Self::Host => "host",
        }
    }

    /// Whether the person themselves is there, at a page.
    pub fn is_browser(self) -> bool {
        matches!(self, Self::Session | Self::Proxy)
    }
}

impl Principal {
    pub fn owner(proof: Proof) -> Self {
        Self::program("owner", proof)
    }

    /// The server itself, in what it does for nobody in particular.
    pub fn node() -> Self {
        Self::program("node", Proof::Local)
    }

    /// Whoever calls a `publicAgent` action with no credential.
    pub fn public() -> Self {
        Self::program("public", Proof::Anonymous)
    }

    /// A caller with no email.
    pub fn program(name: impl Into<String>, proof: Proof) -> Self {
        Self { org: DEFAULT_ORG.into(), subject: name.into(), proof }
    }

    /// A person. Requiring an email keeps anyone from naming themselves `owner`.
    pub fn member(org: &str, email: &str, proof: Proof) -> Result<Self> {
        check_label("an organization", org)?;
        check_label("an email", email)?;
        if !Self::is_email(email) {
            return Err(Code::InvalidInput.because(format!("{email:?} is not an email address")));
        }
        Ok(Self { org: org.into(), subject: email.to_lowercase(), proof })
    }

    pub fn is_email(text: &str) -> bool {
        !text.contains(|c: char| c.is_whitespace() || ":,;<>".contains(c))
            && text.split_once('@').is_some_and(|(name, host)| !name.is_empty() && !host.is_empty())
    }

    /// Whether there is someone who could approve, or sign in somewhere.
    pub fn is_person(&self) -> bool {
        self.is_owner() || Self::is_email(&self.subject)
    }

    /// The server's owner, who is above every organization.
    pub fn is_owner(&self) -> bool {
        self.subject == "owner"
    }
}
