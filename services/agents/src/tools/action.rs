//! An app's actions as tools.

use std::sync::Arc;

use dispatchd_actions::{Admitted, Call, Locked};
use dispatchd_domain::{Code, Need, Pause, Performer, Result, Timestamp};
use dispatchd_models::Tool;
use dispatchd_turn::Plan;
use dispatchd_workspace::{Action, Template};
use serde_json::{Value, json};

use super::{Due, Errand, Ran, artifact, halt::pause_for, no_such_tool};
use crate::{outage::outlasting, scene::Scene};

pub(super) fn tool(action: &Action) -> Tool {
    // A model that is not told asks for leave itself, and the person is asked twice.
    let gate = if action.gate.is_some() {
        " Where it needs a person's approval, calling it asks for that."
    } else {
        ""
    };
    let shown = if action.chat_ui.is_some() {
        " The person is shown its result, so do not repeat that."
    } else {
        ""
    };
    Tool {
        name: action.name.clone(),
        description: action.description.clone() + gate + shown,
        schema: action.input.json().clone(),
    }
}

pub(super) fn plan(errand: Errand<'_>, name: &str, input: &Value) -> Result<Plan> {
    Ok(match admit(errand, name, input)? {
        Admitted::Ready(call) => Plan::Run { repeatable: call.action().is_repeatable() },
        Admitted::Locked(locked) => Plan::Pause(pause(errand, locked)),
    })
}

pub(super) fn pause(errand: Errand<'_>, Locked { approval, expires, .. }: Locked) -> Arc<Pause> {
    Arc::new(Pause::new(
        errand.request,
        Need::Approval(approval),
        Some(Timestamp::now().plus(expires)),
    ))
}

pub(super) async fn run(scene: Scene<'_>, errand: Errand<'_>, due: &Due) -> Result<Ran> {
    let (name, input) = due.call.target();
    if due.approved.is_some() && !errand.app.actions.contains_key(name) {
        return Err(Code::NotApproved.because(format!(
            "The action {name} was removed while its approval waited, so it did not run."
        )));
    }
    run_admitted(scene, errand, admit(errand, name, input)?, due).await
}

pub(super) async fn run_admitted(
    scene: Scene<'_>,
    errand: Errand<'_>,
    admitted: Admitted,
    due: &Due,
) -> Result<Ran> {
    let ((name, input), agents) = (due.call.target(), scene.agents);
    let mut call = admitted.unlock(due.approved.as_deref())?;
    call.resume(&due.resumed.memo["interview"], due.resumed.answer.as_deref());
    let is_repeatable = call.action().is_repeatable();
    if !due.marked && !is_repeatable {
        let cause = "The action was changed while this call was under way, so its outcome is unknown. Check before repeating it.";
        return Err(Code::OutcomeUnknown.because(cause));
    }

    let release = || async {
        // An approval, or the vault's return, can come late in a stop.
        if due.marked && !agents.has_time_for(call.action().timeout) {
            let cause =
                "The server was stopping, so the action did not run. It is safe to call it again.";
            return Err(Code::Unreachable.because(cause));
        }
        call.release(scene.means()).await
    };
    let secrets = outlasting(release).await?;
    let (id, is_file) = (due.id.to_string(), call.action().artifact && !is_direct(errand));
    let output = match scene.run(call, &id, secrets, input).await {
        Ok(output) => output,
        Err(halt) => return pause_for(agents, errand, due, halt, is_repeatable),
    };
    let own = errand.app.actions.get(name).filter(|_| !is_direct(errand) && !due.is_for_program);
    if let Some(widget) = own.and_then(|action| {
        action.shown((agents.pages_url(agents.home_url()), &errand.app.name), input, &output)
    }) {
        Box::pin(artifact::show(
            agents,
            errand.request,
            &format!("{id}{}", if is_file { " link" } else { "" }),
            name,
            widget,
        ))
        .await;
    }
    if is_file {
        return artifact::hand_over(agents, errand.request, &id, artifact::read(&output)?)
            .await
            .map(Ran::Gave);
    }
    Ok(Ran::Gave(if is_direct(errand) || due.is_for_program || output == "" {
        output.to_string()
    } else {
        Template::text_of(&output).into_owned()
    }))
}

fn admit(errand: Errand<'_>, name: &str, input: &Value) -> Result<Admitted> {
    let is_within_reach =
        |action: &&Arc<Action>| is_direct(errand) || (action.agent_tool && errand.may_use(name));
    let action = errand
        .app
        .actions
        .get(name)
        .filter(is_within_reach)
        .ok_or_else(|| no_such_tool(errand, name))?;
    Call::admit(errand.workspace, errand.app, action, errand.member, or_empty(input))
}

/// `call-tool` may leave out an input that has no fields.
pub(super) fn or_empty(input: &Value) -> Value {
    if input.is_null() { json!({}) } else { input.clone() }
}

fn is_direct(errand: Errand<'_>) -> bool {
    matches!(errand.request.performer, Performer::Action(_))
}
