//! `users`, `groups` and `orgs`.

use dispatchd_control::{error_of, v1};
use dispatchd_domain::{Code, Result, Role, SERVICE_PREFIX, counted};

use super::{
    Api, EVERY, every, got,
    table::{Row, time},
};
use crate::{
    cli::admin::{Groups, Orgs, Users},
    output,
};

pub(super) async fn users(api: &Api<'_>, verb: Users) -> Result<()> {
    let (mut identity, organization) = (api.grpc.identity(), api.org());
    let update = |subject, role: v1::Role, disabled| v1::UpdateMemberRequest {
        organization: api.org(),
        subject,
        role: role.into(),
        disabled,
    };
    let member = match verb {
        Users::List(_) => return list_users(api).await,
        Users::Export { who } => return export(api, who).await,
        Users::Erase { who, yes } => return erase(api, who, yes).await,
        Users::Link { email } => return super::channels::link(api, email).await,
        Users::Invite { email, role } => return invite(api, email, role).await,
        Users::Add { who, role } => {
            let role = v1::Role::from(role).into();
            match who.strip_prefix(SERVICE_PREFIX).map(str::to_owned) {
                Some(name) => {
                    identity
                        .create_service_account(v1::CreateServiceAccountRequest {
                            organization,
                            name,
                            role,
                        })
                        .await
                }
                None => {
                    identity
                        .create_member(v1::CreateMemberRequest { organization, email: who, role })
                        .await
                }
            }
        }
        Users::Role { who, role } => identity.update_member(update(who, role.into(), None)).await,
        Users::Disable { who } => {
            identity.update_member(update(who, v1::Role::Unspecified, Some(true))).await
        }
        Users::Enable { who } => {
            identity.update_member(update(who, v1::Role::Unspecified, Some(false))).await
        }
        Users::Delete { who } => {
            let name = who.strip_prefix(SERVICE_PREFIX).map(str::to_owned).ok_or_else(|| {
                Code::InvalidInput.because("Only service:NAME can be deleted. For a person, use `dispatchd users disable` or `users erase`.")
            })?;
            got(identity
                .delete_service_account(v1::DeleteServiceAccountRequest { organization, name })
                .await)?;
            return api.done(format_args!("{who} is deleted."));
        }
    };
    describe(api, &got(member)?)
}

async fn invite(api: &Api<'_>, email: String, role: Option<Role>) -> Result<()> {
    let role = role.map_or(v1::Role::Unspecified, v1::Role::from).into();
    let invitation = got(api
        .grpc
        .identity()
        .invite_member(v1::InviteMemberRequest { organization: api.org(), email, role })
        .await)?;
    let (email, mailed) =
        (&invitation.email, if invitation.mailed { " It is being mailed to them." } else { "" });
    output::progress(match invitation.expire_time {
        None => format!("{email} can sign in here.{mailed}"),
        end => {
            format!("This link is for {email} alone. It works once, until {}.{mailed}", time(end))
        }
    });
    api.tell(&invitation, &invitation.url)
}

async fn export(api: &Api<'_>, subject: String) -> Result<()> {
    let mut rows = got(api
        .grpc
        .identity()
        .export_member(v1::ExportMemberRequest { organization: api.org(), subject })
        .await)?;
    while let Some(v1::MemberRecord { kind, json }) = rows.message().await.map_err(error_of)? {
        output::result(format_args!(
            r#"{{"kind":{},"row":{json}}}"#,
            serde_json::Value::from(kind)
        ))?;
    }
    Ok(())
}

async fn erase(api: &Api<'_>, who: String, is_confirmed: bool) -> Result<()> {
    if !is_confirmed {
        return Err(Code::InvalidInput.because(format!(
            "This deletes {who} with their conversations, resources, jobs and secrets, and cannot be undone. Add --yes to do it."
        )));
    }
    let erased = got(api
        .grpc
        .identity()
        .erase_member(v1::EraseMemberRequest { organization: api.org(), subject: who.clone() })
        .await)?;
    let rows = counted(erased.deleted_count.try_into().unwrap_or_default(), "row");
    let rest = if erased.declared {
        " They stay a disabled member, since the workspace's files or a shared job still name them."
    } else {
        ""
    };
    api.tell(
        &erased,
        format_args!("{who} is erased: {rows}. The audit log keeps what they did.{rest}"),
    )
}

async fn list_users(api: &Api<'_>) -> Result<()> {
    api.list(EVERY, async |page_size, page_token| {
        let list = v1::ListMembersRequest { organization: api.org(), page_size, page_token };
        got(api.grpc.identity().list_members(list).await)
            .map(|page| (page.members, page.next_page_token))
    })
    .await
}

pub(super) async fn groups(api: &Api<'_>, verb: Groups) -> Result<()> {
    let (mut identity, organization) = (api.grpc.identity(), api.org());
    let page = async |page_size, page_token| {
        let list = v1::ListGroupsRequest { organization: api.org(), page_size, page_token };
        got(api.grpc.identity().list_groups(list).await)
            .map(|page| (page.groups, page.next_page_token))
    };
    let member = match verb {
        Groups::List(_) => return api.list(EVERY, page).await,
        Groups::Add { group, who } => {
            let add =
                v1::AddGroupMemberRequest { organization, group: group.clone(), subject: who };
            let added = identity.add_group_member(add).await;
            if added.is_ok()
                && !every(page).await?.iter().any(|known| known.name == group && known.declared)
            {
                output::progress(format_args!(
                    "warning: dispatchd.yaml has no group named {group:?}, so no `allow` list names it."
                ));
            }
            added
        }
        Groups::Remove { group, who } => {
            identity
                .remove_group_member(v1::RemoveGroupMemberRequest {
                    organization,
                    group,
                    subject: who,
                })
                .await
        }
    };
    describe(api, &got(member)?)
}

pub(super) async fn orgs(api: &Api<'_>, verb: Orgs) -> Result<()> {
    match verb {
        Orgs::List(_) => {
            api.list(EVERY, async |page_size, page_token| {
                let list = v1::ListOrganizationsRequest { page_size, page_token };
                let page = got(api.grpc.identity().list_organizations(list).await)?;
                Ok((page.organizations, page.next_page_token))
            })
            .await
        }
        Orgs::Create { name } => {
            let org = got(api
                .grpc
                .identity()
                .create_organization(v1::CreateOrganizationRequest { name })
                .await)?;
            api.tell(&org, format_args!("The organization {} is made.", org.name))
        }
    }
}

fn describe(api: &Api<'_>, member: &v1::Member) -> Result<()> {
    let groups =
        if member.groups.is_empty() { "no group".to_owned() } else { member.groups.join(", ") };
    let (subject, state, role) = (&member.subject, state(member), role(member));
    api.tell(member, format_args!("{subject} is {state}, has the role {role}, and is in {groups}."))
}

fn role(member: &v1::Member) -> String {
    member.role().as_str_name().to_lowercase()
}

fn state(member: &v1::Member) -> &'static str {
    if member.disabled { "disabled" } else { "active" }
}

impl Row for v1::Member {
    const PLURAL: &str = "members";
    const HEAD: &[&str] = &["USER", "ROLE", "STATE", "GROUPS", "JOINED"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.subject.clone(),
            role(self),
            state(self).to_owned(),
            self.groups.join(","),
            time(self.join_time),
        ]
    }
}

impl Row for v1::Group {
    const PLURAL: &str = "groups";
    const HEAD: &[&str] = &["GROUP", "MEMBERS"];

    fn cells(&self) -> Vec<String> {
        vec![self.name.clone(), self.members.join(",")]
    }
}

impl Row for v1::Organization {
    const PLURAL: &str = "organizations";
    const HEAD: &[&str] = &["ORGANIZATION", "CREATED"];

    fn cells(&self) -> Vec<String> {
        vec![self.name.clone(), time(self.create_time)]
    }
}
