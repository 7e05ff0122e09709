//! Members, their roles and groups, and invitations.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_admin::Invitation;
use dispatchd_domain::{Page, Result, Role};
use dispatchd_identity::Member;

use crate::{
    shell::Shell,
    visit::{Visit, page},
};

#[derive(Template)]
#[template(path = "settings/people.html")]
struct PeoplePage<'a> {
    v: &'a Visit,
    shell: Shell,
    members: Page<Member>,
    /// Those that the reader can give.
    roles: Vec<Role>,
    may_found: bool,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "People").await?);
    let own = session.caller().member.role;
    let roles =
        [Role::Member, Role::Admin, Role::Owner].into_iter().filter(|role| *role <= own).collect();
    let may_found = shell.is_operator && own == Role::Owner;
    page(&PeoplePage {
        v,
        shell,
        members: session.member_list(&v.paging()).await?,
        roles,
        may_found,
    })
}

pub(crate) async fn act(v: &Visit) -> Result<HttpResponse> {
    let (session, form) = (v.session()?, &v.form);
    let (who, group, role) = (form.text("email"), form.text("group"), form.parsed("role")?);
    let done = match v.deed() {
        "invite" | "relink" => return reveal(v, session.member_invite(who, role).await?).await,
        "found" => return reveal(v, session.org_found(form.text("org"), who).await?).await,
        "role" => format!(
            "{who} now has the role {}.",
            session.member_update(who, role, None).await?.role.as_str()
        ),
        "disable" => session
            .member_update(who, None, Some(true))
            .await
            .map(|_| format!("{who} is disabled."))?,
        "enable" => session
            .member_update(who, None, Some(false))
            .await
            .map(|_| format!("{who} is enabled."))?,
        "sign-out" => session
            .member_sign_out(who)
            .await
            .map(|()| format!("{who} is signed out everywhere."))?,
        "group" => session.group_add(group, who).await.map(|_| format!("{who} is in {group}."))?,
        "ungroup" => session
            .group_remove(group, who)
            .await
            .map(|_| format!("{who} is no longer in {group}."))?,
        _ => return Err(form.wrong("do")),
    };
    Ok(v.done(done))
}

async fn reveal(
    v: &Visit,
    Invitation { email, url, expires_at, is_mailed }: Invitation,
) -> Result<HttpResponse> {
    let how = if is_mailed {
        format!("This link is being mailed to {email}.")
    } else {
        format!("Give this link to {email}.")
    };
    let terms = if expires_at.is_some() {
        " It works once, for 7 days, and is for them alone."
    } else {
        ""
    };
    show(&v.revealing(how + terms, url)).await
}
