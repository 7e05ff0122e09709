//! The workspace as pieces: putting it together, and finding which have changed.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use dispatchd_domain::{Code, Error, Node, Piece, Result, abridge};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use sha2::{Digest, Sha256};

use crate::{MAX_FILES, wire::Report};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
/// Postgres indexes no longer key.
const MAX_PATH_BYTES: usize = 2000;
/// Files' times move in ticks, so one that was changed this recently can change again and show nothing.
const TICK: Duration = Duration::from_millis(20);

/// The least that a file takes in memory.
const PAGE_BYTES: u64 = 4096;
/// A shorter link takes none.
const SHORT_LINK_BYTES: u64 = 128;

type Sink<'a> = dyn FnMut(Report, &[u8]) -> io::Result<()> + 'a;

pub(super) struct Tree {
    root: PathBuf,
    max_bytes: usize,
    /// What the host has been told.
    known: HashMap<PathBuf, Known>,
    /// A file gets its mode and its time once all of it is there.
    unfinished: Vec<(PathBuf, u32, u64)>,
}

struct Known {
    /// Its inode and that one's last change, if those can be relied on.
    stamp: Option<(u64, SystemTime)>,
    node: Node,
    digests: Vec<[u8; 32]>,
}

impl Tree {
    pub(super) fn new(root: PathBuf, max_bytes: usize) -> Self {
        Self { root, max_bytes, known: HashMap::new(), unfinished: Vec::new() }
    }

    /// Pieces may come in any order.
    pub(super) fn load(&mut self, piece: &Piece, bytes: &[u8]) -> Result<()> {
        let path =
            self.root.join(OsStr::from_bytes(&Vec::from_iter(percent_decode_str(&piece.path))));
        if let Some(Node::File { mode, modified }) = piece.node {
            self.unfinished.push((path.clone(), mode, modified));
        }
        let load = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            match piece.node {
                Some(Node::Folder) => fs::create_dir_all(&path),
                Some(Node::Link) => symlink(OsStr::from_bytes(bytes), &path),
                Some(Node::File { .. }) | None => {
                    let file =
                        File::options().write(true).create(true).truncate(false).open(&path)?;
                    file.write_all_at(bytes, u64::from(piece.number) * Piece::BYTES as u64)
                }
            }
        };
        load().map_err(|error| self.unloadable(&error))
    }

    pub(super) fn loaded(&mut self, is_saved: bool) -> Result<()> {
        let finished = std::mem::take(&mut self.unfinished).into_iter().try_for_each(
            |(path, mode, modified)| {
                let file = File::open(path)?;
                file.set_modified(UNIX_EPOCH + Duration::from_nanos(modified))?;
                file.set_permissions(Permissions::from_mode(mode))
            },
        );
        finished.map_err(|error| self.unloadable(&error))?;
        if is_saved { self.changes(&mut |_, _| Ok(())) } else { Ok(()) }
    }

    /// It reads only the files whose stamps have moved.
    pub(super) fn changes(&mut self, report: &mut Sink<'_>) -> Result<()> {
        let (settled, entries) = (SystemTime::now() - TICK, self.entries()?);
        let mut before = std::mem::replace(&mut self.known, HashMap::with_capacity(entries.len()));
        for (path, metadata) in entries {
            let stamp = (metadata.ino(), time(metadata.ctime(), metadata.ctime_nsec()));
            let known = match before.remove(&path) {
                Some(known) if known.stamp == Some(stamp) => known,
                old => {
                    let fresh =
                        self.compare(&path, &metadata, old.as_ref(), report).map_err(unreadable)?;
                    Known { stamp: Some(stamp).filter(|(_, changed)| *changed < settled), ..fresh }
                }
            };
            self.known.insert(path, known);
        }
        before
            .keys()
            .try_for_each(|gone| report(Report::Cut(self.name(gone), 0), &[]))
            .map_err(unreadable)
    }

    /// Reports the pieces that differ from `old`.
    fn compare(
        &self,
        path: &Path,
        metadata: &Metadata,
        old: Option<&Known>,
        report: &mut Sink<'_>,
    ) -> io::Result<Known> {
        let (node, mut content): (_, Box<dyn Read>) = if metadata.is_dir() {
            (Node::Folder, Box::new(io::empty()))
        } else if metadata.is_symlink() {
            (
                Node::Link,
                Box::new(io::Cursor::new(
                    fs::read_link(path)?.into_os_string().into_encoded_bytes(),
                )),
            )
        } else {
            let since = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            let (mode, modified) =
                (open_up(path, metadata, 0o400)?, since.as_nanos().try_into().unwrap_or(u64::MAX));
            (Node::File { mode, modified }, Box::new(File::open(path)?))
        };

        let (mut digests, mut bytes) = (Vec::new(), Vec::new());
        for number in 0.. {
            bytes.clear();
            if content.by_ref().take(Piece::BYTES as u64).read_to_end(&mut bytes)? == 0
                && number > 0
            {
                if old.is_some_and(|old| old.digests.len() > digests.len()) {
                    report(Report::Cut(self.name(path), number), &[])?;
                }
                break;
            }
            let (digest, node) = (Sha256::digest(&bytes).into(), (number == 0).then_some(node));
            let is_same = |old: &Known| {
                old.digests.get(digests.len()) == Some(&digest)
                    && node.is_none_or(|node| node == old.node)
            };
            if !old.is_some_and(is_same) {
                report(
                    Report::Piece(Piece { path: self.name(path), number, node, bytes: Vec::new() }),
                    &bytes,
                )?;
            }
            digests.push(digest);
        }
        Ok(Known { stamp: None, node, digests })
    }

    /// Every file, folder and link, if they are within the limits. Holes and hard links count in
    /// full, since they are stored in full.
    fn entries(&self) -> Result<Vec<(PathBuf, Metadata)>> {
        let too_big =
            |cause: String| Err(Code::LimitReached.because(format!("the workspace {cause}")));
        let top = (self.root.clone(), self.root.metadata().map_err(unreadable)?);
        let (mut entries, mut folders, mut bytes) = (Vec::new(), vec![top], 0_u64);
        while let Some((folder, metadata)) = folders.pop() {
            for entry in open_up(&folder, &metadata, 0o700)
                .and_then(|_| fs::read_dir(&folder))
                .map_err(unreadable)?
            {
                let (path, metadata) = entry
                    .and_then(|entry| Ok((entry.path(), entry.metadata()?)))
                    .map_err(unreadable)?;
                if path.as_os_str().len() > MAX_PATH_BYTES / 3
                    && self.name(&path).len() > MAX_PATH_BYTES
                {
                    return too_big(format!(
                        "has a path that is too long: {}",
                        abridge(&path.to_string_lossy(), 200)
                    ));
                }
                if metadata.is_dir() {
                    folders.push((path.clone(), metadata.clone()));
                } else if metadata.is_file() {
                    bytes = bytes.saturating_add(
                        metadata.len().checked_next_multiple_of(PAGE_BYTES).unwrap_or(u64::MAX),
                    );
                } else if metadata.is_symlink() {
                    bytes =
                        bytes.saturating_add(metadata.len() / SHORT_LINK_BYTES * SHORT_LINK_BYTES);
                } else {
                    continue;
                }
                entries.push((path, metadata));
            }
        }
        if entries.len() > MAX_FILES {
            return too_big(format!("has more than {MAX_FILES} files"));
        }
        if bytes > (self.max_bytes as u64).next_multiple_of(PAGE_BYTES) {
            return too_big(format!(
                "has more than {} bytes (limits.sandboxBytes)",
                self.max_bytes
            ));
        }
        Ok(entries)
    }

    fn name(&self, path: &Path) -> String {
        percent_encode(
            path.strip_prefix(&self.root).unwrap_or(path).as_os_str().as_bytes(),
            ESCAPED,
        )
        .to_string()
    }

    fn unloadable(&self, error: &io::Error) -> Error {
        Code::Misconfigured.because(format!(
            "The workspace cannot be put into a sandbox of {} bytes (limits.sandboxBytes): {error}.",
            self.max_bytes
        ))
    }
}

/// Gives its owner the rights that reading it takes, and gives its mode.
fn open_up(path: &Path, metadata: &Metadata, needed: u32) -> io::Result<u32> {
    let mode = metadata.mode() & 0o777;
    if mode & needed != needed {
        fs::set_permissions(path, Permissions::from_mode(mode | needed))?;
    }
    Ok(mode | needed)
}

fn time(seconds: i64, nanoseconds: i64) -> SystemTime {
    UNIX_EPOCH
        + Duration::from_secs(seconds.unsigned_abs())
        + Duration::from_nanos(nanoseconds.unsigned_abs())
}

fn unreadable(error: io::Error) -> Error {
    Code::ActionFailed.because(format!("the workspace cannot be read: {error}"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    type Saved = BTreeMap<(String, u32), Piece>;

    /// Gives how many pieces were written.
    fn save(tree: &mut Tree, saved: &mut Saved) -> usize {
        let mut written = 0;
        let mut apply = |report, bytes: &[u8]| {
            match report {
                Report::Cut(path, left) => {
                    saved.retain(|(other, number), _| *other != path || *number < left)
                }
                Report::Piece(piece) => {
                    written += 1;
                    saved.insert(
                        (piece.path.clone(), piece.number),
                        Piece { bytes: bytes.to_vec(), ..piece },
                    );
                }
                _ => unreachable!(),
            }
            Ok(())
        };
        tree.changes(&mut apply).unwrap();
        written
    }

    fn listing(root: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let read = |(path, metadata): (PathBuf, Metadata)| {
            let target =
                fs::read_link(&path).map(|target| target.into_os_string().into_encoded_bytes());
            let content = target.or_else(|_| fs::read(&path)).unwrap_or_default();
            (path.strip_prefix(root).unwrap().to_owned(), (metadata.mode(), content))
        };
        Tree::new(root.into(), usize::MAX >> 1).entries().unwrap().into_iter().map(read).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_edits_are_restored_as_they_were(edits in prop::collection::vec((0..4_usize, 0..5_u8, 0..5_usize, any::<u8>()), 1..10)) {
            let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let (mut tree, mut saved) = (Tree::new(here.path().into(), 1 << 30), Saved::new());
            for (which, how, size, fill) in edits {
                let path = here.path().join(OsStr::from_bytes([&b"a"[..], b"a/b", b"%41 \n", b"\xff\xfe"][which]));
                let size = [0, 1, Piece::BYTES, Piece::BYTES + 1, 2 * Piece::BYTES][size];
                // Many of these make no sense where they fall, and fail.
                drop(match how {
                    0 | 1 => fs::write(&path, vec![fill; size]),
                    2 => fs::create_dir(&path),
                    3 => symlink("elsewhere", &path),
                    _ => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
                });
                save(&mut tree, &mut saved);
            }
            prop_assert_eq!(save(&mut tree, &mut saved), 0);

            let mut copy = Tree::new(there.path().into(), 1 << 30);
            saved.values().rev().for_each(|piece| copy.load(piece, &piece.bytes).unwrap());
            copy.loaded(true).unwrap();
            prop_assert_eq!(listing(here.path()), listing(there.path()));
            prop_assert_eq!(save(&mut copy, &mut saved), 0);
        }
    }
}
