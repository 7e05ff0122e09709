//! The data folder's files besides the databases: its tokens, and where its server listens.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use dispatchd_domain::{Code, Error, Result};
use dispatchd_store::FolderLock;
use rand::distr::{Alphanumeric, SampleString};

use crate::output;

const SERVER_FILE: &str = "server-url";
const ADMIN_TOKEN_FILE: &str = "admin-token";
const LOCAL_TOKEN_FILE: &str = "local-token";
const LOCK_POLL: Duration = Duration::from_millis(50);
const SAY_WAITING_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct DataFolder(PathBuf);

pub(crate) enum Holder {
    Us(FolderLock),
    /// A server, by its URL.
    Server(String),
}

pub(crate) fn new_token() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 43)
}

impl DataFolder {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub(crate) fn exists(&self) -> bool {
        self.0.exists()
    }

    pub(crate) fn admin_token_path(&self) -> PathBuf {
        self.0.join(ADMIN_TOKEN_FILE)
    }

    /// Takes the folder, or finds the server that has it. Waits while a one-shot command has it.
    pub(crate) async fn take(&self) -> Result<Holder> {
        let (began, mut said) = (Instant::now(), false);
        let server_file = self.0.join(SERVER_FILE);
        loop {
            if let Some(lock) = FolderLock::try_take(&self.0)? {
                absent_ok(fs::remove_file(&server_file))
                    .map_err(|error| unusable(&server_file, &error))?;
                return Ok(Holder::Us(lock));
            }
            if let Some(url) = absent_ok(fs::read_to_string(&server_file))
                .map_err(|error| unusable(&server_file, &error))?
            {
                return Ok(Holder::Server(url));
            }
            if !said && began.elapsed() > SAY_WAITING_AFTER {
                output::progress(format_args!(
                    "Waiting for another dispatchd command to finish with {}",
                    self.0.display()
                ));
                said = true;
            }
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    pub(crate) fn advertise(&self, url: &str) -> Result<()> {
        let path = self.0.join(SERVER_FILE);
        write_private(&path, url.as_bytes()).map_err(|error| unusable(&path, &error))
    }

    /// The owner's token for HTTP, where the environment gives none.
    pub(crate) fn admin_token(&self) -> Result<String> {
        self.token(ADMIN_TOKEN_FILE)
    }

    /// The command line's token. It outlasts a restart, so that a waiting command can reconnect.
    pub(crate) fn local_token(&self) -> Result<String> {
        self.token(LOCAL_TOKEN_FILE)
    }

    /// Made on first use.
    fn token(&self, file: &str) -> Result<String> {
        let path = self.0.join(file);
        let stored =
            absent_ok(fs::read_to_string(&path)).map_err(|error| unusable(&path, &error))?;
        if let Some(token) = stored.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
            return Ok(token.to_owned());
        }
        let token = new_token();
        write_private(&path, format!("{token}\n").as_bytes())
            .map_err(|error| unusable(&path, &error))?;
        Ok(token)
    }
}

/// Readers see the whole file or none of it.
fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)
}

fn absent_ok<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Code::StoreUnavailable.because(format!("{} cannot be used: {error}", path.display()))
}
