//! `needsApproval` and `approval`: when a call waits for a person, and for whom.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use dispatchd_domain::{GROUP_PREFIX, SERVICE_PREFIX};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    Allow, Expression, People, Schema,
    document::Document,
    job::recipient,
    limits::Quantity,
    problem::{flaw, unknown},
};

const DEFAULT_EXPIRY: Duration = Duration::from_hours(7 * 24);
const LONGEST_EXPIRY_DAYS: u32 = 365;

#[derive(Clone, Debug)]
pub struct Gate {
    /// `None` if every call needs approval.
    condition: Option<Arc<Expression>>,
    /// Emails and `group:NAME` entries. `None` if the requester decides.
    pub by: Option<BTreeSet<String>>,
    /// An address, or the name of a saved destination.
    pub deliver_to: Option<String>,
    pub expires: Duration,
    /// A digest of the action's file and of its programs, to which an approval is bound.
    pub definition: String,
    /// Each with its digest, if it could be read.
    programs: Vec<(PathBuf, Option<[u8; 32]>)>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Condition {
    Flag(bool),
    Cel(String),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub(crate) struct ApprovalFile {
    /// A list of the emails and group:NAME entries that may decide, but never on their own request. The default is the requester.
    #[schemars(length(min = 1))]
    by: Option<Vec<String>>,
    /// Where they are asked: CHANNEL:CHAT, such as slack:C0123ABC, or a saved destination. The default is the thread, and each directly.
    deliver_to: Option<String>,
    /// How long a request stays open, such as `72h`. The default is 7 days.
    expires: Option<Quantity>,
}

impl Gate {
    /// Only a plain `false` lets a call through, so a condition that fails means "ask".
    pub fn stops(&self, tool: &Value, input: &Value, user: &Value) -> bool {
        let verdict = |condition: &Arc<Expression>| {
            condition.evaluate(&[("tool", tool), ("input", input), ("user", user)])
        };
        self.condition.as_ref().map(verdict) != Some(Ok(false.into()))
    }

    /// A program is read when it runs, which may be after a change that no reload has followed.
    pub fn has_its_programs(&self) -> bool {
        self.programs.iter().all(|(path, then)| fingerprint(path) == *then)
    }

    /// Binds it to what the action's file says, whatever its layout, and to the programs that it runs.
    pub(crate) fn bound(self, mut written: Value, programs: Vec<PathBuf>) -> Self {
        let programs =
            Vec::from_iter(programs.into_iter().map(|path| (path.clone(), fingerprint(&path))));
        written.sort_all_objects();
        let digests = programs.iter().map(|(_, digest)| digest.unwrap_or_default());
        let definition =
            digests.fold(Sha256::new_with_prefix(written.to_string()), Digest::chain_update);
        Self { definition: hex::encode(definition.finalize()), programs, ..self }
    }

    pub(crate) fn resolve(
        document: &mut Document<'_>,
        condition: Option<Condition>,
        approval: Option<ApprovalFile>,
        (input, people): (Option<&Schema>, Option<&People>),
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

        let ApprovalFile { by, deliver_to, expires } = approval.unwrap_or_default();
        let deliver_to = deliver_to
            .and_then(|to| document.check("/approval/deliverTo", recipient(&to)))
            .map(|to| to.to_string());
        let by = by.map(|list| approvers(document, &list, people));
        let expires = expires.and_then(|given| {
            document.check("/approval/expires", given.days_with_unit(LONGEST_EXPIRY_DAYS))
        });
        let condition = match condition? {
            Condition::Flag(false) => return None,
            Condition::Flag(true) => None,
            Condition::Cel(source) => compile(document, &source, input).map(Arc::new),
        };
        Some(Self {
            condition,
            by,
            deliver_to,
            expires: expires.unwrap_or(DEFAULT_EXPIRY),
            definition: String::new(),
            programs: Vec::new(),
        })
    }
}

fn compile(
    document: &mut Document<'_>,
    source: &str,
    input: Option<&Schema>,
) -> Option<Expression> {
    const PLACE: &str = "/needsApproval";
    // A misspelt field would ask for every call, and nobody would know why.
    let fields =
        Vec::from_iter(input.into_iter().flat_map(Schema::fields).map(|(name, _)| name.as_str()));
    for path in source.split(|c: char| !c.is_alphanumeric() && !"._".contains(c)) {
        let (known, field) = match path.split('.').collect::<Vec<_>>()[..] {
            ["input", field, ..] if !fields.is_empty() => (&fields[..], field),
            ["user", field, ..] => (&["email", "org"][..], field),
            ["tool", field, ..] => (&["name", "readOnly"][..], field),
            _ => continue,
        };
        if !known.contains(&field) && !source.contains(&format!("{field}(")) {
            document.warn(PLACE, unknown("field", field, known.iter().copied()));
        }
    }
    let remedy = "Write true, or a condition over `input` and `user` such as input.cents > 5000.";
    document.check(
        PLACE,
        Expression::compile(source, &["input", "user", "tool"])
            .map_err(|wrong| flaw(wrong.message, remedy)),
    )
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

fn fingerprint(path: &Path) -> Option<[u8; 32]> {
    Some(Sha256::digest(fs::read(path).ok()?).into())
}
