//! Giving values out, at the moment of use.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use dispatchd_domain::{
    AppName, Audit, BuiltIn, Code, DEFAULT_ORG, Error, Origin, Principal, Result, SecretName,
    SecretNeed, SecretValue, Trail,
};
use dispatchd_store::{SecretId, SecretRecord};
use dispatchd_workspace::{DeclaredKey, KeySource, Workspace};
use tokio::io::AsyncReadExt;

use crate::Vault;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// It takes the asker's own secret if that is granted to the app, and otherwise their organization's.
    Action { app: &'a AppName, action: &'a str },
    /// The service's own use. It takes the workspace's secret, and needs no grant.
    Model,
    /// The same, for the connection of this name.
    Connection(&'a str),
    /// The same, for a provider at which people sign in.
    SignIn,
}

impl Purpose<'_> {
    /// What gets a secret that goes to no origin.
    fn local_recipient(self) -> &'static str {
        match self {
            Self::Action { action, .. } if action == BuiltIn::DbQuery.name() => "a database",
            Self::Action { .. } | Self::Model | Self::Connection(_) | Self::SignIn => "a command",
        }
    }
}

/// Values whose use the audit log holds.
#[derive(Debug, Default)]
pub struct Released(BTreeMap<SecretName, SecretValue>);

impl Released {
    pub fn iter(&self) -> impl Iterator<Item = (&SecretName, &SecretValue)> {
        self.0.iter()
    }

    pub fn into_only(mut self) -> Option<SecretValue> {
        self.0.pop_first().map(|(_, value)| value)
    }
}

impl FromIterator<(SecretName, SecretValue)> for Released {
    fn from_iter<I: IntoIterator<Item = (SecretName, SecretValue)>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

enum Holding<'a> {
    Declared(&'a DeclaredKey),
    Stored(SecretRecord),
}

impl Holding<'_> {
    fn apps(&self) -> &BTreeSet<AppName> {
        match self {
            Self::Declared(DeclaredKey { apps, .. }) | Self::Stored(SecretRecord { apps, .. }) => {
                apps
            }
        }
    }

    fn origins(&self) -> &BTreeSet<Origin> {
        match self {
            Self::Declared(DeclaredKey { origins, .. })
            | Self::Stored(SecretRecord { origins, .. }) => origins,
        }
    }

    fn owner(&self) -> Option<&str> {
        match self {
            Self::Declared(_) => None,
            Self::Stored(secret) => secret.id.owner.as_deref(),
        }
    }
}

impl Vault {
    /// Gives all that is needed or nothing, for one commit however many secrets that is.
    pub async fn release(
        &self,
        workspace: &Workspace,
        trail: &Trail,
        purpose: Purpose<'_>,
        need: &SecretNeed,
    ) -> Result<Released> {
        if let Some(keeper) = self.keeper.as_ref().filter(|_| !need.names.is_empty()) {
            return keeper.release(trail, purpose, need).await;
        }
        let (mut released, mut records) = (Released::default(), Vec::new());
        for name in &need.names {
            let record = Audit::new(trail.clone(), "secret.use", name.as_str()).with(
                "to",
                need.origin
                    .as_ref()
                    .map_or(purpose.local_recipient().to_owned(), Origin::to_string),
            );
            let record = match purpose {
                Purpose::Action { app, action } => record.with("for", format!("{app}/{action}")),
                Purpose::Model => record.with("for", "a model"),
                Purpose::SignIn => record.with("for", "a sign-in"),
                Purpose::Connection(name) => record.with("for", format!("the connection {name}")),
            };
            let found = async {
                let holding = self.choose(workspace, &trail.principal, purpose, name).await?;
                check_origin(name, &holding, need.origin.as_ref())?;
                Ok::<_, Error>((self.read(name, &holding).await?, holding))
            };
            match found.await {
                Ok((value, holding)) => {
                    records.push(record.with("owner", holding.owner().unwrap_or_default()));
                    released.0.insert(name.clone(), value);
                }
                Err(error) if error.code.is_transient() => return Err(error),
                Err(error) => {
                    self.store.audit_append(vec![record.failed(error.code)]).await?;
                    return Err(error);
                }
            }
        }
        if !records.is_empty() {
            self.store.audit_append(records).await?;
        }
        Ok(released)
    }

    /// A channel keeps its credentials in memory, and asks again every few seconds with what it holds.
    /// Only a new value is a use that the audit log is told of.
    pub async fn renew(
        &self,
        workspace: &Workspace,
        channel: &str,
        (name, to): (&SecretName, Option<&Origin>),
        held: Option<&SecretValue>,
    ) -> Result<SecretValue> {
        if let Some(keeper) = &self.keeper {
            return keeper.renew(channel, (name, to), held).await;
        }
        let holding = self.services_own(workspace, &format!("The channel {channel}"), name).await?;
        check_origin(name, &holding, to)?;
        let value = self.read(name, &holding).await?;
        if held != Some(&value) {
            let trail = Trail::direct(&Principal::node());
            let record = Audit::new(trail, "secret.use", name.as_str())
                .with("to", to.map(Origin::to_string).unwrap_or_default())
                .with("for", format!("the channel {channel}"));
            self.store.audit_append(vec![record]).await?;
        }
        Ok(value)
    }

    /// Why the app would be refused this secret when it works for `asker`, if it would for lack of a grant.
    pub async fn lack_of_grant(
        &self,
        workspace: &Workspace,
        asker: &Principal,
        app: &AppName,
        name: &SecretName,
    ) -> Result<Option<Error>> {
        let holdings = self.holdings(workspace, &asker.org, Some(&asker.subject), name).await?;
        let is_granted = holdings.iter().any(|holding| holding.apps().contains(app));
        Ok((!is_granted).then(|| not_granted(&asker.org, app, name, holdings.first())))
    }

    /// The person's own, and then the workspace's.
    async fn holdings<'a>(
        &self,
        workspace: &'a Workspace,
        org: &str,
        person: Option<&str>,
        name: &SecretName,
    ) -> Result<Vec<Holding<'a>>> {
        let declared = workspace.keys.get(name).filter(|_| org == DEFAULT_ORG);
        let id =
            SecretId { org: org.to_owned(), owner: person.map(str::to_owned), name: name.clone() };
        let stored = self.store.secret_candidates(&id).await?.into_iter();
        let stored = stored.filter(|secret| secret.id.owner.is_some() || declared.is_none());
        Ok(stored.map(Holding::Stored).chain(declared.map(Holding::Declared)).collect())
    }

    async fn choose<'a>(
        &self,
        workspace: &'a Workspace,
        asker: &Principal,
        purpose: Purpose<'_>,
        name: &SecretName,
    ) -> Result<Holding<'a>> {
        let app = match purpose {
            Purpose::Action { app, .. } => app,
            Purpose::Model => return self.services_own(workspace, "The model", name).await,
            Purpose::SignIn => return self.services_own(workspace, "Signing in", name).await,
            Purpose::Connection(agent) => {
                return self
                    .services_own(workspace, &format!("The connection {agent}"), name)
                    .await;
            }
        };
        let mut holdings = self.holdings(workspace, &asker.org, Some(&asker.subject), name).await?;
        match holdings.iter().position(|holding| holding.apps().contains(app)) {
            Some(granted) => Ok(holdings.swap_remove(granted)),
            None => Err(not_granted(&asker.org, app, name, holdings.first())),
        }
    }

    async fn services_own<'a>(
        &self,
        workspace: &'a Workspace,
        user: &str,
        name: &SecretName,
    ) -> Result<Holding<'a>> {
        self.holdings(workspace, DEFAULT_ORG, None, name).await?.pop().ok_or_else(|| {
            Code::SecretDenied.because(format!(
                "{user} needs the secret {name}, which is not set. An admin can run `dispatchd secrets set {name}`."
            ))
        })
    }

    async fn read(&self, name: &SecretName, holding: &Holding<'_>) -> Result<SecretValue> {
        match holding {
            Holding::Stored(secret) => self.value_of(secret).await,
            Holding::Declared(DeclaredKey { source: KeySource::Env(value), .. }) => {
                Ok(value.clone())
            }
            Holding::Declared(DeclaredKey { source: KeySource::Elsewhere, .. }) => {
                Err(Code::Internal
                    .because(format!("The secret {name} is not this node's to read.")))
            }
            Holding::Declared(DeclaredKey { source: KeySource::File(path), .. }) => {
                read_file(path).await.map_err(|cause| {
                    let path = path.display();
                    Code::SecretDenied
                        .because(format!("The secret {name} cannot be read from {path}: {cause}"))
                })
            }
        }
    }
}

async fn read_file(path: &Path) -> Result<SecretValue, Box<dyn std::error::Error + Send + Sync>> {
    let (file, mut bytes) = (tokio::fs::File::open(path).await?, Vec::new());
    file.take(SecretValue::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(SecretValue::from_bytes(&bytes)?)
}

fn check_origin(name: &SecretName, holding: &Holding<'_>, to: Option<&Origin>) -> Result<()> {
    let origins = holding.origins();
    let Some(to) = to.filter(|to| !origins.is_empty() && !origins.contains(to)) else {
        return Ok(());
    };
    let remedy = match holding {
        Holding::Declared(_) => format!("add that to keys.{name}.origins in dispatchd.yaml"),
        Holding::Stored(SecretRecord { id, .. }) => {
            let all: String =
                origins.iter().chain([to]).map(|origin| format!(" --origin {origin}")).collect();
            format!(
                "run `dispatchd secrets set {name}{all}{}`",
                flags(&id.org, id.owner.as_deref())
            )
        }
    };
    let origins = Vec::from_iter(origins.iter().map(Origin::to_string)).join(", ");
    Err(Code::SecretDenied.because(format!(
        "The secret {name} may go only to {origins}, and this would send it to {to}. An admin can {remedy}."
    )))
}

fn not_granted(org: &str, app: &AppName, name: &SecretName, held: Option<&Holding<'_>>) -> Error {
    let flags = flags(org, held.and_then(Holding::owner));
    let grant = format!("`dispatchd secrets grant {name} {app}{flags}`");
    Code::SecretDenied.because(match held {
        None => format!(
            "The app {app} needs the secret {name}, which is not set. An admin can run \
             `dispatchd secrets set {name}{flags}` and then {grant}."
        ),
        Some(Holding::Declared(_)) => format!(
            "The secret {name} is not granted to the app {app}. An admin can grant it by adding \
             {app} to keys.{name}.apps in dispatchd.yaml."
        ),
        Some(Holding::Stored(_)) => {
            format!("The secret {name} is not granted to the app {app}. An admin can run {grant}.")
        }
    })
}

/// What a command needs so that it acts on this secret, and not on the workspace's of `default`.
fn flags(org: &str, owner: Option<&str>) -> String {
    let org = Some(org).filter(|org| *org != DEFAULT_ORG);
    let flag = |(flag, value): (&str, Option<&str>)| {
        Some(format!(" {flag} {}", shlex::try_quote(value?).ok()?))
    };
    [("--user", owner), ("--org", org)].into_iter().filter_map(flag).collect()
}
