//! An agent card with this server's addresses and signature, the same on every surface.

use dispatchd_a2a::{Addresses, Card, CardKey, Dialect};
use dispatchd_domain::Result;
use serde_json::Value;

use crate::Admin;

/// The server's addresses, as one caller can reach them.
#[derive(Clone)]
pub struct Vantage {
    pub root: String,
    pub grpc: Option<String>,
}

impl Admin {
    /// `root` is the address by which the caller has come, if that is over HTTP. The gRPC port's
    /// own address is of use only to a caller on this machine.
    pub fn vantage(&self, root: Option<String>, is_local: bool) -> Vantage {
        let parts = &self.parts;
        let local = parts.local_grpc.as_ref().filter(|_| is_local && parts.public_url.is_none());
        Vantage {
            root: root.unwrap_or_else(|| parts.agents.home_url().to_owned()),
            grpc: parts.public_grpc.as_ref().or(local).cloned(),
        }
    }

    pub fn card_key(&self) -> Option<&CardKey> {
        self.parts.card_key.as_ref()
    }

    pub fn card_to_json(&self, card: &Card, vantage: &Vantage, dialect: Dialect) -> Result<Value> {
        let addresses = Addresses {
            http: Some(card.url_under(&vantage.root)),
            grpc: vantage.grpc.clone(),
            nats: None,
            needs_credential: !self.parts.authenticator.allows_anonymous(),
        };
        card.to_json(&addresses, dialect, self.card_key())
    }
}
