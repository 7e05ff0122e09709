use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Address, AppName, CallId, ContextId, MessageId, PageCommand, Part, Principal, Proof, TaskId,
    Trail, abridge,
};

const TITLE_BYTES: usize = 120;

/// A message to an app, with all that is needed to answer it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub task: TaskId,
    /// The task at the top of the delegation tree.
    pub root: TaskId,
    pub app: AppName,
    pub context: ContextId,
    pub message: MessageId,
    pub principal: Principal,
    pub parts: Vec<Part>,
    /// The apps that passed this on, the first one first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<AppName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Parent>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub performer: Performer,
    /// How many spawns lie between the root and this, in any app.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spawns: u32,
    /// How often its root had been passed on before it came to this installation, as its sender says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_hops: u32,
    /// The task that its sender addressed it to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continues: Option<TaskId>,
    /// If a job has made its root: the ids of the jobs that led to it, its own last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<String>,
    /// The chat in which its root was asked for, or to which its job delivers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<Arc<Address>>,
    /// What the page from which its root was asked offers to do.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<PageCommand>,
    /// The span that made it. It is stored, so that a trace outlasts a pause and a crash.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

/// A span, as a W3C `traceparent`. One that is malformed counts as none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Trace(pub String);

impl Trace {
    pub const HEADER: &str = "traceparent";
}

/// The task that delegated, and the call by which it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub task: TaskId,
    pub call: CallId,
}

/// Who in the app answers a request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Performer {
    #[default]
    App,
    /// The profile, if any, of each sub-agent from the app down to this one.
    SubAgent(Vec<Option<String>>),
    /// This action, with the request's data as its input, and no model.
    Action(String),
    /// The agent behind this connection, for which the app only speaks and waits.
    Remote(String),
}

/// The way by which a tree's root has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inlet<'a> {
    Web,
    CommandLine,
    Program,
    Mcp,
    Job,
    Channel(&'a str),
}

impl Request {
    /// A request from outside: the root of a new tree.
    pub fn new(
        app: AppName,
        principal: Principal,
        message: MessageId,
        context: ContextId,
        parts: Vec<Part>,
    ) -> Self {
        let task = TaskId::generate();
        Self {
            root: task.clone(),
            task,
            app,
            context,
            message,
            principal,
            parts,
            callers: Vec::new(),
            parent: None,
            performer: Performer::App,
            spawns: 0,
            earlier_hops: 0,
            continues: None,
            jobs: Vec::new(),
            chat: None,
            commands: Vec::new(),
            trace: None,
        }
    }

    /// The request that `call` makes of `app`, on behalf of the same person.
    pub fn delegate(&self, call: CallId, app: AppName, context: ContextId, text: String) -> Self {
        let callers = self.callers.iter().chain([&self.app]).cloned().collect();
        Self { app, callers, ..self.child(call, context, text) }
    }

    /// The request that `call` makes of a sub-agent in the same app.
    pub fn assign(&self, call: CallId, to: Performer, context: ContextId, text: String) -> Self {
        Self { performer: to, spawns: self.spawns + 1, ..self.child(call, context, text) }
    }

    /// Attachments go along, since a model cannot put them in its own message.
    fn child(&self, call: CallId, context: ContextId, text: String) -> Self {
        let attachments = self.parts.iter().filter(|part| part.is_attachment());
        Self {
            task: TaskId::generate(),
            root: self.root.clone(),
            app: self.app.clone(),
            context,
            message: (&call).into(),
            principal: self.principal.clone(),
            parts: [Part::Text(text)].into_iter().chain(attachments.cloned()).collect(),
            callers: self.callers.clone(),
            parent: Some(Parent { task: self.task.clone(), call }),
            performer: Performer::App,
            spawns: self.spawns,
            earlier_hops: self.earlier_hops,
            continues: None,
            jobs: self.jobs.clone(),
            chat: self.chat.clone(),
            commands: self.commands.clone(),
            trace: None,
        }
    }

    /// Who answers, for people: `billing`, `billing/refunder`, `billing/sub-agent` or a connection's name.
    pub fn agent(&self) -> String {
        match &self.performer {
            Performer::App | Performer::Action(_) => self.app.to_string(),
            Performer::Remote(connection) => connection.clone(),
            Performer::SubAgent(_) => {
                format!("{}/{}", self.app, self.performer.profile().unwrap_or("sub-agent"))
            }
        }
    }

    /// How it begins, on one line.
    pub fn title(&self) -> String {
        match (&self.performer, self.parts.iter().find_map(Part::words)) {
            (Performer::Action(action), _) => action.clone(),
            (_, words) => abridge(words.unwrap_or_default(), TITLE_BYTES),
        }
    }

    pub fn inlet(&self) -> Inlet<'_> {
        match (&self.chat, self.principal.proof) {
            _ if self.is_unattended() => Inlet::Job,
            (Some(chat), _) => Inlet::Channel(&chat.channel),
            (None, proof) if proof.is_browser() || proof == Proof::Site => Inlet::Web,
            (None, Proof::Local) => Inlet::CommandLine,
            (None, Proof::Mcp) => Inlet::Mcp,
            (None, _) => Inlet::Program,
        }
    }

    /// How many tasks lie above it.
    pub fn depth(&self) -> usize {
        self.callers.len() + self.spawns as usize
    }

    /// How often it has been passed from one agent to another, here and elsewhere.
    pub fn hops(&self) -> u32 {
        self.earlier_hops.saturating_add(self.callers.len().try_into().unwrap_or(u32::MAX))
    }

    /// Whether others can read its answer.
    pub fn is_public(&self) -> bool {
        self.chat.as_ref().is_some_and(|chat| chat.shared)
    }

    /// Whether nobody is there to answer a question.
    pub fn is_unattended(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn trail(&self) -> Trail {
        let own = Some(&self.app).filter(|_| self.performer.has_model());
        Trail {
            principal: self.principal.clone(),
            agents: self.callers.iter().chain(own).cloned().collect(),
            task: Some(self.root.clone()),
        }
    }

    pub fn reply_to(&self) -> Option<&CallId> {
        self.parent.as_ref().map(|parent| &parent.call)
    }
}

impl Performer {
    pub fn has_model(&self) -> bool {
        matches!(self, Self::App | Self::SubAgent(_))
    }

    /// A sub-agent of this one.
    #[must_use]
    pub fn spawn(&self, profile: Option<String>) -> Self {
        Self::SubAgent(self.lineage().iter().cloned().chain([profile]).collect())
    }

    /// Its own profile.
    pub fn profile(&self) -> Option<&str> {
        self.lineage().last()?.as_deref()
    }

    /// Every profile that binds it, its own last.
    pub fn profiles(&self) -> impl Iterator<Item = &str> {
        self.lineage().iter().filter_map(Option::as_deref)
    }

    fn lineage(&self) -> &[Option<String>] {
        match self {
            Self::SubAgent(lineage) => lineage,
            Self::App | Self::Action(_) | Self::Remote(_) => &[],
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
