//! `SKILL.md`, in the Agent Skills format. Keys that mean something only to other agents are let be.

use dispatchd_domain::{Brief, abridge};
use serde_json::Value;

use super::first_line;
use crate::{
    Template,
    document::Document,
    front_matter::split_front_matter,
    problem::{Flaw, Problems, flaw},
};

const MAX_NAME_CHARS: usize = 64;

/// The format allows 1,024 characters.
const MAX_DESCRIPTION_BYTES: usize = 2048;

pub(super) fn brief(name: &str, text: &str) -> Result<Brief, Flaw> {
    if name.chars().count() > MAX_NAME_CHARS
        || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
    {
        let remedy =
            format!("Name its folder with up to {MAX_NAME_CHARS} letters, digits and hyphens.");
        return Err(flaw(format!("`{name}` cannot be a skill's name"), remedy));
    }
    let (front, _) = split_front_matter(text).unwrap_or_default();
    // Text that was copied from a web page has no-break spaces, which YAML takes for letters.
    let front = front.replace('\u{a0}', " ");
    let keys = keys(&front).or_else(|| keys(&quote_values(&front))).unwrap_or_default();
    // Some agents let a skill's first line stand for it.
    let description = keys["description"]
        .as_str()
        .map_or_else(|| first_line(text), |text| abridge(text, MAX_DESCRIPTION_BYTES));
    let remedy =
        "Start the file with `name:` and `description:`, as YAML between two lines of `---`.";
    Ok(Brief::Skill {
        description: Some(description)
            .filter(|text| !text.is_empty())
            .ok_or_else(|| flaw("the skill has no description", remedy))?,
        is_listed: !says(&keys["disable-model-invocation"], ["true", "yes", "on"]),
        is_command: !says(&keys["user-invocable"], ["false", "no", "off"]),
    })
}

/// Other agents' YAML has more words for a flag, and takes them in quotes too.
fn says(flag: &Value, words: [&str; 3]) -> bool {
    words.contains(&Template::text_of(flag).to_lowercase().as_str())
}

fn keys(yaml: &str) -> Option<Value> {
    Document::parse("", yaml, &mut Problems::default()).map(|document| document.value)
}

/// Other agents take `description: Use when: …` and `argument-hint: [a] [b]`, which are not YAML, and
/// the format's guide for clients asks for the same.
fn quote_values(yaml: &str) -> String {
    let quote = |line: &str| match line.split_once(": ") {
        Some((key, value)) if !key.starts_with(' ') && keys(line).is_none() => {
            format!("{key}: {}", Value::from(value.trim()))
        }
        _ => line.to_owned(),
    };
    Vec::from_iter(yaml.lines().map(quote)).join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_flag_restricts_however_it_is_spelt() {
        for (on, off) in [("true", "false"), ("\"true\"", "'false'"), ("Yes", "no")] {
            let text = format!(
                "---\ndescription: A\ndisable-model-invocation: {on}\nuser-invocable: {off}\n---\n"
            );
            assert_eq!(
                brief("a", &text),
                Ok(Brief::Skill { description: "A".into(), is_listed: false, is_command: false })
            );
        }
    }

    #[test]
    fn a_no_break_space_is_a_space() {
        let clean = "---\ndescription: Use for refunds\n---\nBody";
        assert_eq!(brief("a", &clean.replace(' ', "\u{a0}")), brief("a", clean));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_description_with_colons_is_read_as_written(description in "Use( [aé\"]{1,4}:?){1,5} x") {
            let text = format!("---\nargument-hint: [a] [b]\ndescription: {description}\nmetadata:\n  a: b\n---\nBody");
            prop_assert_eq!(brief("a", &text), Ok(Brief::Skill { description, is_listed: true, is_command: true }));
        }
    }
}
