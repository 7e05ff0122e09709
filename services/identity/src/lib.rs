//! Who is calling, and what they may use.

mod approve;
mod authenticate;
mod authorize;
mod jwt;
mod member;
mod oidc;

pub use authenticate::{
    ACT_AS, Authenticator, Caller, Credentials, Presented, new_token, no_credential, token_hash,
};
pub use jwt::mint;
pub use member::{Member, subject};
pub use oidc::count_keys;
