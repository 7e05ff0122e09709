//! The data folder's files besides the databases: the owner's token, and where its server listens.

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
use serde::{Deserialize, Serialize};

use crate::output;

const SERVER_FILE: &str = "server.json";
const ADMIN_TOKEN_FILE: &str = "admin-token";
const LOCK_POLL: Duration = Duration::from_millis(50);
const SAY_WAITING_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct DataFolder(PathBuf);

/// How the command line reaches a server on this machine.
#[derive(Serialize, Deserialize)]
pub(crate) struct LocalServer {
    pub(crate) url: String,
    pub(crate) token: String,
}

pub(crate) enum Holder {
    Us(FolderLock),
    Server(LocalServer),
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
            if let Some(text) =
                absent_ok(fs::read(&server_file)).map_err(|error| unusable(&server_file, &error))?
            {
                return serde_json::from_slice(&text)
                    .map(Holder::Server)
                    .map_err(|error| unusable(&server_file, &error.into()));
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

    pub(crate) fn advertise(&self, server: &LocalServer) -> Result<()> {
        let path = self.0.join(SERVER_FILE);
        let json = serde_json::to_vec(server).map_err(io::Error::from);
        json.and_then(|json| write_private(&path, &json)).map_err(|error| unusable(&path, &error))
    }

    /// The owner's token, made on first use.
    pub(crate) fn admin_token(&self) -> Result<String> {
        let path = self.admin_token_path();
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
