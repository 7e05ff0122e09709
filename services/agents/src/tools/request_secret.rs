//! `request-secret`: an agent asks an admin for a secret, and does not wait.

use dispatchd_domain::{Audit, BuiltIn, CallResult, Result, SecretName, Timestamp, abridge};
use dispatchd_models::Tool;
use dispatchd_store::GrantRequest;
use dispatchd_workspace::App;
use serde_json::{Value, json};

use super::{Errand, invalid, object_of};
use crate::{Agents, outage::outlasting};

const TOOL: BuiltIn = BuiltIn::RequestSecret;
const MAX_REASON_BYTES: usize = 500;

/// The tool, if any of the app's actions uses a secret.
pub(super) fn tool(app: &App) -> Option<Tool> {
    let names = Some(names(app)).filter(|names| !names.is_empty())?;
    let properties = json!({
        "name": { "type": "string", "enum": names },
        "reason": { "type": "string", "description": "What it is needed for, in a sentence for the admin." },
    });
    Some(Tool {
        name: TOOL.to_string(),
        description: "Asks an admin to grant this agent a secret that an action was refused. It \
                      returns at once, and never gives the value. Never ask a person to type a secret."
            .to_owned(),
        schema: object_of(properties, &["name", "reason"]),
    })
}

/// The secret that the call asks for. Only one that an action uses could be of any use.
pub(super) fn wanted<'a>(app: &'a App, input: &Value) -> Result<&'a SecretName> {
    app.secrets().into_iter().find(|name| input["name"] == name.as_str()).ok_or_else(|| {
        invalid(
            TOOL,
            &format!(
                "`name` must be a secret that an action uses ({})",
                Some(names(app).join(", "))
                    .filter(|names| !names.is_empty())
                    .as_deref()
                    .unwrap_or("none does")
            ),
        )
    })
}

pub(super) async fn run(agents: &Agents, errand: Errand<'_>, input: &Value) -> CallResult {
    let Errand { workspace, request, .. } = errand;
    let (app, asker) = (&request.app, &request.principal);
    let name = wanted(errand.app, input)?;
    let lack = outlasting(|| agents.vault.lack_of_grant(workspace, asker, app, name)).await?;
    let Some(lack) = lack else {
        return Ok(format!("The secret {name} is granted to {app} already."));
    };

    let filed = GrantRequest {
        name: name.clone(),
        app: app.clone(),
        subject: asker.subject.clone(),
        reason: abridge(input["reason"].as_str().unwrap_or_default(), MAX_REASON_BYTES),
        task: request.root.clone(),
        at: Timestamp::now(),
    };
    let audit = Audit::new(request.trail(), "secret.request", name.as_str()).with("app", app);
    outlasting(|| agents.store.grant_request_file(&asker.org, &filed, audit.clone())).await?;
    Ok(format!(
        "The request is filed, and admins see it with `dispatchd secrets requests`. {lack} Tell the \
         person so, and do not wait."
    ))
}

fn names(app: &App) -> Vec<&str> {
    app.secrets().into_iter().map(SecretName::as_str).collect()
}
