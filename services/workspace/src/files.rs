//! The workspace's files, as people and their editors save them.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use sha2::{Digest, Sha256};

use crate::{
    Limits, Loader, Severity,
    problem::{Flaw, flaw},
};

/// A link that leads back up would otherwise be followed for good.
const MAX_DEPTH: usize = 16;

pub(crate) struct Files {
    pub(crate) root: PathBuf,
    pub(crate) max_bytes: usize,
    stamps: Stamps,
    digest: Sha256,
}

/// How every file and folder that a load looked at stood at the time.
#[derive(Debug, Default)]
pub struct Stamps(Vec<(PathBuf, Option<Stamp>)>);

/// The inode shows a swapped link, as in a mounted ConfigMap.
type Stamp = (SystemTime, u64, u64);

impl Stamps {
    pub fn changed(&self) -> bool {
        self.0.iter().any(|(path, then)| stamp(path) != *then)
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok()?;
    Some((file.modified().ok()?, file.len(), file.ino()))
}

impl Files {
    pub(crate) fn at(root: &Path) -> Self {
        let root = std::path::absolute(root).unwrap_or_else(|_| root.to_owned());
        Self {
            root,
            max_bytes: Limits::default().file_bytes,
            stamps: Stamps::default(),
            digest: Sha256::new(),
        }
    }

    pub(crate) fn stamps(self) -> Stamps {
        self.stamps
    }

    /// For what the workspace depends on besides the files that are read as text.
    pub(crate) fn depend_on(&mut self, digest: impl AsRef<[u8]>) {
        self.digest.update(digest);
    }

    pub(crate) fn revision(&self) -> String {
        hex::encode(&self.digest.clone().finalize()[..6])
    }

    /// The file's full path. A change to it will cause a reload.
    pub(crate) fn visit(&mut self, path: &str) -> PathBuf {
        let path = self.root.join(path);
        self.stamps.0.push((path.clone(), stamp(&path)));
        path
    }
}

pub(crate) struct Entry {
    pub(crate) name: String,
    /// From the workspace's root.
    pub(crate) path: String,
    pub(crate) is_folder: bool,
}

impl Entry {
    /// The name without its extension, if that is one of `extensions` in any case.
    pub(crate) fn stem(&self, extensions: &[&str]) -> Option<&str> {
        let (stem, extension) = self.name.rsplit_once('.')?;
        (!self.is_folder && extensions.iter().any(|known| known.eq_ignore_ascii_case(extension)))
            .then_some(stem)
    }
}

pub(crate) const YAML: &[&str] = &["yaml", "yml"];

#[derive(Default)]
pub(crate) struct Listing(pub(crate) Vec<Entry>);

impl Listing {
    pub(crate) fn find(&self, name: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.name.eq_ignore_ascii_case(name))
    }
}

/// What editors, archivers and interpreters leave behind. Backups go by their own extensions.
pub(crate) fn is_litter(name: &str) -> bool {
    name.starts_with(['.', '#', '~'])
        || name.ends_with('~')
        || matches!(name, "__MACOSX" | "__pycache__" | "@eaDir")
}

impl Loader<'_> {
    /// A folder's entries by name, without litter.
    pub(crate) fn list(&mut self, folder: &str) -> Listing {
        self.list_where(folder, |name| !is_litter(name))
    }

    pub(crate) fn list_where(&mut self, folder: &str, is_wanted: fn(&str) -> bool) -> Listing {
        let entries = fs::read_dir(self.files.visit(folder))
            .and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.unwrap_or_else(|error| {
            let place = self.files.root.join(folder);
            let remedy = "Check the path and its permissions. `dispatchd init` makes a workspace.";
            self.problems.reject(
                &place.to_string_lossy(),
                flaw(format!("the folder cannot be read: {error}"), remedy),
            );
            Vec::new()
        });
        let mut listing: Vec<_> = entries
            .iter()
            .map(|entry| {
                let name = entry.file_name().to_string_lossy().into_owned();
                let path = Path::new(folder).join(&name).to_string_lossy().into_owned();
                Entry { name, path, is_folder: entry.path().is_dir() }
            })
            .filter(|entry| is_wanted(&entry.name))
            .collect();
        listing.sort_by(|a, b| a.name.cmp(&b.name));
        Listing(listing)
    }

    /// Each file below `top`, by its path from there, with its bytes as they are.
    pub(crate) fn tree(
        &mut self,
        top: &str,
        is_wanted: fn(&str) -> bool,
    ) -> Vec<(String, Vec<u8>)> {
        let (mut files, mut folders) = (Vec::new(), vec![(top.to_owned(), 0)]);
        while let Some((folder, depth)) = folders.pop() {
            if depth > MAX_DEPTH {
                let remedy = "Move it up, or remove the link that leads round in a circle.";
                self.problems.reject(
                    &folder,
                    flaw(format!("it lies more than {MAX_DEPTH} folders deep"), remedy),
                );
                break;
            }
            for entry in self.list_where(&folder, is_wanted).0 {
                if entry.is_folder {
                    folders.push((entry.path, depth + 1));
                    continue;
                }
                match self.bytes(&entry.path) {
                    Ok(bytes) => {
                        self.files.depend_on([entry.path.as_bytes(), &bytes].concat());
                        files.push((entry.path[top.len() + 1..].to_owned(), bytes));
                    }
                    Err(flaw) => self.problems.reject(&entry.path, flaw),
                }
            }
        }
        files
    }

    /// The entries of the folder `name` in `parent`, if there is one.
    pub(crate) fn list_inside(&mut self, parent: &Listing, name: &str) -> Listing {
        parent.find(name).map(|folder| self.list(&folder.path)).unwrap_or_default()
    }

    pub(crate) fn warn_of_unread(&mut self, parent: &Listing, folders: &[&str]) {
        for entry in
            folders.iter().filter_map(|name| parent.find(name)).filter(|entry| entry.is_folder)
        {
            let unread = flaw(
                "dispatchd does not read this folder",
                "It reads connections/, skills/, instructions/ and context/ at the top. In apps/APP/ it reads those last three, actions/, agents/, jobs/, evals/, migrations/, pages/, public/ and sandbox/.",
            );
            self.problems.add(Severity::Warning, &entry.path, 1, unread);
        }
    }

    /// A file's text, or `None` with the cause reported.
    pub(crate) fn read(&mut self, path: &str) -> Option<String> {
        self.text(path).map_err(|flaw| self.problems.reject(path, flaw)).ok()
    }

    pub(crate) fn text(&mut self, path: &str) -> Result<String, Flaw> {
        let text = String::from_utf8(self.bytes(path)?);
        let text =
            plain_text(&text.map_err(|_| {
                flaw("the file is not UTF-8 text", "Save it with the encoding UTF-8.")
            })?);
        for part in [path, "\0", &text, "\0"] {
            self.files.digest.update(part);
        }
        Ok(text)
    }

    pub(crate) fn bytes(&mut self, path: &str) -> Result<Vec<u8>, Flaw> {
        let (limit, mut bytes) = (self.files.max_bytes, Vec::new());
        let read = File::open(self.files.visit(path)).and_then(|mut file| {
            if file.metadata()?.len() > limit as u64 {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            file.read_to_end(&mut bytes)
        });
        read.map(|_| bytes).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => flaw(
                format!("the file is larger than {limit} bytes"),
                "Make it smaller, or raise limits.fileBytes.",
            ),
            _ => flaw(
                format!("the file cannot be read: {error}"),
                "Check that it exists, and its permissions.",
            ),
        })
    }
}

/// With no byte order mark, and with plain line ends.
pub(crate) fn plain_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}
