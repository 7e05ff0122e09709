//! Setting up MCP clients.

mod file;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use dispatchd_domain::{Code, McpHost, Result, Scope};
use dispatchd_store::private_file;
use dispatchd_workspace::is_plain_name;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::file::{ConfigFile, Entry};
use crate::{
    cli::mcp::{Connect, Reach},
    device::Issuer,
    output,
    settings::{Settings, base_url},
};

/// What is remembered for the next time.
#[derive(Default, Serialize, Deserialize)]
struct Choice {
    clients: Vec<String>,
    scope: Reach,
}

/// One of a server's MCP addresses, of which a person may have typed only the start.
struct Address {
    root: String,
    app: Option<String>,
    /// What a token is bound to.
    resource: String,
    url: String,
    is_public: bool,
}

impl Address {
    fn of(typed: &str) -> Result<Self> {
        let (path, query) = typed.split_at(typed.find('?').unwrap_or(typed.len()));
        let given = base_url("The server's URL", path)
            .map_err(|error| Code::InvalidInput.because(error.message))?;
        let is_public = given.ends_with("/mcp/public");
        let tail = if is_public { "/mcp/public" } else { "/mcp" };
        let base = given.strip_suffix(tail).unwrap_or(&given);
        let (root, app) = base
            .rsplit_once("/apps/")
            .map_or((base, None), |(root, app)| (root, Some(app.to_owned())));
        Ok(Self {
            root: root.to_owned(),
            app,
            resource: format!("{base}{tail}"),
            url: format!("{base}{tail}{query}"),
            is_public,
        })
    }
}

pub(super) async fn run(settings: &Settings, connect: &Connect) -> Result<()> {
    let address = Address::of(&connect.url)?;
    let (name, url) =
        (connect.name.as_deref().or(address.app.as_deref()).unwrap_or("dispatchd"), &address.url);
    if !is_plain_name(name) {
        return Err(Code::InvalidInput.because("The name is up to 40 of a-z, 0-9, - and _, and starts with a letter. Give one with --name."));
    }
    let memory = settings.require_login_file()?.with_file_name("connect.json");
    let (hosts, reach) = choose(
        settings,
        connect,
        private_file::read(&memory)?
            .and_then(|text| serde_json::from_str(&text).ok())
            .unwrap_or_default(),
    )?;

    // Every file is read before any is written, or anyone is asked.
    let places = hosts
        .iter()
        .map(|host| Ok((*host, path_of(settings, *host, reach)?)))
        .collect::<Result<Vec<_>>>()?;
    let entry = |host| Entry { host, name, url, token: None };
    places
        .iter()
        .try_for_each(|(host, path)| ConfigFile::read(path)?.with(&entry(*host)).map(drop))?;
    let (issuer, mut written) = (Issuer::at(&address.root).await?, Vec::new());
    if issuer.name != address.root {
        return Err(Code::InvalidInput.because(format!(
            "The server calls itself {}, and clients can sign in only there. Give that address.",
            issuer.name
        )));
    }

    for (host, path) in places {
        let has_token = set_up(&issuer, connect, &address, entry(host), &path).await?;
        if !settings.json {
            let then = match host.sign_in(name) {
                _ if address.is_public => "It takes no sign-in.".to_owned(),
                Some(how) if !has_token => format!("To sign in, {how}."),
                Some(_) | None => "It has a token, which lasts 90 days.".to_owned(),
            };
            output::result(format_args!(
                "{}: {name} is in {}. {then}",
                host.title(),
                path.display()
            ))?;
        }
        written.push(json!({ "client": host.id(), "file": path, "hasToken": has_token }));
    }
    let choice =
        Choice { clients: hosts.iter().map(|host| host.id().to_owned()).collect(), scope: reach };
    ConfigFile::new(&memory, json!(choice).to_string()).save(true)?;
    if settings.json {
        output::json(&json!({ "url": url, "name": name, "clients": written }))
    } else {
        Ok(())
    }
}

/// Gives whether the entry has a token. One that it had is kept if it still serves, and is otherwise revoked.
async fn set_up(
    issuer: &Issuer,
    connect: &Connect,
    address: &Address,
    entry: Entry<'_>,
    path: &Path,
) -> Result<bool> {
    let needs_token = connect.wants_token() || entry.host.sign_in(entry.name).is_none();
    let new = if needs_token && !address.is_public {
        let scope = if connect.read_only { Scope::McpRead.as_str() } else { "" };
        issuer.token(entry.host.title(), &address.resource, scope).await?["access_token"]
            .as_str()
            .map(str::to_owned)
    } else {
        None
    };

    // Read again, since its client may have changed it while the person was asked.
    let (_, old) = ConfigFile::read(path)?.with(&entry)?;
    let token = new.or_else(|| old.token.clone().filter(|_| old.url.as_deref() == Some(entry.url)));
    ConfigFile::read(path)?
        .with(&Entry { token: token.as_deref(), ..entry })?
        .0
        .save(token.is_some())?;
    if let Some(dropped) = old.token.filter(|old| Some(old) != token.as_ref()) {
        issuer.revoke(&dropped).await?;
    }
    Ok(token.is_some())
}

fn choose(
    settings: &Settings,
    connect: &Connect,
    last: Choice,
) -> Result<(BTreeSet<McpHost>, Reach)> {
    let reach = connect.scope.unwrap_or(last.scope);
    if connect.wants_token() && reach == Reach::Project {
        return Err(Code::InvalidInput.because(
            "A token must not go in a project's file, which others may share. Give --scope user.",
        ));
    }
    let is_among = |host: &McpHost, names: &[String]| {
        names.iter().any(|name| name.eq_ignore_ascii_case(host.id()))
    };
    let is_installed = |host: McpHost| {
        path_of(settings, host, Reach::User).is_ok_and(|path| {
            if host == McpHost::ClaudeCode {
                path.exists()
            } else {
                path.parent().is_some_and(|folder| folder.is_dir())
            }
        })
    };
    let is_chosen = |host: &McpHost| match () {
        () if !connect.client.is_empty() => is_among(host, &connect.client),
        () if reach == Reach::Project && host.project_file().is_none() => false,
        () if connect.all => true,
        () if !last.clients.is_empty() => is_among(host, &last.clients),
        () => is_installed(*host),
    };
    match BTreeSet::from_iter(McpHost::ALL.into_iter().filter(is_chosen)) {
        none if none.is_empty() => Err(Code::InvalidInput.because(
            "No client was found on this machine. Name one with --client, or give --all.",
        )),
        hosts => Ok((hosts, reach)),
    }
}

fn path_of(settings: &Settings, host: McpHost, reach: Reach) -> Result<PathBuf> {
    if reach == Reach::Project {
        let none = || {
            Code::InvalidInput
                .because(format!("{} reads no project's file. Give --scope user.", host.title()))
        };
        return host.project_file().map(PathBuf::from).ok_or_else(none);
    }
    let home = settings
        .folder_in("HOME")
        .ok_or_else(|| Code::Misconfigured.because("HOME is not set."))?;
    Ok(match host {
        McpHost::ClaudeCode => {
            settings.folder_in("CLAUDE_CONFIG_DIR").unwrap_or(home).join(".claude.json")
        }
        McpHost::Codex => settings
            .folder_in("CODEX_HOME")
            .unwrap_or_else(|| home.join(".codex"))
            .join("config.toml"),
        McpHost::Cursor => home.join(".cursor/mcp.json"),
        McpHost::VsCode if cfg!(target_os = "macos") => {
            home.join("Library/Application Support/Code/User/mcp.json")
        }
        McpHost::VsCode => settings.config_folder().unwrap_or(home).join("Code/User/mcp.json"),
        McpHost::Cowork => home.join(".cowork/mcp.json"),
    })
}
