use dispatchd_admin::summary;
use dispatchd_domain::{Result, counted};
use dispatchd_workspace::{Loaded, Severity};
use serde_json::json;

use crate::{output, settings::Settings};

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
