//! Something that a page can do for an agent, in the person's browser.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Code, Result, abridge, nests_too_deep};

const MOST: usize = 64;
const MOST_BYTES: usize = 64 << 10;

/// With its prefix, a name that every provider takes for a tool.
const MAX_NAME_BYTES: usize = 58;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PageCommand {
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its input.
    #[serde(default = "no_fields")]
    pub parameters: Value,
}

impl PageCommand {
    pub const TOOL_PREFIX: &str = "page__";

    pub fn tool_name(&self) -> String {
        format!("{}{}", Self::TOOL_PREFIX, self.name)
    }

    pub fn read_all(list: &Value) -> Result<Vec<Self>> {
        let invalid = |cause: String| {
            Code::InvalidInput.because(format!("The page's commands are not valid: {cause}."))
        };
        let all = Option::<Vec<Self>>::deserialize(list)
            .map_err(|error| invalid(error.to_string()))?
            .unwrap_or_default();
        if all.len() > MOST || list.to_string().len() > MOST_BYTES || nests_too_deep(list) {
            return Err(invalid(format!("there may be {MOST}, of {MOST_BYTES} bytes together")));
        }
        for (place, Self { name, parameters, .. }) in all.iter().enumerate() {
            let is_plain = (1..=MAX_NAME_BYTES).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            if !is_plain || all[..place].iter().any(|earlier| earlier.name == *name) {
                return Err(invalid(format!(
                    "{:?} is given twice, or is not up to {MAX_NAME_BYTES} of A-Z, a-z, 0-9, - and _",
                    abridge(name, 80)
                )));
            }
            if parameters["type"] != "object" {
                return Err(invalid(format!(
                    "the `parameters` of {name} are not the schema of an object"
                )));
            }
        }
        Ok(all)
    }
}

fn no_fields() -> Value {
    json!({ "type": "object", "properties": {} })
}
