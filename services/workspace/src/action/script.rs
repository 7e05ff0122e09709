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

/// From the workspace's root, given that of the action's file.
pub(super) fn path_of(script: &str, action: &str) -> Result<String, Flaw> {
    let script = Path::new(script.trim());
    let is_below =
        script.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let is_javascript = script
        .extension()
        .is_some_and(|ending| ["js", "mjs"].iter().any(|known| ending.eq_ignore_ascii_case(known)));
    if !is_below || !is_javascript {
        let remedy = "Give the name of a .js file beside this one, such as report.js.";
        return Err(flaw("`script` does not name a JavaScript file", remedy));
    }
    Ok(Path::new(action)
        .with_file_name(script)
        .components()
        .collect::<std::path::PathBuf>()
        .to_string_lossy()
        .into_owned())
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
