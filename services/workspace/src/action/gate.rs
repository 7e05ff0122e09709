//! `needsApproval` and `approval`: when a call waits for a person, and for whom.

use std::{collections::BTreeSet, time::Duration};

use dispatchd_domain::{GROUP_PREFIX, SERVICE_PREFIX};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Allow, Expression, People, document::Document, limits::Quantity, problem::flaw};

const DEFAULT_EXPIRY: Duration = Duration::from_hours(7 * 24);
const LONGEST_EXPIRY_DAYS: u32 = 365;

#[derive(Debug)]
pub struct Gate {
    /// `None` if every call needs approval.
    pub(super) condition: Option<Expression>,
    /// Emails and `group:NAME` entries. `None` if the requester decides.
    pub by: Option<BTreeSet<String>>,
    pub expires: Duration,
    /// A digest of the action's file and of its program, to which an approval is bound.
    pub definition: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Condition {
    Flag(bool),
    Cel(String),
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct ApprovalFile {
    /// A list of the emails and group:NAME entries that may decide, but never on their own request. The default is the requester.
    #[schemars(length(min = 1))]
    by: Option<Vec<String>>,
    /// How long a request stays open, such as `72h`. The default is 7 days.
    expires: Option<Quantity>,
}

impl Gate {
    /// Only a plain `false` lets a call through, so a condition that fails means "ask".
    pub fn stops(&self, input: &Value, user: &Value) -> bool {
        let verdict =
            |condition: &Expression| condition.evaluate(&[("input", input), ("user", user)]);
        self.condition.as_ref().map(verdict) != Some(Ok(false.into()))
    }

    pub(super) fn resolve(
        document: &mut Document<'_>,
        condition: Option<Condition>,
        approval: Option<ApprovalFile>,
        people: Option<&People>,
    ) -> Option<Self> {
        // A key that was emptied or forgotten must not take the guard away.
        for place in ["/needsApproval", "/approval/by"] {
            if document.value.pointer(place).is_some_and(Value::is_null) {
                let key = place.rsplit('/').next().unwrap_or_default();
                document.error(
                    place,
                    flaw(format!("`{key}` has no value"), "Give it one, or remove the key."),
                );
            }
        }
        if condition.is_none() && approval.is_some() && !document.has_errors {
            let remedy = "Add `needsApproval: true`, or a condition such as `input.cents > 5000`.";
            document.error(
                "/approval",
                flaw("`approval` does nothing without `needsApproval`", remedy),
            );
        }

        let ApprovalFile { by, expires } = approval.unwrap_or_default();
        let by = by.map(|list| approvers(document, &list, people));
        let expires = expires
            .and_then(|given| document.check("/approval/expires", given.days(LONGEST_EXPIRY_DAYS)));
        let condition = match condition? {
            Condition::Flag(false) => return None,
            Condition::Flag(true) => None,
            Condition::Cel(source) => {
                document.check("/needsApproval", Expression::compile(&source, &["input", "user"]))
            }
        };
        Some(Self {
            condition,
            by,
            expires: expires.unwrap_or(DEFAULT_EXPIRY),
            definition: String::new(),
        })
    }
}

fn approvers(
    document: &mut Document<'_>,
    list: &[String],
    people: Option<&People>,
) -> BTreeSet<String> {
    let Allow::Only { subjects, groups } = Allow::listed(document, "/approval/by", list, people)
    else {
        return BTreeSet::new();
    };
    if let Some(program) = subjects.iter().find(|subject| subject.starts_with(SERVICE_PREFIX)) {
        let not_one = flaw(
            format!("`{program}` is not a person"),
            "Only people approve. List emails and groups.",
        );
        document.error("/approval/by", not_one);
    }
    subjects
        .into_iter()
        .chain(groups.iter().map(|group| format!("{GROUP_PREFIX}{group}")))
        .collect()
}
