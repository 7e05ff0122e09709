//! What a model is told. Nothing here depends on the time, so the prefix stays the same from call to call.

use dispatchd_domain::{BuiltIn, Exchange, Performer, Principal};
use dispatchd_models::Prompt;

use crate::tools::{self, Errand};

pub(super) fn assemble(errand: Errand<'_>, history: Vec<Exchange>) -> Prompt {
    let Errand { workspace, app, request, .. } = errand;
    let (tools, call_agent) = (tools::offered(errand), BuiltIn::CallAgent.name());
    let is_sub_agent = matches!(request.performer, Performer::SubAgent(_));
    let role = if is_sub_agent {
        let name =
            errand.profile().map(|profile| format!("{}, ", profile.name)).unwrap_or_default();
        format!(
            "You are {name}a sub-agent of the agent `{}`. It gives you one part of its work and sees only your answer, \
             so put in that all that it needs.",
            app.name
        )
    } else if app.name.is_dispatch() && tools.iter().any(|tool| tool.name == call_agent) {
        format!(
            "You are Dispatch, the front door to this company's agents. Hand each request to the agent whose description \
             fits it, with `{call_agent}`. Ask several if it takes several, and then answer from what they say. If none \
             fits, answer yourself or say what can be done here. Never make up what an agent would know."
        )
    } else {
        format!("You are the agent `{}`. {}", app.name, app.description)
    };
    let handed_on = request.callers.last().filter(|_| !is_sub_agent).map(|caller| {
        format!("The agent `{caller}` is passing requests to you, and gets your answers.")
    });
    // Last, so that people share the cached prefix before it.
    let subject = &request.principal.subject;
    let person = Principal::is_email(subject).then(|| format!("You are acting for {subject}."));

    let is_public = request.chat.as_ref().is_some_and(|chat| chat.shared);
    let audience = is_public
        .then(|| "The answer is posted in a chat where other people can read it.".to_owned());
    let sections = [
        Some(&role),
        Some(&workspace.instructions),
        Some(errand.profile().map_or(&app.instructions, |profile| &profile.instructions)),
        handed_on.as_ref(),
        audience.as_ref(),
        person.as_ref(),
    ];
    let sections: Vec<_> = sections
        .into_iter()
        .flatten()
        .map(String::as_str)
        .filter(|section| !section.is_empty())
        .collect();
    Prompt {
        app: app.name.clone(),
        profile: request.performer.profile().map(str::to_owned),
        instructions: sections.join("\n\n"),
        tools,
        history,
        output_limit: None,
    }
}
