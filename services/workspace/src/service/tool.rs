//! An MCP server's tools as actions, so that they pass through the same pipeline.

use std::sync::Arc;

use dispatchd_domain::{Code, Result, abridge};
use serde_json::{Value, json};

use super::{McpServer, Service};
use crate::{Action, Runner, Schema};

const MAX_DESCRIPTION_BYTES: usize = 4000;
const MAX_TOOL_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct McpRunner {
    pub service: Arc<Service>,
    /// By the server's own name. With none, it lists them.
    pub tool: Option<String>,
}

impl Service {
    pub const TOOL_PREFIX: &str = "mcp__";

    /// The name for all its tools together.
    pub fn tool_group(&self) -> String {
        format!("{}{}", Self::TOOL_PREFIX, self.name)
    }

    pub fn tool_name(&self, own: &str) -> String {
        format!("{}__{own}", self.tool_group())
    }

    /// The server's own name for a tool, if that is one of this server's.
    pub fn own_name<'a>(&self, tool: &'a str) -> Option<&'a str> {
        tool.strip_prefix(Self::TOOL_PREFIX)?.strip_prefix(self.name.as_str())?.strip_prefix("__")
    }

    /// Whether the lists in its file let a tool of this name through.
    pub fn offers(&self, own: &str) -> bool {
        let is_among = |patterns: &Vec<wildmatch::WildMatch>| {
            patterns.iter().any(|pattern| pattern.matches(own))
        };
        self.server.as_ref().is_some_and(|server| {
            server.allowed.as_ref().is_none_or(is_among) && !is_among(&server.denied)
        })
    }

    /// The action whose result is the server's tools.
    pub fn lister(self: &Arc<Self>) -> Result<Action> {
        Ok(Action {
            read_only: true,
            ..self.action(self.tool_group(), None, json!({ "type": "object" }))?
        })
    }

    /// The action for one item of that list. An approval is bound to the item too.
    pub fn tool(self: &Arc<Self>, listed: &Value) -> Result<Action> {
        let (own, hints) = (listed["name"].as_str().unwrap_or_default(), &listed["annotations"]);
        let name = self.tool_name(own);
        if listed.to_string().len() > MAX_TOOL_BYTES {
            return Err(Code::ActionFailed.because(format!(
                "{name} cannot be used: its definition is larger than {MAX_TOOL_BYTES} bytes."
            )));
        }
        let gate = self.server.as_ref().and_then(|server| server.gate.clone());
        Ok(Action {
            description: abridge(
                listed["description"].as_str().unwrap_or_default(),
                MAX_DESCRIPTION_BYTES,
            ),
            read_only: hints["readOnlyHint"] == true,
            idempotent: hints["idempotentHint"] == true,
            gate: gate.map(|gate| {
                let written = json!([gate.definition, listed]);
                gate.bound(written, Vec::new())
            }),
            ..self.action(name, Some(own.to_owned()), listed["inputSchema"].clone())?
        })
    }

    fn action(
        self: &Arc<Self>,
        name: String,
        tool: Option<String>,
        schema: Value,
    ) -> Result<Action> {
        let unusable =
            |cause: String| Code::ActionFailed.because(format!("{name} cannot be used: {cause}."));
        let McpServer { timeout, secrets, .. } =
            self.server.as_ref().ok_or_else(|| unusable("it is no MCP server".to_owned()))?;
        let input = Schema::foreign(schema, !self.is_personal)
            .map_err(|cause| unusable(format!("its input schema is not valid: {cause}")))?;
        Ok(Action {
            allow: self.allow.clone(),
            timeout: *timeout,
            redactor: self.redactor.clone(),
            secrets: secrets.clone(),
            ..Action::new(
                name,
                String::new(),
                input,
                Runner::Mcp(McpRunner { service: self.clone(), tool }),
            )
        })
    }
}
