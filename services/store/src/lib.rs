//! All SQL on our own tables, for SQLite and Postgres alike.
//!
//! Methods are named noun first, and each write is atomic. Only the store makes a [`Claim`], and
//! only a current claim appends to a journal.

mod accept;
mod app_database;
mod cancel;
mod claim;
mod engine;
mod error;
mod folder;
mod inbox;
mod json;
mod lease;
mod migrate;
mod outage;
mod step;
mod task;
mod writer;

use dispatchd_domain::{Error, NodeId, Result};
use sqlx::AnyPool;

pub use accept::Accepted;
pub use app_database::AppDatabase;
pub use claim::{Awake, Claim, Loaded, Sweep};
pub use engine::Location;
pub use folder::FolderLock;
pub use inbox::{Aftermath, Cause, Ending, Numbered, Wake};
pub use migrate::Migration;
pub use step::{Ownership, Step, Stepped};
pub use task::{Cursor, Found, Page, TaskFilter};

use crate::{engine::Database, error::OrStoreError, lease::Lease, writer::Writer};

pub struct Store {
    node: NodeId,
    database: Database,
    readers: AnyPool,
    writer: Writer,
    lease: Lease,
}

impl Store {
    /// Connects, migrates and takes this process's lease.
    pub async fn open(location: Location) -> Result<Self> {
        let node = NodeId::generate();
        let database = Database::at(&location)?;
        migrate::ours(&database).await?;
        let lease = Lease::take(location, &database, &node).await?;
        Ok(Self {
            node,
            readers: database.readers(),
            writer: Writer::start(&database),
            database,
            lease,
        })
    }

    /// Says which database is there, and changes nothing in it.
    pub async fn probe(location: &Location) -> Result<String> {
        Database::at(location)?.version().await.or_store_error()
    }

    pub fn node(&self) -> &NodeId {
        &self.node
    }

    pub async fn ping(&self) -> Result<()> {
        sqlx::query("SELECT 1 FROM node LIMIT 1")
            .execute(&self.readers)
            .await
            .map(drop)
            .or_store_error()
    }

    /// Why no write has been committed for the last few seconds, if they have been failing.
    pub fn write_outage(&self) -> Option<Error> {
        self.writer.outage()
    }

    /// Gives up the lease, so that other nodes need not wait for it to run out.
    pub async fn close(&self) -> Result<()> {
        self.lease.release(&self.readers, &self.node).await.or_store_error()
    }
}
