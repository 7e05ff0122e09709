use dispatchd_domain::Result;
use dispatchd_workspace::{Loaded, Severity, Workspace};
use serde_json::json;

use crate::{
    output::{self, counted},
    settings::Settings,
};

/// Gives whether the workspace is sound.
pub(super) fn run(settings: &Settings) -> Result<bool> {
    let Loaded { workspace, problems, .. } = settings.read_workspace();
    if settings.json {
        let revision = workspace.as_ref().map(|workspace| &workspace.revision);
        output::json(
            &json!({ "ok": workspace.is_some(), "revision": revision, "problems": problems }),
        )?;
    } else {
        problems.iter().try_for_each(output::result)?;
        let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
        let failed = || {
            format!("{}, {}", counted(errors, "error"), counted(problems.len() - errors, "warning"))
        };
        output::result(
            workspace
                .as_ref()
                .map_or_else(failed, |workspace| format!("ok: {}", summary(workspace))),
        )?;
    }
    Ok(workspace.is_some())
}

pub(super) fn summary(workspace: &Workspace) -> String {
    let actions = workspace.apps.values().map(|app| app.actions.len()).sum();
    format!(
        "{}, {}, revision {}",
        counted(workspace.apps.len(), "app"),
        counted(actions, "action"),
        workspace.revision
    )
}
