//! The agent card.

use dispatchd_domain::IMAGE_TYPES;
use serde_json::{Value, json};

pub struct Card<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub version: &'a str,
    /// Where JSON-RPC is served.
    pub url: String,
    pub skills: Vec<Skill<'a>>,
    pub needs_credential: bool,
}

pub struct Skill<'a> {
    pub id: String,
    pub name: &'a str,
    pub description: &'a str,
    pub tags: Vec<&'static str>,
}

impl Card<'_> {
    pub fn to_json(&self) -> Value {
        let skill = |skill: &Skill<'_>| json!({ "id": skill.id, "name": skill.name, "description": skill.description, "tags": skill.tags });
        let mut card = json!({
            "name": self.name,
            "description": self.description,
            "version": self.version,
            "supportedInterfaces": [{ "url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": a2a::VERSION }],
            "capabilities": { "streaming": true, "pushNotifications": false },
            "defaultInputModes": Value::from_iter(["text/plain", "application/json"].into_iter().chain(IMAGE_TYPES)),
            "defaultOutputModes": ["text/plain"],
            "skills": Value::from_iter(self.skills.iter().map(skill)),
            "securitySchemes": { "bearer": { "httpAuthSecurityScheme": { "scheme": "bearer" } } },
        });
        if self.needs_credential {
            card["securityRequirements"] = json!([{ "schemes": { "bearer": { "list": [] } } }]);
        }
        card
    }
}
