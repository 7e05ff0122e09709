//! The ways in which a request and its response travel.

pub mod protobuf;
pub mod rest;
pub mod rpc;

use serde::{Deserialize, Serialize};

use crate::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binding {
    JsonRpc,
    Rest,
    Grpc,
    /// JSON-RPC, in NATS messages.
    Nats,
}

impl Binding {
    /// Those that a card can lead to.
    pub(crate) const STANDARD: [Self; 3] = [Self::JsonRpc, Self::Rest, Self::Grpc];

    pub fn name(self) -> &'static str {
        match self {
            Self::JsonRpc => "JSONRPC",
            Self::Rest => "HTTP+JSON",
            Self::Grpc => "GRPC",
            Self::Nats => "NATS",
        }
    }

    /// What 0.3 looks like on it.
    pub(crate) fn legacy(self) -> Dialect {
        match self {
            Self::JsonRpc | Self::Nats => Dialect::Legacy,
            Self::Rest | Self::Grpc => Dialect::LegacyProto,
        }
    }
}
