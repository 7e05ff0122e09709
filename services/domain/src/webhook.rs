use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a caller wants to hear of its task. This shape is a file format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    /// Unique among its task's.
    pub id: String,
    pub url: String,
    pub token: Option<String>,
    /// The two halves of an `Authorization` header.
    pub scheme: Option<String>,
    pub credentials: Option<String>,
    /// Whether it was set in A2A 0.3, and so expects a body of that version.
    pub is_legacy: bool,
}

/// All but the id may hold a credential.
impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("id", &self.id).finish_non_exhaustive()
    }
}
