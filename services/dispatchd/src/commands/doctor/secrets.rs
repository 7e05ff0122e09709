//! Whether the vault would give the workspace what it uses. No value is read.

use std::collections::BTreeSet;

use dispatchd_control::{error_of, v1};
use dispatchd_domain::{AppName, Code, Origin, Result, SecretName};
use dispatchd_workspace::{Connection, KeySource, Model, Workspace};

use crate::server::Server;

/// One place that uses a secret. A model's or a connection's needs no grant, and a command has no origin.
pub(super) struct Use<'a> {
    name: &'a SecretName,
    app: Option<&'a AppName>,
    origin: Option<Origin>,
}

pub(super) fn uses(workspace: &Workspace) -> Vec<Use<'_>> {
    let mut uses = Vec::new();
    for app in workspace.apps.values() {
        for need in app.needs() {
            uses.extend(need.names.iter().map(|name| Use {
                name,
                app: Some(&app.name),
                origin: need.origin.clone(),
            }));
        }
    }
    for model in workspace.models.values() {
        if let Model::Remote(remote) = model
            && let Some(name) = &remote.vaulted_key
        {
            uses.push(Use { name, app: None, origin: Some(Origin::from(&remote.base_url)) });
        }
    }
    for need in workspace.connections.values().flat_map(Connection::needs) {
        let names = workspace
            .connections
            .values()
            .flat_map(Connection::secrets)
            .filter(|name| need.names.contains(name));
        uses.extend(names.map(|name| Use { name, app: None, origin: need.origin.clone() }));
    }
    for service in workspace.services.values() {
        let of_server = service.server.iter().flat_map(|server| {
            server.secrets.names.iter().map(|name| (name, server.secrets.origin.clone()))
        });
        let of_client = service
            .provision
            .iter()
            .flat_map(|provision| &provision.secrets)
            .map(|name| (name, None));
        uses.extend(of_server.chain(of_client).map(|(name, origin)| Use {
            name,
            app: None,
            origin,
        }));
    }
    uses
}

pub(super) async fn check(server: &Server, workspace: &Workspace) -> Result<String> {
    let held = list(server).await?;
    let mut faults =
        BTreeSet::from_iter(uses(workspace).iter().filter_map(|used| used.fault(&held)));
    for (name, key) in &workspace.keys {
        if let KeySource::File(path) = &key.source
            && !path.is_file()
        {
            faults.insert(format!("the secret {name} has no file at {}", path.display()));
        }
    }
    if faults.is_empty() {
        return Ok("each is set, granted and bound to where it is sent".to_owned());
    }
    Err(Code::SecretDenied
        .because(format!("{}. See `dispatchd secrets --help`", Vec::from_iter(faults).join("; "))))
}

async fn list(server: &Server) -> Result<Vec<v1::Secret>> {
    let mut vault = server.admin(None).await?.vault();
    let page = async |page_size, page_token| {
        let list = v1::ListSecretsRequest { page_size, page_token, ..Default::default() };
        let page = vault.list_secrets(list).await.map_err(error_of)?.into_inner();
        Ok((page.secrets, page.next_page_token))
    };
    crate::commands::admin::every(page).await
}

impl Use<'_> {
    fn fault(&self, held: &[v1::Secret]) -> Option<String> {
        let Self { name, app, origin } = self;
        let mut held = Vec::from_iter(
            held.iter().filter(|secret| secret.name == name.as_str() && !secret.hidden),
        );
        if held.is_empty() {
            return Some(format!("the secret {name} is not set"));
        }
        if let Some(app) = app {
            held.retain(|secret| secret.apps.iter().any(|granted| granted == app.as_str()));
            if held.is_empty() {
                return Some(format!("the secret {name} is not granted to {app}"));
            }
        }
        let origin = origin.as_ref()?.to_string();
        let may_go =
            held.iter().any(|secret| secret.origins.is_empty() || secret.origins.contains(&origin));
        (!may_go).then(|| format!("the secret {name} may not go to {origin}"))
    }
}
