//! The `script` runner's definition.

use std::path::{Component, Path};

use dispatchd_script::{Source, SyntaxError};

use crate::{
    Loader, Network, Severity,
    problem::{Flaw, flaw},
};

#[derive(Debug)]
pub struct ScriptRunner {
    /// It is named by its path from the workspace's root.
    pub source: Source,
    pub network: Network,
}

pub(super) fn path_of(script: &str, action: &str) -> Result<String, Flaw> {
    let remedy = "Give the name of a .js file beside this one, such as report.js.";
    beside(action, script, ["js", "mjs"])
        .ok_or_else(|| flaw("`script` does not name a JavaScript file", remedy))
}

/// The path from the workspace's root, given that of the action's file.
pub(super) fn beside(action: &str, name: &str, endings: [&str; 2]) -> Option<String> {
    let name = Path::new(name.trim());
    let is_below =
        name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let fits = name
        .extension()
        .is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)));
    let path = Path::new(action).with_file_name(name).components().collect::<std::path::PathBuf>();
    (is_below && fits).then(|| path.to_string_lossy().into_owned())
}

impl Loader<'_> {
    pub(super) fn script_runner(&mut self, path: String, network: Network) -> Option<ScriptRunner> {
        let source = Source { text: self.read(&path)?, name: path };
        if let Err(SyntaxError { line, message }) = dispatchd_script::check(&source) {
            let remedy = "A script is one module with no imports: export default async (input, ctx) => { … }";
            self.problems.add(Severity::Error, &source.name, line, flaw(message, remedy));
        }
        Some(ScriptRunner { source, network })
    }
}
