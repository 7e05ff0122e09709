//! The older forms of A2A, as translations to and from the JSON of 1.0.

mod fields;
mod lift;
mod lower;
#[cfg(test)]
mod tests;

use a2a::error_code;
use dispatchd_domain::abridge;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::{fields::Fields, lower::Lower};
use crate::{Method, RpcError, dialect::lift::Lift};

/// Marks a data part of 0.3, which must hold an object, as holding another value under `value`.
/// The name is the official SDKs'.
const WRAPPED: &str = "data_part_compat";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    /// 1.0, on every binding.
    Current,
    /// 0.3 over JSON-RPC.
    Legacy,
    /// 0.3 over HTTP+JSON and gRPC, whose shapes are those of its protobuf file.
    LegacyProto,
    /// What agent-native speaks. It calls that 0.3, but it has no message ids and tags parts with `type`.
    Native,
}

/// A method in a dialect, which is all that translating its request and its response takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    pub dialect: Dialect,
    pub method: Method,
}

impl Dialect {
    /// What a version stands for, where 0.3 stands for `legacy`. By the specification, none is 0.3.
    pub fn of(version: Option<&str>, legacy: Self) -> Result<Self, RpcError> {
        let version = version.map(str::trim).filter(|version| !version.is_empty()).unwrap_or("0.3");
        match Vec::from_iter(version.splitn(3, '.').take(2))[..] {
            ["1", "0"] => Ok(Self::Current),
            ["0", "3"] => Ok(legacy),
            _ => Err(RpcError::new(
                error_code::VERSION_NOT_SUPPORTED,
                format!(
                    "A2A {} is not served. The versions are 1.0 and 0.3.",
                    abridge(version, 20)
                ),
            )),
        }
    }

    pub fn version(self) -> &'static str {
        if self == Self::Current { a2a::VERSION } else { "0.3" }
    }
}

impl Form {
    pub fn new(dialect: Dialect, method: Method) -> Self {
        Self { dialect, method }
    }

    pub fn read_params(self, mut params: Value) -> Value {
        camel_case(&mut params);
        match self.dialect {
            Dialect::Current => params,
            dialect => Lift(dialect).params(self.method, params),
        }
    }

    pub fn write_params(self, params: Value) -> Value {
        match self.dialect {
            Dialect::Current => params,
            dialect => Lower(dialect).params(self.method, params),
        }
    }

    /// This is lenient in 1.0 too, since servers leave out what is empty.
    pub fn read_result(self, mut result: Value) -> Value {
        camel_case(&mut result);
        Lift(self.dialect).result(self.method, result)
    }

    /// `None` for an item that this dialect's streams do not have.
    pub fn write_result(self, result: Value) -> Option<Value> {
        match self.dialect {
            Dialect::Current => Some(result),
            dialect => Lower(dialect).result(self.method, result),
        }
    }
}

/// For a request of 1.0 that has come without saying so.
pub(crate) fn version_missing(what: &str) -> RpcError {
    RpcError::new(
        error_code::VERSION_NOT_SUPPORTED,
        format!("{what} is A2A 1.0, and this request is 0.3. Send the header `A2A-Version: 1.0`."),
    )
}

/// Protobuf's parsers take snake_case names too, so some clients send them. A caller's own data keeps its keys.
fn camel_case(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(camel_case),
        Value::Object(fields) => {
            if fields.keys().any(|key| key.contains('_')) {
                *fields = std::mem::take(fields)
                    .into_iter()
                    .map(|(key, field)| (camel_name(&key), field))
                    .collect();
            }
            let is_theirs = |key: &str| matches!(key, "data" | "input" | "metadata");
            let ours = fields.iter_mut().filter(|(key, _)| !is_theirs(key));
            ours.for_each(|(_, field)| camel_case(field));
        }
        _ => {}
    }
}

pub(crate) fn camel_name(name: &str) -> String {
    let letters = name.chars().zip([' '].into_iter().chain(name.chars()));
    letters
        .filter(|(letter, _)| *letter != '_')
        .map(|(letter, before)| if before == '_' { letter.to_ascii_uppercase() } else { letter })
        .collect()
}
