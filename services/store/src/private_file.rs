//! Small files that hold credentials.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use dispatchd_domain::{Code, Error, Result};

/// Gives `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>> {
    if_present(path, fs::read_to_string(path))
}

/// With mode 0600. A reader sees all of the old text or all of the new, after a power cut too.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let draft = path.with_extension("new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().map_err(|error| unusable(path, &error))
}

/// Gives whether there was such a file.
pub fn remove(path: &Path) -> Result<bool> {
    Ok(if_present(path, fs::remove_file(path))?.is_some())
}

fn if_present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| unusable(path, &error)),
    }
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Code::StoreUnavailable.because(format!("{} cannot be used: {error}", path.display()))
}
