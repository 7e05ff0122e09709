//! A tool call, with its input and its result.

use dispatchd_domain::{CallResult, ToolCall, abridge};
use serde_json::Value;

use super::{cut, list};

pub(crate) struct CallView {
    pub(crate) tool: String,
    /// Its input on one line.
    pub(crate) gist: String,
    pub(crate) input: String,
    pub(crate) result: Option<String>,
    pub(crate) state: &'static str,
}

impl CallView {
    pub(crate) fn of(call: &ToolCall, result: Option<&CallResult>) -> Self {
        let (tool, input) = call.target();
        let field = |(name, value): (&String, &Value)| {
            format!(
                "{name}: {}",
                value.as_str().map_or_else(|| value.to_string(), |text| abridge(text, 100))
            )
        };
        let (state, result) = match result {
            None => ("working", None),
            Some(Ok(text)) => ("completed", Some(laid_out(text))),
            Some(Err(error)) => ("failed", Some(cut(&error.message))),
        };
        Self {
            tool: abridge(tool, 80),
            gist: abridge(&list(input.as_object().into_iter().flatten().map(field), ", "), 120),
            input: cut(&format!("{input:#}")),
            result,
            state,
        }
    }
}

fn laid_out(text: &str) -> String {
    match serde_json::from_str(text) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => cut(&format!("{json:#}")),
        Ok(_) | Err(_) => cut(text),
    }
}
