//! Markdown files that start with YAML between two lines of `---`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Loader, Severity,
    document::{Document, pointer},
    files::{Listing, YAML},
    problem::{Problems, flaw},
};

/// A list of names, or the names on one line with commas between them.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Names {
    List(Vec<String>),
    Line(String),
}

impl Names {
    /// Each name with its place, given the place of the whole.
    pub(crate) fn placed(self, place: &str) -> Vec<(String, String)> {
        let names = match self {
            Self::List(names) => names,
            Self::Line(line) => line.split(',').map(str::to_owned).collect(),
        };
        let names =
            names.iter().map(|name| name.trim()).enumerate().filter(|(_, name)| !name.is_empty());
        names.map(|(n, name)| (pointer(place, n), name.to_owned())).collect()
    }
}

impl Loader<'_> {
    /// The file's front matter, and the text after it.
    pub(crate) fn markdown<'a>(&'a mut self, path: &'a str) -> Option<(Document<'a>, String)> {
        markdown(path, &self.read(path)?, &mut self.problems)
    }

    /// The path of each Markdown file in the folder `name`, by its name in lower case. `rule` says what belongs there.
    pub(crate) fn markdown_files(
        &mut self,
        parent: &Listing,
        name: &str,
        rule: &str,
    ) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for file in &self.list_inside(parent, name).0 {
            if file.is_folder || file.stem(YAML).is_some() {
                self.problems.add(
                    Severity::Warning,
                    &file.path,
                    1,
                    flaw("dispatchd does not read this", rule),
                );
            }
            if let Some(name) =
                file.stem(&["md"]).map(str::to_lowercase).filter(|name| name != "readme")
                && files.insert(name.clone(), file.path.clone()).is_some()
            {
                self.problems.reject(
                    &file.path,
                    flaw(format!("another file defines `{name}` too"), "Keep one of the two."),
                );
            }
        }
        files
    }
}

pub(crate) fn markdown<'a>(
    path: &'a str,
    text: &str,
    problems: &'a mut Problems,
) -> Option<(Document<'a>, String)> {
    let Some((front, body)) = split_front_matter(text) else {
        problems
            .reject(path, flaw("the front matter is not closed", "End it with a line of `---`."));
        return None;
    };
    Some((Document::parse(path, &quote_schedule(&front), problems)?, body.trim().to_owned()))
}

/// A cron line is typed as in a crontab, and YAML reserves its `*` and `@`.
fn quote_schedule(front: &str) -> String {
    let quote = |line: &str| match line.strip_prefix("schedule:").map(str::trim) {
        Some(cron) if cron.starts_with(['*', '@']) => {
            format!("schedule: {}\n", Value::from(cron.split(" #").next().unwrap_or_default()))
        }
        _ => line.to_owned(),
    };
    front.split_inclusive('\n').map(quote).collect()
}

/// The front matter, on the lines where it stood, and the text after it. `None` if it never ends.
pub(crate) fn split_front_matter(text: &str) -> Option<(String, &str)> {
    let is_fence = |line: &str| line.trim_end() == "---";
    let start = text.trim_start();
    let Some((_, rest)) = start.split_once('\n').filter(|(first, _)| is_fence(first)) else {
        return Some((String::new(), text));
    };
    let lines_before = text[..text.len() - rest.len()].matches('\n').count();
    let front_len: usize =
        rest.split_inclusive('\n').take_while(|line| !is_fence(line)).map(str::len).sum();
    let (front, fenced) = rest.split_at(front_len);
    let body = fenced.split_once('\n').map_or("", |(_, body)| body);
    (!fenced.is_empty()).then(|| ("\n".repeat(lines_before) + front, body))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::split_front_matter;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn front_matter_keeps_its_lines(blank in 0_usize..3, front in "([aé: ]{0,6}\n){0,4}", body in "([aé-]{0,4}\n?){0,6}") {
            let text = format!("{}--- \n{front}---\n{body}", "\n".repeat(blank));
            prop_assert_eq!(split_front_matter(&text), Some(("\n".repeat(blank + 1) + &front, body.as_str())));
        }

        #[test]
        fn the_body_is_always_the_end_of_the_file(text in "(---|[é \n]){0,12}") {
            prop_assert!(split_front_matter(&text).is_none_or(|(_, body)| text.ends_with(body)));
        }
    }
}
