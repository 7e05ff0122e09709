//! Confinement by bubblewrap: namespaces on the host's own kernel.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use dispatchd_domain::{Code, Result};
use tokio::process::Command;

use crate::{Backend, FOLDER, Mount, Spec, WORKSPACE};

/// Whom a server that is root runs it as.
const NOBODY: u32 = 65534;
const ISOLATION: &str = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --uid 1000 --gid 1000 \
    --hostname sandbox --as-pid-1 --new-session --die-with-parent --clearenv --proc /proc --dev /dev";
/// Most are links into `/usr`.
const SYSTEM: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// What programs need of `/etc` to start.
const SETTINGS: [&str; 3] = ["/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts"];
const ETC_BYTES: usize = 256 << 10;

pub struct Bubblewrap {
    /// The value of `PATH`.
    pub search_path: Option<String>,
    /// It holds keys, so no sandbox sees it.
    pub data_folder: PathBuf,
    /// A sandbox sees it only as a folder that it is given.
    pub workspace: PathBuf,
}

impl Backend for Bubblewrap {
    fn confine(&self, spec: &Spec, program: &[&str]) -> Result<Command> {
        let bwrap = which::which_in("bwrap", self.search_path.as_ref(), "/").map_err(|_| {
            Code::Misconfigured
                .because("bwrap is not on PATH. It takes Linux and the package bubblewrap")
        })?;
        let mut command = Command::new(bwrap);
        command.env_clear().current_dir("/").args(ISOLATION.split_whitespace());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }

        // Each is memory, so none may be without a size.
        let size = spec.limits.workspace_bytes;
        for (place, bytes) in
            [(WORKSPACE, size), ("/tmp", size), ("/dev/shm", size), ("/etc", ETC_BYTES)]
        {
            command.args(["--size", &bytes.to_string(), "--tmpfs", place]);
        }
        command.args(SETTINGS.into_iter().flat_map(|path| ["--ro-bind-try", path, path]));

        let existing = |path: &PathBuf| path.canonicalize().ok();
        let secrets = BTreeSet::from_iter(
            spec.secrets.iter().chain([&self.data_folder]).filter_map(existing),
        );
        let private = secrets.iter().cloned().chain(existing(&self.workspace)).collect();
        for place in SYSTEM {
            match fs::read_link(place) {
                Ok(target) => drop(command.arg("--symlink").arg(target).arg(place)),
                Err(_) if Path::new(place).is_dir() => mount(
                    &mut command,
                    &Mount { path: place.into(), is_writable: false },
                    place,
                    &private,
                )?,
                Err(_) => {}
            }
        }
        if let Some(folder) = &spec.folder {
            let path = folder.path.canonicalize().map_err(|error| {
                Code::Misconfigured.because(format!(
                    "the folder {} cannot be used: {error}",
                    folder.path.display()
                ))
            })?;
            mount(&mut command, &Mount { path, ..*folder }, FOLDER, &secrets)?;
        }
        command
            .args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", WORKSPACE, "--"])
            .args(program);
        Ok(command)
    }
}

/// Shows a folder at `place`, but for what is `hidden`.
fn mount(
    command: &mut Command,
    folder: &Mount,
    place: &str,
    hidden: &BTreeSet<PathBuf>,
) -> Result<()> {
    if let Some(secret) = hidden.iter().find(|secret| folder.path.starts_with(secret)) {
        let (folder, secret) = (folder.path.display(), secret.display());
        return Err(Code::Misconfigured
            .because(format!("{folder} is part of {secret}, which no sandbox may see")));
    }
    let is_outermost =
        |path: &&PathBuf| !path.ancestors().skip(1).any(|above| hidden.contains(above));
    let inside = Vec::from_iter(
        hidden.iter().filter(is_outermost).filter_map(|path| path.strip_prefix(&folder.path).ok()),
    );

    // A mount point cannot be renamed. A secret that was moved would not be found, and hidden, next time.
    let ways = inside.iter().flat_map(|path| path.ancestors().skip(1)).chain([Path::new("")]);
    for way in BTreeSet::from_iter(ways) {
        let bind = if folder.is_writable { "--bind" } else { "--ro-bind" };
        command.arg(bind).arg(folder.path.join(way)).arg(Path::new(place).join(way));
    }
    for path in inside {
        let shown = Path::new(place).join(path);
        match folder.path.join(path).is_dir() {
            true => command.arg("--tmpfs").arg(&shown).arg("--remount-ro").arg(&shown),
            false => command.args(["--ro-bind", "/dev/null"]).arg(&shown),
        };
    }
    Ok(())
}
