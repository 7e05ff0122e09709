//! Backups, and restoring one. What is restored is paused, since the world has gone on without it.

mod postgres;
mod sqlite;
mod transfer;

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use dispatchd_domain::{AppName, Audit, Code, Error, Principal, Proof, Result, Timestamp, Trail};
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::{
    Location, error::OrStoreError, json::encode, private_file, queue::hold, sql::Sql, tx::Tx,
};

/// It is written last, so a folder without it holds no whole backup.
const MANIFEST: &str = "backup.json";

/// A folder with a copy of all the databases. The master key is not in it.
pub struct Backup {
    folder: PathBuf,
    manifest: Manifest,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    time: Timestamp,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "engine", rename_all = "lowercase")]
enum Contents {
    Sqlite { apps: Vec<AppName> },
    Postgres,
}

impl Backup {
    /// The data folder may be in use.
    pub async fn of_folder(data: &Path, to: &Path) -> Result<Self> {
        let apps = sqlite::apps_in(data)?;
        Self::make(to, Contents::Sqlite { apps: apps.clone() }, async |to| {
            sqlite::back_up(data, &apps, to).await
        })
        .await
    }

    pub async fn of_postgres(url: &str, to: &Path) -> Result<Self> {
        let database = postgres::in_use(url).await?;
        Self::make(to, Contents::Postgres, async |to| postgres::back_up(&database, to).await).await
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let refuse = |cause: String| {
            Code::InvalidInput
                .because(format!("{} holds no whole backup: {cause}.", folder.display()))
        };
        let text = private_file::read(&folder.join(MANIFEST))?;
        let text = text.ok_or_else(|| {
            refuse(format!("it has no {MANIFEST}, which `dispatchd backup` writes last"))
        })?;
        let manifest = serde_json::from_str(&text)
            .map_err(|error| refuse(format!("{MANIFEST} cannot be read ({error})")))?;
        Ok(Self { folder: folder.canonicalize().map_err(unusable(folder))?, manifest })
    }

    pub fn time(&self) -> Timestamp {
        self.manifest.time
    }

    /// For a backup of SQLite, the apps that have a database in it.
    pub fn sqlite_apps(&self) -> Option<&[AppName]> {
        match &self.manifest.contents {
            Contents::Sqlite { apps } => Some(apps),
            Contents::Postgres => None,
        }
    }

    /// Into an empty place, on the engine that it came from. Gives the fingerprint of the master key
    /// that its vault needs, if it has one.
    pub async fn restore(&self, location: &Location) -> Result<Option<String>> {
        match (self.sqlite_apps(), location) {
            (Some(apps), Location::Embedded(data)) => sqlite::restore(self, apps, data.path()).await,
            (None, Location::Postgres(_)) => postgres::restore(self, location).await,
            (Some(_), Location::Postgres(_)) | (None, Location::Embedded(_)) => Err(Code::InvalidInput
                .because("The backup is of Postgres. Set DATABASE_URL to the database to restore it into.")),
        }
    }

    async fn make(
        to: &Path,
        contents: Contents,
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<Self> {
        fs::create_dir_all(to).map_err(unusable(to))?;
        if fs::read_dir(to).map_err(unusable(to))?.next().is_some() {
            return Err(Code::AlreadyExists
                .because(format!("{} is not empty. Name a new folder.", to.display())));
        }
        fs::set_permissions(to, fs::Permissions::from_mode(0o700)).map_err(unusable(to))?;
        let (folder, time) = (to.canonicalize().map_err(unusable(to))?, Timestamp::now());
        fill(&folder).await?;
        let manifest = Manifest { time, contents };
        private_file::write(&folder.join(MANIFEST), &encode(&manifest).or_store_error()?)?;
        Ok(Self { folder, manifest })
    }

    /// The last step of any restore, in its caller's transaction. Gives the master key's fingerprint.
    async fn settle(
        &self,
        sql: &mut AnyConnection,
        postgres: bool,
    ) -> sqlx::Result<Option<String>> {
        let by = Trail::direct(&Principal::owner(Proof::Local));
        let record = Audit::new(by, "backup.restore", &self.folder.display().to_string());
        let mut tx = Tx::new(sql, postgres);
        tx.run_each(&[hold(), Sql::new("DELETE FROM node")]).await?;
        tx.audit(&[record]).await?;
        sqlx::query_scalar("SELECT master FROM vault_key ORDER BY version DESC LIMIT 1")
            .fetch_optional(tx.sql().await?)
            .await
    }
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| {
        Code::StoreUnavailable.because(format!("{} cannot be used: {error}", path.display()))
    }
}
