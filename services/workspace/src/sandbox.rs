//! An app's `sandbox` key, and its `sandbox/` folder.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Loader, Network, files::Listing, network::NetworkFile, problem::flaw,
    substitution::Substitution,
};

#[derive(Debug, Default)]
pub struct SandboxSettings {
    pub network: Network,
    pub folder: Option<Folder>,
    pub needs_approval: bool,
    /// What a new workspace starts with.
    pub seed: Vec<SeedFile>,
}

/// A folder of the server's that a sandbox is given.
#[derive(Clone, Debug)]
pub struct Folder {
    pub path: PathBuf,
    pub is_writable: bool,
}

#[derive(Debug)]
pub struct SeedFile {
    pub path: String,
    pub is_program: bool,
    pub bytes: Vec<u8>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct SandboxFile {
    /// deny, or a map with `allow`: "*" or a list of hosts. A host may be a map with `host` and `headers`.
    network: Option<NetworkFile>,
    /// A folder of the server's to mount at /folder: a map with `path` and `write`.
    folder: Option<FolderFile>,
    /// true if the requester must approve each command and each change to a file.
    #[serde(default)]
    needs_approval: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["path"]))]
struct FolderFile {
    /// Its path, from the app's folder.
    path: String,
    /// true if commands may change it.
    write: bool,
}

impl SandboxFile {
    pub(crate) fn resolve(
        self,
        app: &Path,
        substitution: &mut Substitution<'_>,
    ) -> SandboxSettings {
        const PATH: &str = "/sandbox/folder/path";
        let folder = self.folder.and_then(|FolderFile { path, write }| {
            let path = app.join(substitution.fixed(PATH, &path)?);
            // Only workers need to have it.
            if !path.is_dir() {
                let missing = flaw(
                    format!("there is no folder {}", path.display()),
                    "Make it, or correct the path.",
                );
                substitution.document.warn(PATH, missing);
            }
            Some(Folder { path, is_writable: write })
        });
        let network = self.network.map(|network| network.resolve("/sandbox/network", substitution));
        SandboxSettings {
            network: network.unwrap_or_default(),
            folder,
            needs_approval: self.needs_approval,
            seed: Vec::new(),
        }
    }
}

impl Loader<'_> {
    /// Dotfiles belong to it.
    pub(crate) fn seed(&mut self, app: &Listing) -> Vec<SeedFile> {
        let Some(top) = app.find("sandbox") else { return Vec::new() };
        // A mounted ConfigMap keeps its own copies under names that start with two dots.
        let files = self.tree(&top.path, |name| !name.starts_with("..") && name != ".DS_Store");
        let seed = |(path, bytes): (String, Vec<u8>)| {
            let file = fs::metadata(self.files.root.join(&top.path).join(&path));
            let mode = file.map_or(0, |file| file.permissions().mode());
            SeedFile { path, is_program: mode & 0o100 != 0 || bytes.starts_with(b"#!"), bytes }
        };
        files.into_iter().map(seed).collect()
    }
}
