//! Who is calling, and what they may use.

mod approve;
mod authenticate;
mod authorize;
mod jwt;
mod member;

pub use authenticate::{
    ACT_AS, Authenticator, Caller, Credentials, Presented, new_token, no_credential, token_hash,
};
pub use member::{Member, subject};
