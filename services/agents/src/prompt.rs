//! What a model is told. Nothing here depends on the time, so the prefix stays the same from call to call.

use dispatchd_domain::{Exchange, Principal};
use dispatchd_models::Prompt;
use dispatchd_workspace::{App, CALL_AGENT};

use crate::tools::{self, Errand};

pub(crate) fn assemble(errand: Errand<'_>, app: &App, history: Vec<Exchange>) -> Prompt {
    let Errand { workspace, request, .. } = errand;
    let tools = tools::offered(errand, app);
    let role = if app.name.is_dispatch() && tools.iter().any(|tool| tool.name == CALL_AGENT) {
        format!(
            "You are Dispatch, the front door to this company's agents. Hand each request to the agent whose description \
             fits it, with `{CALL_AGENT}`. Ask several if it takes several, and then answer from what they say. If none \
             fits, answer yourself or say what can be done here. Never make up what an agent would know."
        )
    } else {
        format!("You are the agent `{}`. {}", app.name, app.description)
    };
    let handed_on = request.callers.last().map(|caller| {
        format!("The agent `{caller}` is passing requests to you, and gets your answers.")
    });
    // Last, so that people share the cached prefix before it.
    let subject = &request.principal.subject;
    let person = Principal::is_email(subject).then(|| format!("You are acting for {subject}."));

    let sections = [
        Some(&role),
        Some(&workspace.instructions),
        Some(&app.instructions),
        handed_on.as_ref(),
        person.as_ref(),
    ];
    let sections: Vec<_> = sections
        .into_iter()
        .flatten()
        .map(String::as_str)
        .filter(|section| !section.is_empty())
        .collect();
    Prompt { app: app.name.clone(), instructions: sections.join("\n\n"), tools, history }
}
