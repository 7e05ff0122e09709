//! The files, tables and charts that come with an answer.

use std::{fs, io::Write, path::Path};

use dispatchd_a2a::{files_of, widgets_of, wire};
use dispatchd_domain::{Code, File, Result};

use crate::output;

pub(crate) fn of(task: &wire::Task) -> Vec<File> {
    files_of(task.artifacts.as_deref().unwrap_or_default())
}

pub(crate) fn widgets(task: &wire::Task) -> impl Iterator<Item = &str> {
    widgets_of(task.artifacts.as_deref().unwrap_or_default())
}

pub(crate) fn unsaved(file: &File) -> String {
    format!("The file {} came with the answer. `invoke --files DIR` saves such files.", file.name)
}

/// With no folder, they are only named. The server has chosen the names, so nothing is replaced.
pub(crate) fn save(files: &[File], folder: Option<&Path>) -> Result<()> {
    for file in files {
        let Some(folder) = folder else {
            output::progress(unsaved(file));
            continue;
        };
        let (path, bytes) = (folder.join(&file.name), file.bytes()?);
        fs::create_dir_all(folder)
            .and_then(|()| fs::File::create_new(&path)?.write_all(&bytes))
            .map_err(|error| {
                Code::InvalidInput.because(format!("{} cannot be saved: {error}", path.display()))
            })?;
        output::progress(format_args!("Saved {}", path.display()));
    }
    Ok(())
}
