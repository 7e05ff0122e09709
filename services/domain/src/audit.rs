//! What the audit log is told.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{AppName, Code, News, Principal, Result, TaskId, abridge};

/// Keeps a record small, whatever a caller or a model has named.
const MAX_FIELD_BYTES: usize = 600;

/// Who asked, and through which agents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    pub principal: Principal,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agents: Vec<AppName>,
    /// The root of the delegation tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
}

impl Trail {
    /// With no agent in between.
    pub fn direct(principal: &Principal) -> Self {
        Self { principal: principal.clone(), agents: Vec::new(), task: None }
    }
}

/// One thing that was done, or refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub trail: Trail,
    /// A noun and a verb, such as `secret.use`.
    pub operation: String,
    pub target: String,
    /// `OK`, or an error's code. It is text, since a later release may know more codes.
    pub outcome: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, String>,
    /// It is committed with the record, and is no part of it.
    #[serde(skip)]
    pub news: Option<Box<News>>,
}

impl Audit {
    pub const OK: &str = "OK";

    pub fn new(trail: Trail, operation: &'static str, target: &str) -> Self {
        Self {
            trail,
            operation: operation.to_owned(),
            target: abridge(target, MAX_FIELD_BYTES),
            outcome: Self::OK.to_owned(),
            details: BTreeMap::new(),
            news: None,
        }
    }

    /// An empty value is left out.
    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        let value = abridge(&value.to_string(), MAX_FIELD_BYTES);
        self.details.extend((!value.is_empty()).then(|| (name.to_owned(), value)));
        self
    }

    #[must_use]
    pub fn failed(self, code: Code) -> Self {
        Self { outcome: code.as_str().to_owned(), ..self }
    }

    #[must_use]
    pub fn ended<T>(self, outcome: &Result<T>) -> Self {
        match outcome {
            Ok(_) => self,
            Err(error) => self.failed(error.code),
        }
    }
}
