//! What open pages are told, so that they read again. These shapes are a file format.

use serde::{Deserialize, Serialize};

use crate::AppName;

/// It names what has changed, and never holds the data.
#[derive(Clone, Debug, PartialEq)]
pub struct News {
    /// The subject, `group:NAME` or role that is told. With none, all who may use the app are.
    pub audience: Option<String>,
    pub topic: Topic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// One that is not `readOnly` has run.
    Action {
        app: AppName,
        name: String,
    },
    State {
        app: AppName,
        key: String,
        is_deleted: bool,
    },
    /// One has been asked for, or has ended.
    Approval,
}

impl Topic {
    pub fn app(&self) -> Option<&AppName> {
        match self {
            Self::Action { app, .. } | Self::State { app, .. } => Some(app),
            Self::Approval => None,
        }
    }
}
