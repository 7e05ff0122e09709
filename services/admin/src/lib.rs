//! Each admin operation, written once. gRPC, the command line and the console are views of it.
//!
//! An operation is a method of a [`Session`], which only a credential opens. It begins by asking
//! for a permit, and the permit is the audit record without which the store changes nothing.

mod account;
mod approvals;
mod apps;
mod audit;
mod cards;
mod channels;
mod chat;
mod clients;
mod connections;
mod devices;
mod events;
mod groups;
mod identities;
mod invitations;
mod jobs;
mod listing;
mod members;
mod metrics;
mod nodes;
mod oauth_error;
mod orgs;
mod outbox;
mod personal;
mod reload;
mod resolve;
mod resources;
mod secrets;
mod session;
mod sign_in;
mod tasks;
mod threads;
mod tokens;
mod tree;

use std::sync::Arc;

use dispatchd_a2a::CardKey;
use dispatchd_agents::Agents;
use dispatchd_channels::Channels;
use dispatchd_domain::{Result, Roles, Timestamp};
use dispatchd_identity::{Authenticator, Hasher};
use dispatchd_store::Store;
use dispatchd_vault::Vault;

use crate::reload::Reloader;
pub use crate::{
    apps::{AppView, Invocation},
    cards::Vantage,
    channels::ChannelView,
    chat::Message,
    clients::{Consent, ConsentAsked, Tokens},
    connections::ConnectionView,
    devices::{DEVICE_CLIENT, DeviceCodes},
    events::{Emission, Publication, RememberedEvent},
    groups::Group,
    identities::IssuedCode,
    invitations::{Invitation, Invitee},
    jobs::{JobName, JobView},
    oauth_error::OAuthError,
    outbox::DestinationOrder,
    personal::Erasure,
    reload::{Files, WorkspaceStatus, summary},
    resolve::{Asker, SecretUser, Wish},
    resources::{PromptOf, ResourceView},
    secrets::{SecretRef, SecretView},
    session::Session,
    sign_in::{Knock, SignedIn},
    threads::{Audience, Thread, ThreadFilter, ThreadLine, Turn},
    tokens::{IssuedToken, TokenOrder},
    tree::{Branch, Tree},
};

/// One node's admin operations.
pub struct Admin {
    parts: Parts,
    reloader: Reloader,
    hasher: Hasher,
    started_at: Timestamp,
}

pub struct Parts {
    pub agents: Arc<Agents>,
    pub channels: Arc<Channels>,
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
    pub authenticator: Arc<Authenticator>,
    pub public_url: Option<String>,
    /// The `host:port` at which this machine reaches A2A's gRPC, and the one at which others do.
    pub local_grpc: Option<String>,
    pub public_grpc: Option<String>,
    pub card_key: Option<CardKey>,
    /// The machine's name, for a server. A command that does its own work is no node.
    pub host: Option<String>,
    pub roles: Roles,
}

impl Admin {
    pub async fn start(parts: Parts, files: Files) -> Arc<Self> {
        let admin = Self {
            parts,
            reloader: Reloader::new(files),
            hasher: Hasher::default(),
            started_at: Timestamp::now(),
        };
        admin.publish_report().await;
        Arc::new(admin)
    }

    /// Whether the database answers, and the node is not stopping.
    pub async fn ready(&self) -> Result<()> {
        self.parts.agents.ready().await
    }

    pub fn request_bytes(&self) -> usize {
        self.parts.agents.revision().workspace.limits.request_bytes
    }
}
