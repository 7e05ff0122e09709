//! Giving secrets to a node that holds no master key.
//!
//! The node says what it is about to do. This node's own files, or the stored channel, say whether
//! that takes the secret, and to where.

use std::sync::Arc;

use dispatchd_domain::{
    Audit, Code, Error, Origin, Principal, Proof, Result, SecretNeed, SecretValue, Trail, abridge,
};
use dispatchd_identity::{Member, Presented, subject};
use dispatchd_vault::{Purpose, Released, SignInStep};
use dispatchd_workspace::{Action, Connection, Model, Workspace};

use crate::Admin;

pub struct Wish<'a> {
    pub user: SecretUser<'a>,
    /// For an action, none stands for all that it uses.
    pub names: &'a [String],
    pub origin: Option<&'a str>,
}

pub enum SecretUser<'a> {
    Action { asker: Asker<'a>, app: &'a str, action: &'a str },
    Model { asker: Asker<'a> },
    Connection { asker: Asker<'a>, name: &'a str },
    Channel { name: &'a str, held: Option<&'a str> },
    SignIn,
}

/// Whom the node is working for.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub org: &'a str,
    pub subject: &'a str,
    pub agents: &'a [String],
    pub task: Option<&'a str>,
}

impl Admin {
    pub async fn secrets_resolve(
        self: &Arc<Self>,
        presented: Presented<'_>,
        wish: Wish<'_>,
    ) -> Result<Released> {
        self.require_node(presented, &wish.user.target()).await?;
        let workspace = &self.parts.agents.revision().workspace;
        let need = SecretNeed {
            names: wish.names.iter().map(|name| name.parse()).collect::<Result<_>>()?,
            origin: wish.origin.map(str::parse).transpose()?,
        };
        let trail = match wish.user {
            SecretUser::Action { asker, .. }
            | SecretUser::Model { asker }
            | SecretUser::Connection { asker, .. } => self.trail(asker).await?,
            SecretUser::Channel { .. } | SecretUser::SignIn => {
                Trail::direct(&Principal::program("node", Proof::NodeToken))
            }
        };
        let resolver = Resolver { admin: self, workspace, trail, need, target: wish.user.target() };
        match wish.user {
            SecretUser::Action { app, action, .. } => resolver.for_action(app, action).await,
            SecretUser::Model { .. } => resolver.for_model().await,
            SecretUser::SignIn => resolver.for_sign_in().await,
            SecretUser::Connection { name, .. } => resolver.for_connection(name).await,
            SecretUser::Channel { name, held } => resolver.for_channel(name, held).await,
        }
    }

    /// Takes a step of someone's sign-in for a node that holds no master key.
    pub async fn sign_in_broker(
        self: &Arc<Self>,
        presented: Presented<'_>,
        asker: Asker<'_>,
        connection: &str,
        step: SignInStep,
    ) -> Result<Option<SecretValue>> {
        self.require_node(presented, connection).await?;
        let (trail, workspace) =
            (self.trail(asker).await?, &self.parts.agents.revision().workspace);
        let member = Member::look_up(&self.parts.store, &workspace.people, &trail.principal)
            .await?
            .enabled()?;
        self.parts
            .agents
            .take_sign_in_step(&trail, &member.service(workspace, connection)?, step)
            .await
    }

    async fn require_node(self: &Arc<Self>, presented: Presented<'_>, target: &str) -> Result<()> {
        if self.parts.authenticator.fixed_proof(presented) == Some(Proof::NodeToken) {
            return Ok(());
        }
        let attempt = self.session(presented).await?.record(OPERATION, target);
        Err(self
            .parts
            .agents
            .refuse(attempt, Code::Forbidden.because("Only the node token resolves secrets."))
            .await)
    }

    async fn trail(&self, asker: Asker<'_>) -> Result<Trail> {
        let org = self.parts.store.org_get(asker.org).await?;
        let org = org.ok_or_else(|| absent("organization", asker.org))?.name;
        let node = Principal::node().subject;
        let subject = if asker.subject == node { node } else { subject(asker.subject)? };
        Ok(Trail {
            principal: Principal { org, subject, proof: Proof::NodeToken },
            agents: asker.agents.iter().map(|app| app.parse()).collect::<Result<_>>()?,
            task: asker.task.map(str::parse).transpose()?,
        })
    }
}

const OPERATION: &str = "secret.resolve";

struct Resolver<'a> {
    admin: &'a Admin,
    workspace: &'a Workspace,
    trail: Trail,
    need: SecretNeed,
    target: String,
}

impl Resolver<'_> {
    async fn for_action(self, app: &str, name: &str) -> Result<Released> {
        let (parts, principal) = (&self.admin.parts, &self.trail.principal);
        let app = self.workspace.app(app)?;
        let named = app.actions.get(name);
        let uses = |action: &&Arc<Action>| action.needs().any(|need| covers(need, &self.need));
        let (actions, need) = match named {
            Some(named) if self.need.names.is_empty() => (vec![named], &named.secrets),
            None if self.need.names.is_empty() => return Err(absent("action", name)),
            Some(named) if uses(&named) => (vec![named], &self.need),
            // The node's files may be newer, with another action that uses a secret as an old one does.
            _ => (app.actions.values().filter(uses).collect(), &self.need),
        };
        let member = Member::look_up(&parts.store, &self.workspace.people, principal).await?;
        let authorize = |action: Option<&Arc<Action>>| {
            // Whoever has asked for anything has joined by doing so.
            if member.joined_at.is_none()
                && !principal.is_owner()
                && action.map_or(!app.has_public_actions(), |action| action.public.is_none())
            {
                return Err(
                    Code::Forbidden.because(format!("{} is not a member.", principal.subject))
                );
            }
            let member = member.clone().enabled()?;
            action.map_or_else(
                || member.authorize_app(app),
                |action| member.authorize_action(app, action),
            )
        };
        // The secrets of its sandbox and its database are for whoever may use the app.
        let of_app = app.own_needs().any(|own| covers(own, need)).then_some(None);
        match actions.into_iter().map(Some).chain(of_app).map(authorize).reduce(Result::or) {
            Some(Ok(())) => {}
            Some(Err(refusal)) => return Err(self.refuse(refusal).await),
            None => return Err(self.refuse_as_unused().await),
        }
        let purpose = Purpose::Action { app: &app.name, action: &abridge(name, 80) };
        parts.vault.release(self.workspace, &self.trail, purpose, need).await
    }

    async fn for_model(self) -> Result<Released> {
        let is_its_key = |model: &Model| {
            let Model::Remote(remote) = model else { return false };
            let names = remote.vaulted_key.iter().cloned().collect();
            covers(&SecretNeed { names, origin: Some(Origin::from(&remote.base_url)) }, &self.need)
        };
        if !self.workspace.models.values().any(is_its_key) {
            return Err(self.refuse_as_unused().await);
        }
        self.admin
            .parts
            .vault
            .release(self.workspace, &self.trail, Purpose::Model, &self.need)
            .await
    }

    /// Only the provider's discovery document says where it goes.
    async fn for_sign_in(self) -> Result<Released> {
        if !self.workspace.people.sign_in.secrets().any(|name| self.need.names.iter().eq([name])) {
            return Err(self.refuse_as_unused().await);
        }
        self.admin
            .parts
            .vault
            .release(self.workspace, &self.trail, Purpose::SignIn, &self.need)
            .await
    }

    async fn for_connection(self, name: &str) -> Result<Released> {
        let mut needs =
            self.workspace.connections.get(name).map(Connection::needs).unwrap_or_default();
        needs.extend(
            self.workspace
                .services
                .get(name)
                .and_then(|service| Some(service.server.as_ref()?.secrets.clone())),
        );
        if !needs.iter().any(|declared| covers(declared, &self.need)) {
            return Err(self.refuse_as_unused().await);
        }
        let vault = &self.admin.parts.vault;
        vault.release(self.workspace, &self.trail, Purpose::Connection(name), &self.need).await
    }

    async fn for_channel(self, name: &str, held: Option<&str>) -> Result<Released> {
        let channel = self.admin.parts.channels.get(name).await?.channel?;
        let to = self.need.origin.as_ref();
        let mut used = channel.secrets().filter(|(_, secret)| self.need.names.iter().eq([*secret]));
        let Some((_, secret)) = used.find(|(key, _)| channel.recipient_of(*key).as_ref() == to)
        else {
            return Err(self.refuse_as_unused().await);
        };
        let held = held.map(|held| SecretValue::from_bytes(held.as_bytes())).transpose()?;
        let value =
            self.admin.parts.vault.renew(self.workspace, name, (secret, to), held.as_ref()).await?;
        Ok(Released::from_iter([(secret.clone(), value)]))
    }

    async fn refuse_as_unused(&self) -> Error {
        let names = Vec::from_iter(self.need.names.iter().map(|name| name.as_str())).join(" and ");
        let refusal = Code::SecretDenied.because(format!(
            "The control node's workspace (revision {}) does not use {names} as {} is about to. \
             If the files have just been changed, it has not loaded them yet.",
            self.workspace.revision, self.target
        ));
        self.refuse(refusal).await
    }

    async fn refuse(&self, refusal: Error) -> Error {
        let attempt = Audit::new(self.trail.clone(), OPERATION, &self.target);
        self.admin.parts.agents.refuse(attempt, refusal).await
    }
}

impl SecretUser<'_> {
    fn target(&self) -> String {
        match self {
            Self::Action { app, action, .. } => abridge(&format!("{app}/{action}"), 200),
            Self::Model { .. } => "a model".to_owned(),
            Self::SignIn => "a sign-in".to_owned(),
            Self::Connection { name, .. } => format!("the connection {}", abridge(name, 80)),
            Self::Channel { name, .. } => format!("the channel {}", abridge(name, 80)),
        }
    }
}

fn covers(declared: &SecretNeed, asked: &SecretNeed) -> bool {
    declared.origin == asked.origin && declared.names.is_superset(&asked.names)
}

fn absent(what: &str, name: &str) -> Error {
    Code::NotFound.because(format!("There is no {what} named {:?}.", abridge(name, 80)))
}
