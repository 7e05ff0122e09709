use std::collections::HashMap;

use crate::problem::{Flaw, flaw};

/// The process's environment, handed in so that only the binary reads it.
#[derive(Clone, Default)]
pub struct Env {
    variables: HashMap<String, String>,
    /// Whether another node reads the values of `keys`, so that this one need not have them.
    pub keys_are_elsewhere: bool,
    /// The actions that the program which dispatchd runs inside has registered.
    pub functions: Vec<crate::Function>,
}

impl Env {
    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.trim().is_empty())
    }
}

impl FromIterator<(String, String)> for Env {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self { variables: variables.into_iter().collect(), ..Self::default() }
    }
}

/// Whether a variable, header or field with this name is likely to hold a credential.
pub(crate) fn names_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    ["key", "token", "secret", "password", "passwd", "credential", "auth", "cookie"].iter().any(
        |word| {
            name.split(|c: char| !c.is_alphanumeric())
                .any(|part| part.trim_end_matches('s').ends_with(word) || part == "authorization")
        },
    )
}

pub(crate) fn unset(variable: &str) -> Flaw {
    flaw(format!("the environment variable {variable} is not set"), "Set it where dispatchd runs.")
}

pub(crate) fn credential_in_file() -> Flaw {
    flaw(
        "a credential is written out in the file",
        "Put it in the vault with `dispatchd secrets set NAME`, and write ${keys.NAME} here. ${env.NAME} works too.",
    )
}
