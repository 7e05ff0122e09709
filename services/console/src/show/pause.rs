//! What waits for a person, with the buttons that the reader may press.

use askama::Template;
use dispatchd_admin::Session;
use dispatchd_agents::{Choice, Extension};
use dispatchd_domain::{Need, Pause, Result};

use super::{Markup, render};
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "parts/pause.html")]
struct PauseView<'a> {
    pause: &'a Pause,
    requester: &'a str,
    may_resolve: bool,
    /// The page that takes its form.
    action: &'a str,
    /// What was typed before a decision failed.
    note: &'a str,
}

pub(crate) fn pause(visit: &Visit, pause: &Pause, requester: &str, action: &str) -> Result<Markup> {
    let session = visit.session()?;
    let note = if visit.typed("decide", "pause") == pause.id.as_str() {
        visit.typed("decide", "note")
    } else {
        ""
    };
    render(&PauseView {
        pause,
        requester,
        may_resolve: may_resolve(session, pause, requester),
        action,
        note,
    })
}

fn may_resolve(session: &Session, pause: &Pause, requester: &str) -> bool {
    match &pause.need {
        Need::Approval(approval) => {
            session.caller().authorize_decision(approval, requester).is_ok()
        }
        Need::Question(_) | Need::SignIn(_) => session.principal().subject == requester,
        Need::Budget(_) => session.is_operator(),
    }
}

/// Takes the form of a pause, or of a task's Stop button. Gives what was done.
pub(crate) async fn resolve(visit: &Visit) -> Result<&'static str> {
    let (session, form) = (visit.session()?, &visit.form);
    match (visit.deed(), form.text("decision")) {
        ("decide", "approve") => session
            .approval_decide(form.text("pause"), Choice::Approve, form.text("note"))
            .await
            .map(|_| "Approved."),
        ("decide", "deny") => session
            .approval_decide(form.text("pause"), Choice::Deny, form.text("note"))
            .await
            .map(|_| "Denied."),
        ("decide", _) => Err(form.wrong("decision")),
        ("choose", _) => {
            let option = form.parsed("option")?.ok_or_else(|| form.wrong("option"))?;
            session.question_choose(form.text("pause"), option).await.map(|()| "Answered.")
        }
        ("extend", _) => session
            .task_extend(form.text("task"), Extension::default())
            .await
            .map(|_| "The budget is extended."),
        ("stop", _) => session.turn_stop(form.text("task")).await.map(|()| "Stopped."),
        ("answer", _) => session
            .question_answer(form.text("pause"), form.text("text"))
            .await
            .map(|()| "Answered."),
        _ => Err(form.wrong("do")),
    }
}
