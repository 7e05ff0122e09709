//! What a model answered, in a form that does not depend on its provider.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::BuiltIn;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// The provider stopped part-way and wants this reply sent back to go on.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The provider's id for the call.
    pub id: String,
    pub name: String,
    /// The arguments, or their text as a JSON string if it did not parse.
    pub input: Value,
}

impl ToolCall {
    /// The tool that is meant, and its input. `call-tool` only carries another call.
    pub fn target(&self) -> (&str, &Value) {
        match self.input["name"].as_str() {
            Some(name) if self.name == BuiltIn::CallTool.name() => (name, &self.input["input"]),
            Some(_) | None => (&self.name, &self.input),
        }
    }
}

/// A reply in its provider's own blocks, signatures and unknown fields included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Native {
    /// `provider:model`. The blocks are replayed to that model and to no other.
    pub origin: String,
    pub blocks: Value,
    /// This reply was made with all earlier thinking removed, so later requests remove it too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub thinking_reset: bool,
    /// The model had to be urged to give this reply, and its thinking is bound to that too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urged: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Every prompt token, cached or not.
    pub input: u64,
    /// Every generated token, thinking included.
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Zero for a model with no price.
    pub usd: f64,
}

impl Usage {
    /// Cached tokens are part of the input.
    pub fn tokens(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.usd += other.usd;
    }
}
