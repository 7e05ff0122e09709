//! `publicAgent`: an action that anyone may call.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{document::Document, problem::flaw};

const DEFAULT_PER_MINUTE: u32 = 60;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields, extend("required" = ["expose"]))]
pub(super) struct PublicFile {
    /// true lets anyone call it, with no credential, and puts it on the public card.
    expose: bool,
    /// How many such calls one node takes in a minute, from everyone together. The default is 60.
    #[schemars(range(min = 1, max = 1_000_000))]
    per_minute: Option<u32>,
}

impl PublicFile {
    pub(super) fn resolve(
        self,
        document: &mut Document<'_>,
        is_guarded: bool,
    ) -> Option<NonZeroU32> {
        if self.expose && is_guarded {
            let remedy = "Remove `publicAgent`, or else `needsApproval`, `auth` and the `allow` lists of the action and its app.";
            document.error(
                "/publicAgent",
                flaw("the action is both open to anyone and guarded", remedy),
            );
        }
        NonZeroU32::new(self.per_minute.unwrap_or(DEFAULT_PER_MINUTE)).filter(|_| self.expose)
    }
}
