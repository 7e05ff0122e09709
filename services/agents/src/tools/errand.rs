//! Who is working on a request, and what they may use for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use dispatchd_domain::{BuiltIn, Code, DEFAULT_ORG, Destination, Performer, Request, Result};
use dispatchd_identity::Member;
use dispatchd_workspace::{Action, App, Connection, Profile, Service, Workspace};

use crate::{
    Revision,
    remote::Directory,
    resources::{Item, Outlook, Shelf},
};

/// These only reach tools and results that an agent has anyway, so a profile need not list them.
const UNLISTED: [BuiltIn; 3] = [BuiltIn::ToolSearch, BuiltIn::CallTool, BuiltIn::ReadMore];

/// A request, with whom it is for and the workspace that it is served from.
#[derive(Clone, Copy)]
pub(crate) struct Errand<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) app: &'a Arc<App>,
    pub(crate) request: &'a Request,
    pub(crate) member: &'a Member,
    pub(crate) directory: &'a Directory,
    destinations: &'a [Destination],
    shelf: &'a Shelf,
}

impl<'a> Errand<'a> {
    /// Fails if the app is gone, or a profile that limits this agent.
    pub(crate) fn new(
        Revision { workspace, destinations, directory, .. }: &'a Revision,
        request: &'a Request,
        member: &'a Member,
        shelf: &'a Shelf,
    ) -> Result<Self> {
        let app = workspace.app(request.app.as_str())?;
        match request.performer.profiles().find(|slug| shelf.profile(app, slug).is_none()) {
            Some(gone) => Err(Code::NotFound
                .because(format!("The app {} no longer has the sub-agent {gone}.", app.name))),
            None => Ok(Self { workspace, app, request, member, directory, destinations, shelf }),
        }
    }

    /// A sub-agent's own profile.
    pub(crate) fn profile(self) -> Option<&'a Profile> {
        self.shelf.profile(self.app, self.request.performer.profile()?)
    }

    /// The sub-agents that it can spawn, by slug.
    pub(crate) fn kinds(self) -> BTreeMap<&'a str, &'a Profile> {
        self.shelf.profiles(self.app)
    }

    pub(crate) fn is_mentionable(self, slug: &str) -> bool {
        self.shelf.is_mentionable(self.app, slug)
    }

    pub(crate) fn default_kind(self) -> Option<&'a str> {
        self.shelf.default_profile(self.app)
    }

    pub(crate) fn model(self) -> &'a str {
        self.app.model_under(self.profiles())
    }

    /// The resources in force for this person in an app.
    pub(crate) fn items(self, app: &'a App) -> Vec<Item<'a>> {
        self.shelf.items(self.workspace, app)
    }

    pub(crate) fn outlook(self) -> Outlook<'a> {
        Outlook {
            workspace: self.workspace,
            app: self.app,
            member: self.member,
            is_public: self.request.is_public(),
        }
    }

    /// Each profile above a sub-agent limits it too, so it never has more than the one that spawned it.
    pub(crate) fn may_use(self, tool: &str) -> bool {
        let is_listed = || {
            self.profiles()
                .filter_map(|profile| profile.tools.as_ref())
                .all(|tools| tools.contains(tool))
        };
        match BuiltIn::named(tool) {
            Some(built_in) => {
                !self.app.tools_off.contains(&built_in)
                    && self.has_use_for(built_in)
                    && (UNLISTED.contains(&built_in) || is_listed())
            }
            None => is_listed(),
        }
    }

    /// Those that its model can call.
    pub(crate) fn actions(self) -> impl Iterator<Item = &'a Arc<Action>> {
        self.app.actions.values().filter(move |action| {
            action.agent_tool && self.member.may(&action.allow) && self.may_use(&action.name)
        })
    }

    /// The remote agents that it may call.
    pub(crate) fn remotes(self) -> impl Iterator<Item = &'a Connection> {
        let listed =
            self.app.connections.iter().filter_map(|name| self.workspace.connections.get(name));
        listed.filter(move |remote| {
            self.may_use(BuiltIn::CallAgent.name())
                && self.member.authorize_connection(remote).is_ok()
        })
    }

    pub(crate) fn may_search(self) -> bool {
        self.may_use(BuiltIn::ToolSearch.name()) && self.may_use(BuiltIn::CallTool.name())
    }

    /// The MCP servers that it may use. Only Dispatch has a person's own, whose text must not steer an app's actions.
    pub(crate) fn servers(self) -> impl Iterator<Item = Arc<Service>> + 'a {
        let listed = self
            .app
            .connections
            .iter()
            .filter_map(|name| self.workspace.services.get(name).cloned());
        let own =
            self.member.own_services(self.workspace).filter(move |_| self.app.name.is_dispatch());
        let is_in = |tools: &BTreeSet<String>, service: &Service| {
            tools
                .iter()
                .any(|tool| *tool == service.tool_group() || service.own_name(tool).is_some())
        };
        listed.chain(own).filter(move |service| {
            let is_listed = self
                .profiles()
                .filter_map(|profile| profile.tools.as_ref())
                .all(|tools| is_in(tools, service));
            service.server.is_some()
                && is_listed
                && self.request.performer.has_model()
                && self.may_search()
                && self.member.authorize_service(service).is_ok()
        })
    }

    pub(crate) fn may_use_tool_of(self, service: &Service, tool: &str) -> bool {
        self.profiles()
            .filter_map(|profile| profile.tools.as_ref())
            .all(|tools| tools.contains(tool) || tools.contains(&service.tool_group()))
    }

    /// Those that it may write to. They are `default`'s, like the channels.
    pub(crate) fn destinations(self) -> impl Iterator<Item = &'a Destination> {
        let is_ours = self.request.principal.org == DEFAULT_ORG;
        self.destinations.iter().filter(move |place| is_ours && place.is_open_to(&self.app.name))
    }

    fn has_use_for(self, tool: BuiltIn) -> bool {
        let Request { principal, performer, .. } = self.request;
        match tool {
            BuiltIn::AskUser => !self.request.is_unattended(),
            // A new job takes the approval of a person who is there.
            BuiltIn::ManageJobs => {
                principal.is_person()
                    && *performer == Performer::App
                    && !self.request.is_unattended()
            }
            // Others must not read what is on one person's screen.
            BuiltIn::ViewScreen | BuiltIn::Navigate => {
                let has_screen = principal.proof.is_browser() || !self.app.pages.is_empty();
                has_screen && !self.request.is_public() && !self.request.is_unattended()
            }
            _ => true,
        }
    }

    fn profiles(self) -> impl Iterator<Item = &'a Profile> {
        self.request.performer.profiles().filter_map(move |slug| self.shelf.profile(self.app, slug))
    }
}
