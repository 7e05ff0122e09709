//! The people that the files name.

use std::collections::{BTreeMap, BTreeSet};

use dispatchd_domain::Principal;

use crate::{
    document::{Document, pointer},
    problem::{flaw, unknown},
};

/// Emails are in lower case.
#[derive(Debug, Default)]
pub struct People {
    pub admins: BTreeSet<String>,
    pub groups: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Allow {
    Everyone,
    Only { emails: BTreeSet<String>, groups: BTreeSet<String> },
}

/// `*@example.com` is a valid address, but whoever writes it means a pattern, and there are none.
fn is_person(text: &str) -> bool {
    Principal::is_email(text) && !text.contains('*')
}

pub(crate) fn emails(
    document: &mut Document<'_>,
    place: &str,
    list: &[String],
) -> BTreeSet<String> {
    let email = |(n, text): (usize, &String)| {
        let not_one = || {
            flaw(
                format!("`{text}` is not an email address"),
                "List people by email, such as ana@example.com.",
            )
        };
        document.check(
            &pointer(place, n),
            is_person(text.trim()).then(|| text.trim().to_lowercase()).ok_or_else(not_one),
        )
    };
    list.iter().enumerate().filter_map(email).collect()
}

impl Allow {
    /// `people` is `None` when `dispatchd.yaml` is too broken to say which groups there are.
    pub(crate) fn resolve(
        document: &mut Document<'_>,
        list: Option<Vec<String>>,
        people: Option<&People>,
    ) -> Self {
        let Some(list) = list else {
            // An emptied list must not open the door to everyone.
            if document.value.get("allow").is_some() {
                document.error(
                    "/allow",
                    flaw(
                        "`allow` has no value",
                        "List who may, write [] for admins only, or remove the key.",
                    ),
                );
            }
            return Self::Everyone;
        };
        let (mut emails, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for (n, entry) in list.iter().map(|entry| entry.trim()).enumerate() {
            let place = pointer("/allow", n);
            if let Some(group) = entry.strip_prefix("group:").map(str::trim) {
                if let Some(people) = people.filter(|people| !people.groups.contains_key(group)) {
                    document.error(
                        &place,
                        unknown("group", group, people.groups.keys().map(String::as_str)),
                    );
                }
                groups.insert(group.to_owned());
            } else if is_person(entry) {
                emails.insert(entry.to_lowercase());
            } else {
                let remedy =
                    "Write one whole email address, or group:NAME for a group in dispatchd.yaml.";
                document.error(
                    &place,
                    flaw(format!("`{entry}` is neither an email nor a group"), remedy),
                );
            }
        }
        Self::Only { emails, groups }
    }
}
