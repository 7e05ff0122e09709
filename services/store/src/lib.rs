//! All SQL on our own tables, for SQLite and Postgres alike.
//!
//! Methods are named noun first, and each write is atomic. Only the store makes a [`Claim`], and
//! only a current claim appends to a journal. A change by an admin takes its audit record, and the
//! two are committed together.

mod accept;
mod app_database;
mod approval;
mod artifact;
mod attempt;
mod audit;
mod backup;
mod budget;
mod bulk;
mod cancel;
mod channel;
mod chat_identity;
mod claim;
mod consequence;
mod conversation;
mod device;
mod ending;
mod engine;
mod error;
mod event;
mod extension;
mod feed;
mod folder;
mod grant_request;
mod history;
mod inbox;
mod job;
mod journal;
mod json;
mod lane;
mod lease;
mod ledger;
mod long_result;
mod lookup;
mod member;
mod migrate;
mod node;
mod opening;
mod outage;
mod outbox;
mod parcel;
mod password;
mod pause;
mod personal;
pub mod private_file;
mod queue;
mod remote;
mod resource;
mod retention;
mod run;
mod sandbox;
mod secret;
mod sql;
mod state;
mod step;
mod task;
mod thread;
mod token;
mod tx;
mod voucher;
mod webhook;
mod writer;

use dispatchd_domain::{Error, NodeId, Result};
pub use extension::{Drawer, ExtensionItem};
use sqlx::AnyPool;
use tokio::sync::watch;

pub use accept::{Accepted, Intake};
pub use app_database::AppDatabase;
pub use approval::ApprovalFilter;
pub use audit::{AuditFilter, AuditRecord};
pub use backup::Backup;
pub use budget::{Charge, Estimate, Reserved};
pub use channel::{ChannelRecord, Health};
pub use chat_identity::ChatIdentity;
pub use claim::{Awake, Claim, SUSPECT_AFTER, Sweep};
pub use conversation::{ConversationRecord, Readership};
pub use device::{Device, DeviceWish};
pub use engine::Location;
pub use event::{EventFilter, EventRecord, Sighting};
pub use feed::Bulletin;
pub use folder::FolderLock;
pub use grant_request::GrantRequest;
pub use history::{Grouping, TaskSearch, UsageTotal};
pub use inbox::{Aftermath, Cause, Ending, Numbered, Wake};
pub use job::{DueJob, Planned};
pub use journal::Loaded;
pub use lane::{Fate, LaneClaim, Parcel, Posted, Progress, Settled, Way};
pub use ledger::LedgerRecord;
pub use long_result::Excerpt;
pub use member::{MemberRecord, NewMember, Org};
pub use migrate::Migration;
pub use node::NodeReport;
pub use outbox::{Backlog, ParcelRecord, ParcelState, Parked};
pub use parcel::{Posting, Received};
pub use password::Ticket;
pub use pause::PauseRecord;
pub use personal::ExportMark;
pub use queue::QueueState;
pub use resource::{Allowance, ResourceId, ResourceRecord, Revise, StoredBrief, Version, Viewer};
pub use run::{Advance, Closing, NewRun, OpenRun, Outset, Pulse, RunRecord};
pub use sandbox::SandboxRecord;
pub use secret::{Ciphertext, SecretId, SecretRecord, VaultKey};
pub use state::{StateKey, StateRecord};
pub use step::{Ownership, Step, Stepped};
pub use task::{Cursor, Found, TaskFilter, TaskPage};
pub use thread::{DraftRecord, Extent, OpenTask, Seat};
pub use token::Token;
pub use voucher::{Voucher, VoucherKind};

use crate::{
    engine::{Database, read},
    error::OrStoreError,
    journal::Journals,
    lease::Lease,
    lookup::Lookups,
    writer::Writer,
};

pub struct Store {
    node: NodeId,
    database: Database,
    readers: AnyPool,
    lookups: Lookups,
    journals: Journals,
    writer: Writer,
    lease: Lease,
    report: watch::Sender<Option<String>>,
}

impl Store {
    /// Connects, migrates and takes this process's lease.
    pub async fn open(location: Location) -> Result<Self> {
        let node = NodeId::generate();
        let database = Database::at(&location)?;
        migrate::ours(&database).await?;
        let (report, reports) = watch::channel(None);
        let lease = Lease::take(location, &database, &node, reports).await?;
        let readers = database.readers();
        Ok(Self {
            node,
            lookups: Lookups::start(database.clone()),
            journals: Journals::default(),
            readers,
            writer: Writer::start(&database),
            database,
            lease,
            report,
        })
    }

    /// Brings our tables up to date, and gives their version.
    pub async fn migrate(location: &Location) -> Result<i64> {
        migrate::ours(&Database::at(location)?).await
    }

    /// Says which database is there, and changes nothing in it.
    pub async fn probe(location: &Location) -> Result<String> {
        Database::at(location)?.version().await.or_store_error()
    }

    pub fn node(&self) -> &NodeId {
        &self.node
    }

    pub async fn ping(&self) -> Result<()> {
        read(sqlx::query("SELECT 1 FROM node LIMIT 1").execute(&self.readers)).await.map(drop)
    }

    /// Why no write has been committed for the last few seconds, if they have been failing.
    pub fn write_outage(&self) -> Option<Error> {
        self.writer.outage()
    }

    /// Gives up the lease, so that other nodes need not wait for it to run out.
    pub async fn close(&self) -> Result<()> {
        read(self.lease.release(&self.readers, &self.node)).await
    }
}
