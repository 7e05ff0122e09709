//! Who is calling, and what they may use.

mod approve;
mod authenticate;
mod authorize;
mod jwt;
mod login;
mod mcp_client;
mod member;
mod oidc;
mod password;
mod site;

pub use authenticate::{
    ACCESS_PREFIX, ACT_AS, Authenticator, Caller, Credentials, Presented, new_session, new_token,
    no_credential, random_secret, token_hash,
};
pub use authenticate::{HostCheck, named_by_host};
pub use jwt::mint;
pub use login::{Flow, Vouched, challenge_of};
pub use mcp_client::{McpClient, Registration};
pub use member::{Member, check_welcome, subject};
pub use oidc::count_keys;
pub use password::Hasher;
