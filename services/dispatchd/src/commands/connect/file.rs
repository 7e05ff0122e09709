//! Changing one entry of another program's file, and nothing else in it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use dispatchd_domain::{Code, Error, McpHost, Result};
use dispatchd_net::Url;
use dispatchd_store::private_file;
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
};
use toml_edit::{DocumentMut, InlineTable, Item, Table, TableLike};

const BOM: &str = "\u{feff}";
const AUTHORIZATION: &str = "Authorization";

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) host: McpHost,
    pub(super) name: &'a str,
    pub(super) url: &'a str,
    pub(super) token: Option<&'a str>,
}

/// What a file has under an entry's name already.
pub(super) struct Found {
    pub(super) url: Option<String>,
    pub(super) token: Option<String>,
    is_program: bool,
}

pub(super) struct ConfigFile {
    path: PathBuf,
    text: String,
}

impl ConfigFile {
    /// A link is followed, so that it stays one.
    pub(super) fn new(path: &Path, text: String) -> Self {
        Self {
            path: path
                .canonicalize()
                .or_else(|_| std::path::absolute(path))
                .unwrap_or_else(|_| path.to_owned()),
            text,
        }
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(path, private_file::read(path)?.unwrap_or_default()))
    }

    /// An entry for another server is not replaced: its keys would be lost, or be sent to this one.
    pub(super) fn with(self, entry: &Entry<'_>) -> Result<(Self, Found)> {
        let (mark, text) =
            self.text.strip_prefix(BOM).map_or(("", self.text.as_str()), |text| (BOM, text));
        let changed =
            if entry.host == McpHost::Codex { in_toml(text, entry) } else { in_json(text, entry) };
        let refuse = |cause| {
            Code::InvalidInput.because(format!(
                "{} cannot be read, and no file was changed: {cause}",
                self.path.display()
            ))
        };
        let (changed, found) = changed.map_err(refuse)?;
        let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
        if found.is_program
            || found.url.as_ref().is_some_and(|url| origin(url) != origin(entry.url))
        {
            return Err(Code::AlreadyExists.because(format!("{} has another server named {}, and no file was changed. Remove it there, or give --name.", self.path.display(), entry.name)));
        }
        Ok((Self { text: format!("{mark}{changed}"), path: self.path }, found))
    }

    /// It keeps its mode, unless it now holds a credential.
    pub(super) fn save(&self, is_private: bool) -> Result<()> {
        let unusable = |error: std::io::Error| -> Error {
            Code::Misconfigured
                .because(format!("{} cannot be written: {error}", self.path.display()))
        };
        let mode = fs::metadata(&self.path).map_or(0o644, |before| before.permissions().mode());
        self.path.parent().map_or(Ok(()), fs::create_dir_all).map_err(unusable)?;
        private_file::write(&self.path, &self.text)?;
        if is_private {
            Ok(())
        } else {
            fs::set_permissions(&self.path, fs::Permissions::from_mode(mode)).map_err(unusable)
        }
    }
}

fn in_json(
    text: &str,
    Entry { host, name, url, token }: &Entry<'_>,
) -> Result<(String, Found), String> {
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(text, &options).map_err(|error| error.to_string())?;
    let within = |outer: Option<CstObject>, key: &str| {
        outer
            .and_then(|outer| outer.object_value_or_create(key))
            .ok_or_else(|| format!("{key:?} is not in an object, or is none"))
    };
    let entry = within(Some(within(root.object_value_or_create(), host.list_key())?), name)?;
    let text_in = |object: &CstObject, key: &str| {
        object.get(key)?.value()?.as_string_lit()?.decoded_value().ok()
    };
    let found = Found {
        url: text_in(&entry, "url"),
        token: entry
            .object_value("headers")
            .and_then(|headers| bearer(&text_in(&headers, AUTHORIZATION)?)),
        is_program: entry.get("command").is_some(),
    };
    let set = |object: &CstObject, key: &str, value: &str| match object.get(key) {
        Some(old) => old.set_value(CstInputValue::from(value)),
        None => drop(object.append(key, value.into())),
    };

    host.fields(url).into_iter().for_each(|(key, value)| set(&entry, key, value));
    match token {
        Some(token) => {
            set(&entry.object_value_or_set("headers"), AUTHORIZATION, &format!("Bearer {token}"))
        }
        // An old one would go to the new address, and stand in the way of signing in.
        None => entry
            .object_value("headers")
            .and_then(|headers| headers.get(AUTHORIZATION))
            .into_iter()
            .for_each(|old| old.remove()),
    }
    Ok((root.to_string(), found))
}

fn in_toml(
    text: &str,
    Entry { host, name, url, token }: &Entry<'_>,
) -> Result<(String, Found), String> {
    fn within<'a>(
        outer: &'a mut dyn TableLike,
        key: &str,
        new: Item,
    ) -> Result<&'a mut dyn TableLike, String> {
        outer
            .entry(key)
            .or_insert(new)
            .as_table_like_mut()
            .ok_or_else(|| format!("{key} is not a table"))
    }
    let mut document = text.parse::<DocumentMut>().map_err(|error| error.to_string())?;
    let mut implicit = Table::new();
    implicit.set_implicit(true);
    let is_inline = document.get(host.list_key()).is_some_and(Item::is_value);
    let list = within(document.as_table_mut(), host.list_key(), implicit.into())?;
    let entry = within(
        list,
        name,
        if is_inline { toml_edit::value(InlineTable::new()) } else { Table::new().into() },
    )?;

    let found = Found {
        url: entry.get("url").and_then(Item::as_str).map(str::to_owned),
        token: entry
            .get("http_headers")
            .and_then(|headers| bearer(headers.get(AUTHORIZATION)?.as_str()?)),
        is_program: entry.contains_key("command"),
    };
    let set = |table: &mut dyn TableLike, key: &str, text: &str| match table
        .get_mut(key)
        .and_then(Item::as_value_mut)
    {
        Some(old) => {
            let decor = old.decor().clone();
            *old = text.into();
            *old.decor_mut() = decor;
        }
        None => drop(table.insert(key, toml_edit::value(text))),
    };
    set(entry, "url", url);
    match token {
        Some(token) => set(
            within(entry, "http_headers", toml_edit::value(InlineTable::new()))?,
            AUTHORIZATION,
            &format!("Bearer {token}"),
        ),
        None => drop(
            entry
                .get_mut("http_headers")
                .and_then(Item::as_table_like_mut)
                .and_then(|headers| headers.remove(AUTHORIZATION)),
        ),
    }
    // It writes its own line ends.
    let written = document.to_string();
    Ok((
        if text.contains("\r\n") {
            written.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            written
        },
        found,
    ))
}

fn bearer(header: &str) -> Option<String> {
    header.strip_prefix("Bearer ").map(str::to_owned)
}
