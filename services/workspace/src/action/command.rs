//! The `command` runner's definition.

use std::{collections::BTreeMap, fmt};

use crate::substitution::{Substitution, Word};
use crate::{Template, document::pointer, problem::flaw};

pub struct CommandRunner {
    pub program: String,
    pub arguments: Vec<String>,
    /// The command's whole environment.
    pub env: Vec<(String, Template)>,
}

/// Leaves out the environment, which holds credentials.
impl fmt::Debug for CommandRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CommandRunner").field("program", &self.program).finish_non_exhaustive()
    }
}

impl CommandRunner {
    /// `parent` is the place that holds `command` and `env`.
    pub(crate) fn resolve(
        parent: &str,
        words: Vec<Word>,
        declared: BTreeMap<String, Word>,
        substitution: &mut Substitution<'_>,
    ) -> Option<Self> {
        let words: Vec<String> = words.into_iter().map(String::from).collect();
        // Words go to the program as they are, so that a shell's own ${…} is left alone.
        for (n, word) in words.iter().enumerate() {
            if ["${input", "${user.", "${call.", "${env.", "${auth.", "${keys."]
                .iter()
                .any(|variable| word.contains(variable))
            {
                let remedy = "Read the input as JSON from stdin, or pass the value under `env`.";
                substitution.document.error(
                    &pointer(&pointer(parent, "command"), n),
                    flaw("values are not put into a command's words", remedy),
                );
            }
        }

        let path =
            substitution.env.get("PATH").map(|path| ("PATH".to_owned(), Template::text(path)));
        let mut env = Vec::from_iter(path);
        for (name, value) in declared {
            env.extend(
                substitution
                    .setting(&pointer(&pointer(parent, "env"), &name), &name, &String::from(value))
                    .map(|value| (name, value)),
            );
        }
        let mut words = words.into_iter();
        Some(Self { program: words.next()?, arguments: words.collect(), env })
    }
}
