//! Reading and writing one file. No command runs meanwhile, so a path stays what it was found to be.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use dispatchd_domain::{Code, Error, Result, abridge};

use crate::{FOLDER, Limits, WORKSPACE};

pub(super) fn read(path: &str, limits: Limits) -> Result<Vec<u8>> {
    let (file, limit) = (resolve(path)?, limits.transfer_bytes);
    let failed = |error| failure(path, "read", &error, limits);
    if fs::metadata(&file).map_err(failed)?.len() > limit as u64 {
        return Err(Code::TooLarge.because(format!(
            "{} is larger than {limit} bytes (limits.requestBytes).",
            quoted(path)
        )));
    }
    fs::read(file).map_err(failed)
}

pub(super) fn write(path: &str, bytes: &[u8], limits: Limits) -> Result<()> {
    let file = resolve(path)?;
    let write = || {
        // A write that fails part-way would lose what the file holds.
        let folder = file.parent().unwrap_or(&file);
        fs::create_dir_all(folder)?;
        let room = rustix::fs::statvfs(folder)?;
        let freed = fs::metadata(&file).map_or(0, |old| old.len().next_multiple_of(room.f_frsize));
        if bytes.len() as u64 > room.f_bavail * room.f_frsize + freed {
            return Err(io::ErrorKind::StorageFull.into());
        }
        fs::write(&file, bytes)
    };
    write().map_err(|error| failure(path, "written", &error, limits))
}

/// With every link followed. The end of the path need not be there yet.
fn resolve(path: &str) -> Result<PathBuf> {
    let refuse = |cause: &str| Code::InvalidInput.because(format!("{} {cause}.", quoted(path)));
    if path.ends_with('/') {
        return Err(refuse("names a folder"));
    }
    let whole = Path::new(WORKSPACE).join(path.strip_prefix("~/").unwrap_or(path));
    let there = whole.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(&whole);
    let rest = whole.strip_prefix(there).ok().filter(|rest| rest.iter().all(|part| part != ".."));
    let found = there
        .canonicalize()
        .ok()
        .zip(rest)
        .map(|(real, rest)| real.iter().chain(rest).collect::<PathBuf>());
    match found {
        Some(file) if [WORKSPACE, FOLDER].iter().any(|top| file.starts_with(top)) => {
            match file.exists() && !file.is_file() {
                true => Err(refuse("is not a plain file")),
                false => Ok(file),
            }
        }
        Some(_) => Err(refuse(&format!("leads out of {WORKSPACE}"))),
        None => Err(refuse(&format!("leads to nothing, or out of {WORKSPACE}"))),
    }
}

fn failure(path: &str, done: &str, error: &io::Error, limits: Limits) -> Error {
    let (path, room) = (quoted(path), limits.workspace_bytes);
    match error.kind() {
        io::ErrorKind::NotFound => Code::NotFound.because(format!("There is no file {path}.")),
        io::ErrorKind::StorageFull => Code::LimitReached.because(format!(
            "There is no room for {path}: the workspace holds {room} bytes (limits.sandboxBytes)."
        )),
        _ => Code::ActionFailed.because(format!("{path} cannot be {done}: {error}.")),
    }
}

fn quoted(path: &str) -> String {
    format!("{:?}", abridge(path, 300))
}
