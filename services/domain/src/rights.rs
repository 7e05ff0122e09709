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

/// Something that a credential may do besides using apps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Admin,
    Approve,
    Publish,
}

impl Scope {
    pub const ALL: [Self; 3] = [Self::Admin, Self::Approve, Self::Publish];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Approve => "approve",
            Self::Publish => "publish",
        }
    }
}

impl FromStr for Scope {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = |scope: &Self| scope.as_str().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let scopes = Self::ALL.map(Self::as_str).join(", ");
            let text = abridge(text, 80);
            Code::InvalidInput
                .because(format!("{text:?} is not a scope. The scopes are: {scopes}."))
        })
    }
}
