//! What a member is, and what a credential may do. A right takes both.

use std::str::FromStr;

use crate::{Code, Error, Result, abridge};

/// In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Member,
    Admin,
    Owner,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Member => "member",
            Self::Admin => "admin",
            Self::Owner => "owner",
        }
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |role: &Self| role.as_str().eq_ignore_ascii_case(text.trim());
        [Self::Member, Self::Admin, Self::Owner]
            .into_iter()
            .find(named)
            .ok_or_else(|| Code::InvalidInput.because("A role is one of member, admin and owner."))
    }
}

/// Something that a credential may do besides using apps. Those of MCP confine it to that instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Admin,
    Approve,
    Publish,
    McpRead,
    McpWrite,
    McpApps,
}

impl Scope {
    pub const POWERS: [Self; 3] = [Self::Admin, Self::Approve, Self::Publish];
    pub const OF_MCP: [Self; 3] = [Self::McpRead, Self::McpWrite, Self::McpApps];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::POWERS.into_iter().chain(Self::OF_MCP)
    }

    pub fn is_of_mcp(&self) -> bool {
        Self::OF_MCP.contains(self)
    }

    /// With a space between them, as OAuth lists them.
    pub fn spell<'a>(scopes: impl IntoIterator<Item = &'a Self>) -> String {
        Vec::from_iter(scopes.into_iter().map(|scope| scope.as_str())).join(" ")
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Approve => "approve",
            Self::Publish => "publish",
            Self::McpRead => "mcp:read",
            Self::McpWrite => "mcp:write",
            Self::McpApps => "mcp:apps",
        }
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |scope: &Self| scope.as_str().eq_ignore_ascii_case(text.trim());
        Self::all().find(named).ok_or_else(|| {
            let scopes = Vec::from_iter(Self::all().map(Self::as_str)).join(", ");
            let text = abridge(text, 80);
            Code::InvalidInput
                .because(format!("{text:?} is not a scope. The scopes are: {scopes}."))
        })
    }
}
