//! `retention` in `dispatchd.yaml`.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    document::Document,
    limits::Quantity,
    problem::{Flaw, flaw},
};

const MAX_DAYS: u32 = 36_500;

/// `None` keeps for good.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub conversations: Option<Duration>,
    pub audit: Option<Duration>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(crate) struct RetentionFile {
    /// How long tasks, conversations and the runs of jobs are kept, such as `90d`.
    conversations: Option<Quantity>,
    /// How long audit records are kept, such as `365d`.
    audit: Option<Quantity>,
}

impl RetentionFile {
    pub(crate) fn resolve(self, document: &mut Document<'_>) -> Retention {
        let mut span = |key: &str, given: Option<Quantity>| {
            document.check(&format!("/retention/{key}"), how_long(&given?))
        };
        Retention {
            conversations: span("conversations", self.conversations),
            audit: span("audit", self.audit),
        }
    }
}

/// `6m` would delete after minutes what was meant to stay for months.
fn how_long(given: &Quantity) -> Result<Duration, Flaw> {
    let span = match given {
        Quantity::Text(text) if text.trim_end().ends_with(['m', 'M']) => {
            Err(format!("`{text}` could be minutes or months"))
        }
        _ => given.days_with_unit(MAX_DAYS).map_err(|wrong| wrong.message),
    };
    span.map_err(|message| flaw(message, "Write it like 90d, 6months or 7years."))
}
