use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use dispatchd_domain::{Code, Result};

/// Sole use of a data folder. The system drops the lock when the process dies, however it dies.
#[derive(Debug)]
pub struct FolderLock {
    path: PathBuf,
    _file: File,
}

impl FolderLock {
    /// Makes the folder if need be. Gives `None` while another process holds it.
    pub fn try_take(folder: &Path) -> Result<Option<Self>> {
        Self::lock(folder).map_err(|error| {
            Code::StoreUnavailable
                .because(format!("The data folder {} cannot be used: {error}", folder.display()))
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn lock(folder: &Path) -> io::Result<Option<Self>> {
        if !folder.exists() {
            let mut builder = fs::DirBuilder::new();
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700)
                .recursive(true)
                .create(folder)?;
            fs::write(folder.join(".gitignore"), "*\n")?;
        }
        let file = File::options().create(true).append(true).open(folder.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { path: folder.canonicalize()?, _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}
