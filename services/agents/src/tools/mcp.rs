//! An MCP server's tools, which are admitted when they run.

use std::sync::Arc;

use dispatchd_actions::{Admitted, Call};
use dispatchd_domain::Result;
use dispatchd_workspace::Service;

use super::{Due, Errand, Ran, action, halt::pause_for, no_such_tool};
use crate::scene::Scene;

/// The connection that has a tool of this name, if the agent may use that.
pub(super) fn server_of(errand: Errand<'_>, name: &str) -> Option<Arc<Service>> {
    name.starts_with(Service::TOOL_PREFIX).then_some(())?;
    let has_it = |service: &Arc<Service>| {
        service
            .own_name(name)
            .is_some_and(|own| service.offers(own) && errand.may_use_tool_of(service, name))
    };
    // Of `a` and `a__b`, the longer is meant.
    errand.servers().filter(has_it).max_by_key(|service| service.name.len())
}

pub(super) async fn run(
    scene: Scene<'_>,
    errand: Errand<'_>,
    service: &Arc<Service>,
    due: &Due,
) -> Result<Ran> {
    let (name, input) = due.call.target();
    let own = service.own_name(name).unwrap_or_default();
    let tools = match scene.tools_of(service, Some(own)).await {
        Ok(tools) => tools,
        Err(halt) => return pause_for(scene.agents, errand, due, halt, false),
    };
    let listed =
        tools.iter().find(|tool| tool["name"] == own).ok_or_else(|| no_such_tool(errand, name))?;
    match Call::admit(
        errand.workspace,
        errand.app,
        &Arc::new(service.tool(listed)?),
        errand.member,
        action::or_empty(input),
    )? {
        Admitted::Locked(locked) if due.approved.is_none() => {
            Ok(Ran::Paused(action::pause(errand, locked)))
        }
        admitted => action::run_admitted(scene, errand, admitted, due).await,
    }
}
