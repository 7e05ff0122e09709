//! Who is calling, and what they may use.

mod authenticate;
mod authorize;

pub use authenticate::{Authenticator, Credentials};
pub use authorize::{authorize_action, authorize_app, may};
