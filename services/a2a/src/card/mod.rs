//! The agent card.

mod remote;
mod signature;

use dispatchd_domain::{IMAGE_TYPES, Result};
use serde_json::{Value, json};

pub use self::{
    remote::{Interface, RemoteCard},
    signature::CardKey,
};
use crate::{Binding, Dialect};

/// A card with this extension promises that a `messageId` which is sent again makes no second task.
const SEND_ONCE: &str = "urn:dispatchd:a2a:send-once";
const INVOKE_ACTION: &str = "urn:dispatchd:a2a:invoke-action";

pub struct Card {
    pub name: String,
    pub description: String,
    pub version: String,
    pub skills: Vec<Skill>,
    /// Whether it is the one that the root of the server stands for, as a client with no `tenant` needs.
    pub is_default: bool,
}

pub struct Skill {
    pub id: String,
    pub name: String,
    pub description: String,
    /// `None` for a skill that is another agent.
    pub input: Option<Value>,
    pub is_read_only: bool,
    pub is_public: bool,
}

/// Where and how an agent is reached.
#[derive(Default)]
pub struct Addresses {
    /// JSON-RPC is served there, and HTTP+JSON below it.
    pub http: Option<String>,
    pub grpc: Option<String>,
    pub nats: Option<String>,
    pub needs_credential: bool,
}

impl Card {
    /// In an older dialect it has the fields of 1.0 too, since clients of 1.0 ask for a card with no version.
    pub fn to_json(
        &self,
        at: &Addresses,
        dialect: Dialect,
        key: Option<&CardKey>,
    ) -> Result<Value> {
        let mut card = self.current(at);
        if let Some(key) = key {
            card["signatures"] = json!([key.sign(&card)?]);
        }
        if dialect != Dialect::Current {
            self.add_legacy(&mut card, at);
        }
        Ok(card)
    }

    /// Where it is served over HTTP, on the server at `root`.
    pub fn url_under(&self, root: &str) -> String {
        if self.is_default {
            format!("{root}/a2a")
        } else {
            format!("{root}/apps/{}/a2a", self.name)
        }
    }

    fn current(&self, at: &Addresses) -> Value {
        let skill = |skill: &Skill| {
            let kind = if skill.input.is_some() { "action" } else { "app" };
            let tags = [
                Some(kind),
                skill.is_read_only.then_some("read-only"),
                skill.is_public.then_some("public"),
            ];
            json!({ "id": skill.id, "name": skill.name, "description": skill.description, "tags": Vec::from_iter(tags.into_iter().flatten()) })
        };
        let extensions = json!([
            { "uri": SEND_ONCE, "description": "A messageId that is sent again gives the first task." },
            { "uri": INVOKE_ACTION, "description": "The data part {invokeAction: {name, input}} calls a skill that is tagged `action`, with no model." },
        ]);
        let interface = |dialect: Dialect, (binding, url): (Binding, &String)| {
            let mut interface = json!({ "url": url, "protocolBinding": binding.name(), "protocolVersion": dialect.version() });
            if binding == Binding::Grpc && !self.is_default {
                interface["tenant"] = self.name.as_str().into();
            }
            interface
        };
        let interfaces = [Dialect::Current, Dialect::Legacy].into_iter().flat_map(|dialect| {
            self.interfaces(at, dialect).map(move |found| interface(dialect, found))
        });
        let mut card = json!({
            "name": self.name,
            "description": self.description,
            "version": self.version,
            "supportedInterfaces": Value::from_iter(interfaces),
            "capabilities": { "streaming": at.nats.is_none(), "pushNotifications": true, "extendedAgentCard": true, "extensions": extensions },
            "defaultInputModes": Value::from_iter(["text/plain", "application/json"].into_iter().chain(IMAGE_TYPES)),
            "defaultOutputModes": ["text/plain", "application/json"],
            "skills": Value::from_iter(self.skills.iter().map(skill)),
            "securitySchemes": { "bearer": { "httpAuthSecurityScheme": { "scheme": "bearer" } } },
        });
        if at.needs_credential {
            card["securityRequirements"] = json!([{ "schemes": { "bearer": { "list": [] } } }]);
        }
        card
    }

    fn add_legacy(&self, card: &mut Value, at: &Addresses) {
        let interfaces = self.interfaces(at, Dialect::Legacy);
        card["additionalInterfaces"] = interfaces
            .map(|(binding, url)| json!({ "url": url, "transport": binding.name() }))
            .collect();
        (card["url"], card["preferredTransport"]) =
            (json!(at.http), Binding::JsonRpc.name().into());
        (card["protocolVersion"], card["supportsAuthenticatedExtendedCard"]) =
            ("0.3.0".into(), true.into());
        let bearer = &mut card["securitySchemes"]["bearer"];
        (bearer["type"], bearer["scheme"]) = ("http".into(), "bearer".into());
        if at.needs_credential {
            card["security"] = json!([{ "bearer": [] }]);
        }
        // These are agent-native's.
        for (place, skill) in self.skills.iter().enumerate() {
            if let Some(input) = &skill.input {
                let listed = &mut card["skills"][place];
                (listed["inputSchema"], listed["readOnly"]) =
                    (input.clone(), skill.is_read_only.into());
            }
        }
    }

    fn interfaces<'a>(
        &self,
        at: &'a Addresses,
        dialect: Dialect,
    ) -> impl Iterator<Item = (Binding, &'a String)> + use<'a> {
        let is_current = dialect == Dialect::Current;
        let urls = [
            (Binding::JsonRpc, at.http.as_ref()),
            (Binding::Rest, at.http.as_ref()),
            (Binding::Grpc, at.grpc.as_ref().filter(|_| is_current || self.is_default)),
            (Binding::Nats, at.nats.as_ref().filter(|_| is_current)),
        ];
        urls.into_iter().filter_map(|(binding, url)| Some((binding, url?)))
    }
}
