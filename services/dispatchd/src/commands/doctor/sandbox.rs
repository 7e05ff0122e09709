use dispatchd_agents::sandbox_spec;
use dispatchd_domain::{Code, Result, abridge};
use dispatchd_net::{Relayed, Request};
use dispatchd_sandbox::{Exit, Ran, Sandbox};
use dispatchd_workspace::{App, Workspace};

use crate::settings::Settings;

/// Runs a command in a sandbox like the app's.
pub(super) async fn check(settings: &Settings, workspace: &Workspace, app: &App) -> Result<String> {
    let mut sandbox = Sandbox::start(&*settings.isolation(), &sandbox_spec(workspace, app)).await?;
    match sandbox.run("true", &Shut).await? {
        Ran { status: 0, .. } => Ok("bubblewrap confines a shell".to_owned()),
        Ran { status, output } => Err(Code::Misconfigured
            .because(format!("its shell ends with {status}: {}", abridge(&output, 300)))),
    }
}

struct Shut;

#[tonic::async_trait]
impl Exit for Shut {
    async fn relay(&self, _: Request) -> Result<Relayed> {
        Err(Code::Forbidden.because("This sandbox has no network."))
    }
}
