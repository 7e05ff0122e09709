//! Everything that differs between SQLite and Postgres when it comes to connecting and locking.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use dispatchd_domain::{Code, Result};
use futures::FutureExt;
use sqlx::{
    AnyConnection, AnyPool, ConnectOptions, Connection, any::AnyConnectOptions, pool::PoolOptions,
};
use url::Url;

use crate::{FolderLock, error::OrStoreError};

pub(crate) const OUR_FILE: &str = "dispatchd.db";

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that was checked as it was returned is not checked again this soon.
const JUST_CHECKED: Duration = Duration::from_millis(20);
/// A server that vanishes without closing its connections would otherwise be waited for for good.
pub(crate) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);

/// `FULL` syncs the log at each commit. The default for WAL can lose commits in a power cut. The rest
/// keeps the undo log of a statement over many rows off the disk, and the busy pages in memory.
const SQLITE_SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA temp_store = MEMORY; PRAGMA cache_size = -4000; PRAGMA wal_autocheckpoint = 4000";

/// A deferred transaction fails at once, with no wait, if it meets another writer.
pub(crate) const SQLITE_BEGIN: &str = "BEGIN IMMEDIATE;";

pub enum Location {
    Embedded(FolderLock),
    /// A `postgres://` URL.
    Postgres(String),
}

#[derive(Clone)]
pub(crate) enum Engine {
    Sqlite { folder: PathBuf },
    Postgres,
}

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) engine: Engine,
    options: AnyConnectOptions,
}

impl Database {
    pub(crate) fn at(location: &Location) -> Result<Self> {
        match location {
            Location::Embedded(folder) => Self::sqlite(folder.path(), &folder.path().join(OUR_FILE)),
            Location::Postgres(url) => match Url::parse(url) {
                Ok(url) if matches!(url.scheme(), "postgres" | "postgresql") => {
                    refuse_unknown_tls_setting("DATABASE_URL", &url)?;
                    Self::new(Engine::Postgres, &url)
                }
                _ => Err(Code::Misconfigured.because(
                    "DATABASE_URL must look like postgres://user:password@host/database. Unset it to use SQLite.",
                )),
            },
        }
    }

    pub(crate) fn sqlite(folder: &Path, file: &Path) -> Result<Self> {
        let url = Url::from_file_path(file)
            .ok()
            .and_then(|file| Url::parse(&format!("sqlite://{}?mode=rwc", file.path())).ok());
        let url = url.ok_or_else(|| {
            Code::Misconfigured.because(format!("SQLite cannot open {}", file.display()))
        })?;
        Self::new(Engine::Sqlite { folder: folder.to_owned() }, &url)
    }

    pub(crate) fn new(engine: Engine, url: &Url) -> Result<Self> {
        sqlx::any::install_default_drivers();
        Ok(Self {
            engine,
            options: AnyConnectOptions::from_url(url).or_store_error()?.disable_statement_logging(),
        })
    }

    pub(crate) fn url(&self) -> &Url {
        &self.options.database_url
    }

    pub(crate) fn is_postgres(&self) -> bool {
        matches!(self.engine, Engine::Postgres)
    }

    /// A connection outside the pool, which may write.
    pub(crate) async fn connect(&self) -> sqlx::Result<AnyConnection> {
        let mut connection = within(CONNECT_TIMEOUT, self.options.connect()).await?;
        if !self.is_postgres() {
            sqlx::raw_sql(SQLITE_SETTINGS).execute(&mut connection).await?;
        }
        Ok(connection)
    }

    pub(crate) async fn version(&self) -> sqlx::Result<String> {
        let sql = match self.engine {
            Engine::Sqlite { .. } => "SELECT 'SQLite ' || sqlite_version()",
            Engine::Postgres => "SELECT 'Postgres ' || current_setting('server_version')",
        };
        sqlx::query_scalar(sql).fetch_one(&mut self.connect().await?).await
    }

    pub(crate) fn readers(&self) -> AnyPool {
        let readers = match self.engine {
            Engine::Sqlite { .. } => pool(2),
            // The pool's own check of a returned connection has no time limit.
            Engine::Postgres => pool(4)
                .after_release(|connection, _| Box::pin(is_alive(connection)))
                .before_acquire(|connection, metadata| match metadata.idle_for < JUST_CHECKED {
                    true => Box::pin(async { Ok(true) }),
                    false => Box::pin(is_alive(connection)),
                }),
        };
        readers.test_before_acquire(false).connect_lazy_with(self.options.clone())
    }

    /// The statement that opens a write.
    pub(crate) fn begin(&self, is_shared: bool) -> &'static str {
        match self.engine {
            Engine::Sqlite { .. } => SQLITE_BEGIN,
            // A batch soon gives up on a lock, so that only the write which needs it goes on waiting.
            Engine::Postgres if is_shared => {
                "BEGIN; SET LOCAL lock_timeout = '250ms'; SET LOCAL idle_in_transaction_session_timeout = '5s'"
            }
            // A node that freezes mid-write must not hold its rows past its lease.
            Engine::Postgres => {
                "BEGIN; SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '5s'"
            }
        }
    }
}

async fn is_alive(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    within(CONNECT_TIMEOUT, connection.ping()).await.map(|()| true)
}

/// sqlx would pass over it, and connect with less protection than was asked for.
pub(crate) fn refuse_unknown_tls_setting(what: &str, url: &Url) -> Result<()> {
    const KNOWN: [&str; 9] = [
        "sslmode",
        "ssl-mode",
        "sslrootcert",
        "ssl-root-cert",
        "ssl-ca",
        "sslcert",
        "ssl-cert",
        "sslkey",
        "ssl-key",
    ];
    let is_unknown = |key: &str| key.to_lowercase().starts_with("ssl") && !KNOWN.contains(&key);
    match url.query_pairs().find(|(key, _)| is_unknown(key)) {
        None => Ok(()),
        Some((key, _)) => Err(Code::Misconfigured.because(format!(
            "{what} has {key}, which is not known. TLS is set with sslmode, sslrootcert, sslcert and sslkey."
        ))),
    }
}

#[expect(clippy::disallowed_methods, reason = "the one place that opens a pool")]
pub(crate) fn pool<DB: sqlx::Database>(size: u32) -> PoolOptions<DB> {
    PoolOptions::new().max_connections(size).acquire_timeout(CONNECT_TIMEOUT)
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    let timed_out =
        || std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(|_| timed_out())?
}

/// Every query on the readers' pool is awaited through this. It is boxed, since it takes kilobytes
/// and most callers seldom get as far.
pub(crate) fn read<T>(
    query: impl Future<Output = sqlx::Result<T>>,
) -> impl Future<Output = Result<T>> {
    within(STATEMENT_TIMEOUT, Box::pin(query)).map(OrStoreError::or_store_error)
}
