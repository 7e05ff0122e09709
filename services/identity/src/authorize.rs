//! Rights are looked up in the current workspace at each use, so a change holds at once.

use dispatchd_domain::{Code, DEFAULT_ORG, Principal, Result};
use dispatchd_workspace::{Action, Allow, App, People};

pub fn may(people: &People, principal: &Principal, allow: &Allow) -> bool {
    let Allow::Only { emails, groups } = allow else { return true };
    let subject = &principal.subject;
    // The files speak only of their own organization: the same email elsewhere is someone else.
    principal.org == DEFAULT_ORG
        && (principal.is_owner()
            || people.admins.contains(subject)
            || emails.contains(subject)
            || groups
                .iter()
                .filter_map(|group| people.groups.get(group))
                .any(|members| members.contains(subject)))
}

pub fn authorize_app(people: &People, principal: &Principal, app: &App) -> Result<()> {
    require(people, principal, &app.allow, format_args!("the app {}", app.name))
}

pub fn authorize_action(
    people: &People,
    principal: &Principal,
    app: &App,
    action: &Action,
) -> Result<()> {
    authorize_app(people, principal, app)?;
    require(
        people,
        principal,
        &action.allow,
        format_args!("the action {}/{}", app.name, action.name),
    )
}

fn require(
    people: &People,
    principal: &Principal,
    allow: &Allow,
    what: std::fmt::Arguments<'_>,
) -> Result<()> {
    if may(people, principal, allow) {
        return Ok(());
    }
    Err(Code::Forbidden.because(format!(
        "{} may not use {what}. An admin can add them to its `allow` list.",
        principal.subject
    )))
}
