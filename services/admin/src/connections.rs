//! A person's own connections: where they have signed in, and the MCP servers that they have added.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use dispatchd_domain::{Audit, Code, Principal, Proof, Result, SecretValue, Trail};
use dispatchd_identity::{Member, no_credential};
use dispatchd_oauth::Returning;
use dispatchd_vault::SignInStep;
use dispatchd_workspace::Service;

use crate::{Admin, Session};

const MOST_SERVERS: usize = 20;

pub struct ConnectionView {
    pub service: Arc<Service>,
    pub is_signed_in: bool,
    /// How many of their calls wait for that.
    pub waiting: usize,
}

impl Session {
    /// Those at which they can sign in.
    pub async fn connection_list(&self) -> Result<Vec<ConnectionView>> {
        let (member, who) = (&self.caller.member, self.principal());
        let signed_in = self.parts().agents.broker().sign_ins(who).await?;
        let waiting = self.store().pauses_for_sign_in(&who.org, &who.subject).await?;
        let all = self
            .workspace()
            .services
            .values()
            .cloned()
            .chain(member.own_services(self.workspace()));
        let view = |service: Arc<Service>| ConnectionView {
            is_signed_in: signed_in.contains(&service.name),
            waiting: waiting
                .iter()
                .filter(|pause| pause.connection() == Some(&service.name))
                .count(),
            service,
        };
        Ok(all
            .filter(|service| {
                service.provision.is_some() && member.authorize_service(service).is_ok()
            })
            .map(view)
            .collect())
    }

    /// The connections at which calls wait for them to sign in.
    pub async fn sign_ins_awaited(&self) -> Result<BTreeSet<String>> {
        let waiting =
            self.store().pauses_for_sign_in(self.org(), &self.principal().subject).await?;
        Ok(waiting.iter().filter_map(|pause| pause.connection().map(str::to_owned)).collect())
    }

    /// Gives the provider's page. Whoever has the server's own credentials has no session to come back with, and needs none.
    pub async fn connection_sign_in(&self, name: &str) -> Result<String> {
        let (agents, who) = (&self.parts().agents, self.principal());
        let is_unbound = matches!(who.proof, Proof::Local | Proof::AdminToken);
        if !is_unbound {
            self.permit_in_person("connection.signIn").await?;
        }
        let step = SignInStep::Begin {
            home: agents.home_url().to_owned(),
            challenges: agents.sign_in_challenges(who, name).await?,
            is_unbound,
        };
        let page = agents
            .take_sign_in_step(
                &Trail::direct(who),
                &self.caller.member.service(self.workspace(), name)?,
                step,
            )
            .await?;
        page.map(|page| page.expose().to_owned())
            .ok_or_else(|| Code::Internal.because("The vault gave no page."))
    }

    pub async fn connection_sign_out(&self, name: &str) -> Result<()> {
        let audit = self.permit(self.own(), "connection.signOut", name).await?;
        self.parts().agents.broker().sign_out(self.principal(), name, audit).await
    }

    /// `token` is for a server that takes one in place of a sign-in.
    pub async fn server_add(
        &self,
        name: &str,
        url: &str,
        token: Option<SecretValue>,
    ) -> Result<()> {
        let (audit, mut servers) =
            (self.permit_in_person("connection.add").await?, self.caller.member.servers.clone());
        let (service, workspace) = (Arc::new(Service::personal(name, url)?), self.workspace());
        if !workspace.has_personal_servers {
            return Err(
                Code::Forbidden.because("People cannot add servers here (egress.personalServers).")
            );
        }
        if workspace.services.contains_key(name)
            || servers.insert(name.to_owned(), url.to_owned()).is_some()
        {
            return Err(
                Code::AlreadyExists.because(format!("There is a connection named {name} already."))
            );
        }
        if servers.len() > MOST_SERVERS {
            return Err(
                Code::LimitReached.because(format!("A person may add {MOST_SERVERS} servers."))
            );
        }
        self.set_servers(&servers, audit.with("name", name).with("about", &service.description))
            .await?;
        if let Some(token) = token {
            self.parts()
                .agents
                .take_sign_in_step(
                    &Trail::direct(self.principal()),
                    &service,
                    SignInStep::Keep { token },
                )
                .await?;
        }
        Ok(())
    }

    pub async fn server_remove(&self, name: &str) -> Result<()> {
        let (audit, mut servers) = (
            self.permit(self.own(), "connection.remove", name).await?,
            self.caller.member.servers.clone(),
        );
        servers
            .remove(name)
            .ok_or_else(|| Code::NotFound.because("You have added no server of that name."))?;
        self.connection_sign_out(name).await?;
        self.set_servers(&servers, audit).await
    }

    async fn set_servers(&self, servers: &BTreeMap<String, String>, audit: Audit) -> Result<()> {
        let is_set = self
            .store()
            .member_set_servers(self.principal(), [&self.caller.member.servers, servers], audit)
            .await?;
        is_set.then_some(()).ok_or_else(|| {
            Code::Conflict.because("Your servers were changed meanwhile. Try again.")
        })
    }
}

impl Admin {
    /// Takes someone back from a provider. Gives the connection, and how many calls go on.
    pub async fn connection_finish(
        &self,
        visitor: Option<&Principal>,
        state: &str,
        code: &str,
        issuer: Option<&str>,
    ) -> Result<(String, usize)> {
        let (Returning { connection, person }, agents) =
            (Returning::of(state)?, &self.parts.agents);
        let (who, workspace) =
            (person.as_ref().or(visitor).ok_or_else(no_credential)?, &agents.revision().workspace);
        let service = Member::look_up(&self.parts.store, &workspace.people, who)
            .await?
            .enabled()?
            .service(workspace, &connection)?;
        let step = SignInStep::Finish {
            state: state.to_owned(),
            code: code.to_owned(),
            issuer: issuer.map(str::to_owned),
            has_session: person.is_none(),
        };
        // The code works once, so a browser that hangs up must not leave this half done.
        let (agents, who) = (agents.clone(), who.clone());
        crate::session::to_the_end(async move {
            agents.take_sign_in_step(&Trail::direct(&who), &service, step).await?;
            Ok((connection, agents.signed_in(&who, &service.name).await?))
        })
        .await?
    }
}
