//! An app's `pages/` folder.

use std::{collections::BTreeMap, sync::LazyLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use regex::Regex;
use sha2::{Digest, Sha256};

use crate::{
    Loader,
    files::{Listing, is_litter, plain_text},
};

/// By their paths in the folder. Nothing but these is ever served.
#[derive(Debug, Default)]
pub struct Pages(BTreeMap<String, PageFile>);

#[derive(Debug)]
pub struct PageFile {
    pub bytes: Vec<u8>,
    /// For a page, the digest of each script that is written in it, as a content security policy names it.
    pub scripts: Option<Vec<String>>,
}

impl Pages {
    /// With its whole path. A page's may be given without `.html`, and an index's as its folder's.
    pub fn find(&self, path: &str) -> Option<(&str, &PageFile)> {
        let folder = path.trim_end_matches('/');
        let index = format!("{folder}/index.html");
        let paths = [path, &format!("{folder}.html"), index.trim_start_matches('/')];
        let found = paths.into_iter().find_map(|path| {
            self.0
                .get_key_value(path)
                .or_else(|| self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(path)))
        });
        let first = || self.0.iter().find(|(_, file)| path.is_empty() && file.scripts.is_some());
        found.or_else(first).map(|(path, file)| (path.as_str(), file))
    }

    /// Whether `path` leads to a page, and not to a script or an image.
    pub fn has_view(&self, path: &str) -> bool {
        self.find(path).is_some_and(|(_, file)| file.scripts.is_some())
    }

    /// The paths of those that are pages.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, file)| file.scripts.is_some()).map(|(path, _)| path.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.paths().next().is_none()
    }
}

impl Loader<'_> {
    pub(crate) fn pages(&mut self, app: &Listing) -> Pages {
        Pages(app.find("pages").map(|top| self.page_files(&top.path)).unwrap_or_default())
    }

    pub(crate) fn page_files(&mut self, folder: &str) -> BTreeMap<String, PageFile> {
        let file = |(path, bytes): (String, Vec<u8>)| {
            let is_page = [".html", ".htm"].iter().any(|end| path.to_lowercase().ends_with(end));
            let scripts = is_page.then(|| scripts(&String::from_utf8_lossy(&bytes)));
            (path, PageFile { bytes, scripts })
        };
        self.tree(folder, |name| !is_litter(name) && !is_backup(name))
            .into_iter()
            .map(file)
            .collect()
    }
}

/// Every other file of such a folder is served, whatever its ending.
fn is_backup(name: &str) -> bool {
    [".bak", ".old", ".orig", ".swp", ".tmp"].iter().any(|end| name.to_lowercase().ends_with(end))
}

/// A browser makes line ends plain before it takes the digest.
fn scripts(html: &str) -> Vec<String> {
    static SCRIPT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?is)<!--.*?-->|<script\b[^>]*>(.*?)</script").ok());
    let html = plain_text(html);
    let sources = SCRIPT
        .iter()
        .flat_map(|script| script.captures_iter(&html))
        .filter_map(|found| found.get(1));
    let digest = |source: regex::Match<'_>| {
        format!("'sha256-{}'", STANDARD.encode(Sha256::digest(source.as_str())))
    };
    sources.filter(|source| !source.is_empty()).map(digest).collect()
}
