use std::collections::BTreeSet;

use dispatchd_admin::{Group, Invitation, TokenOrder};
use dispatchd_domain::{Code, Result, Role, Scope};
use dispatchd_identity::Member;
use dispatchd_store::{Org, Token};
use futures::TryStreamExt;
use tonic::Request;

use super::{Api, Replies, Reply};
use crate::{
    v1::{self, identity_service_server::IdentityService},
    wire::{given, number, page, paging, texts, time, unknown_value},
};

#[tonic::async_trait]
impl IdentityService for Api {
    type ExportMemberStream = Replies<v1::MemberRecord>;

    async fn get_caller(&self, request: Request<v1::GetCallerRequest>) -> Reply<v1::Caller> {
        self.answer(request, |session, _| async move {
            let caller = session.caller();
            Ok(v1::Caller {
                organization: caller.member.principal.org.clone(),
                member: Some(member(caller.member.clone())),
                scopes: scopes(&caller.scopes),
                public_url: session.public_url().unwrap_or_default().to_owned(),
            })
        })
        .await
    }

    async fn create_organization(
        &self,
        request: Request<v1::CreateOrganizationRequest>,
    ) -> Reply<v1::Organization> {
        self.answer(request, |session, create| async move {
            session.org_create(&create.name).await.map(organization)
        })
        .await
    }

    async fn list_organizations(
        &self,
        request: Request<v1::ListOrganizationsRequest>,
    ) -> Reply<v1::ListOrganizationsResponse> {
        self.answer(request, |session, list| async move {
            let listed = session.org_list(&paging(list.page_size, &list.page_token)?).await?;
            let (organizations, next_page_token) = page(listed, organization);
            Ok(v1::ListOrganizationsResponse { organizations, next_page_token })
        })
        .await
    }

    async fn create_member(&self, request: Request<v1::CreateMemberRequest>) -> Reply<v1::Member> {
        self.answer(request, |session, create| async move {
            session
                .member_create(&create.email, role(create.role)?.unwrap_or(Role::Member))
                .await
                .map(member)
        })
        .await
    }

    async fn invite_member(
        &self,
        request: Request<v1::InviteMemberRequest>,
    ) -> Reply<v1::Invitation> {
        self.answer(request, |session, invite| async move {
            let Invitation { email, url, expires_at, is_mailed } =
                session.member_invite(&invite.email, role(invite.role)?).await?;
            Ok(v1::Invitation { email, url, expire_time: expires_at.map(time), mailed: is_mailed })
        })
        .await
    }

    async fn list_members(
        &self,
        request: Request<v1::ListMembersRequest>,
    ) -> Reply<v1::ListMembersResponse> {
        self.answer(request, |session, list| async move {
            let listed = session.member_list(&paging(list.page_size, &list.page_token)?).await?;
            let (members, next_page_token) = page(listed, member);
            Ok(v1::ListMembersResponse { members, next_page_token })
        })
        .await
    }

    async fn update_member(&self, request: Request<v1::UpdateMemberRequest>) -> Reply<v1::Member> {
        self.answer(request, |session, update| async move {
            session
                .member_update(&update.subject, role(update.role)?, update.disabled)
                .await
                .map(member)
        })
        .await
    }

    async fn export_member(
        &self,
        request: Request<v1::ExportMemberRequest>,
    ) -> Reply<Self::ExportMemberStream> {
        self.answer(request, |session, export| async move {
            let rows = session.member_export(&export.subject).await?;
            Ok(self.replies(rows.map_ok(|(kind, row)| v1::MemberRecord {
                kind: kind.to_owned(),
                json: row.to_string(),
            })))
        })
        .await
    }

    async fn erase_member(
        &self,
        request: Request<v1::EraseMemberRequest>,
    ) -> Reply<v1::EraseMemberResponse> {
        self.answer(request, |session, erase| async move {
            let erasure = session.member_erase(&erase.subject).await?;
            Ok(v1::EraseMemberResponse {
                deleted_count: number(erasure.rows),
                declared: erasure.is_declared,
            })
        })
        .await
    }

    async fn create_service_account(
        &self,
        request: Request<v1::CreateServiceAccountRequest>,
    ) -> Reply<v1::Member> {
        self.answer(request, |session, create| async move {
            let role = role(create.role)?.unwrap_or(Role::Member);
            session.service_account_create(&create.name, role).await.map(member)
        })
        .await
    }

    async fn delete_service_account(
        &self,
        request: Request<v1::DeleteServiceAccountRequest>,
    ) -> Reply<()> {
        self.answer(request, |session, delete| async move {
            session.service_account_delete(&delete.name).await
        })
        .await
    }

    async fn list_groups(
        &self,
        request: Request<v1::ListGroupsRequest>,
    ) -> Reply<v1::ListGroupsResponse> {
        self.answer(request, |session, list| async move {
            let listed = session.group_list(&paging(list.page_size, &list.page_token)?).await?;
            let group = |Group { name, members, declared }| v1::Group {
                name,
                declared,
                members: texts(members),
            };
            let (groups, next_page_token) = page(listed, group);
            Ok(v1::ListGroupsResponse { groups, next_page_token })
        })
        .await
    }

    async fn add_group_member(
        &self,
        request: Request<v1::AddGroupMemberRequest>,
    ) -> Reply<v1::Member> {
        self.answer(request, |session, add| async move {
            session.group_add(&add.group, &add.subject).await.map(member)
        })
        .await
    }

    async fn remove_group_member(
        &self,
        request: Request<v1::RemoveGroupMemberRequest>,
    ) -> Reply<v1::Member> {
        self.answer(request, |session, remove| async move {
            session.group_remove(&remove.group, &remove.subject).await.map(member)
        })
        .await
    }

    async fn create_token(
        &self,
        request: Request<v1::CreateTokenRequest>,
    ) -> Reply<v1::CreateTokenResponse> {
        self.answer(request, |session, create| async move {
            let lifetime = create.ttl.map(TryInto::try_into).transpose();
            let order = TokenOrder {
                subject: &create.subject,
                scopes: &create.scopes,
                description: &create.description,
                lifetime: lifetime
                    .map_err(|_| Code::InvalidInput.because("`ttl` cannot be negative."))?,
            };
            let issued = session.token_create(order).await?;
            Ok(v1::CreateTokenResponse {
                token: Some(token(issued.token)),
                secret: issued.secret,
                member: Some(member(issued.member)),
            })
        })
        .await
    }

    async fn list_tokens(
        &self,
        request: Request<v1::ListTokensRequest>,
    ) -> Reply<v1::ListTokensResponse> {
        self.answer(request, |session, list| async move {
            let paging = paging(list.page_size, &list.page_token)?;
            let (tokens, next_page_token) =
                page(session.token_list(given(&list.subject), &paging).await?, token);
            Ok(v1::ListTokensResponse { tokens, next_page_token })
        })
        .await
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> Reply<v1::Token> {
        self.answer(request, |session, revoke| async move {
            session.token_revoke(&revoke.id).await.map(token)
        })
        .await
    }
}

fn role(number: i32) -> Result<Option<Role>> {
    Ok(match number.try_into().map_err(|_| unknown_value("role"))? {
        v1::Role::Unspecified => None,
        v1::Role::Member => Some(Role::Member),
        v1::Role::Admin => Some(Role::Admin),
        v1::Role::Owner => Some(Role::Owner),
    })
}

impl From<Role> for v1::Role {
    fn from(role: Role) -> Self {
        match role {
            Role::Member => Self::Member,
            Role::Admin => Self::Admin,
            Role::Owner => Self::Owner,
        }
    }
}

fn organization(org: Org) -> v1::Organization {
    v1::Organization { name: org.name, create_time: org.created_at.map(time) }
}

fn member(member: Member) -> v1::Member {
    v1::Member {
        subject: member.principal.subject,
        role: v1::Role::from(member.role).into(),
        groups: texts(member.groups),
        disabled: member.disabled,
        join_time: member.joined_at.map(time),
    }
}

fn token(token: Token) -> v1::Token {
    v1::Token {
        id: token.id.to_string(),
        subject: token.subject,
        scopes: scopes(&token.scopes),
        description: token.description,
        create_time: Some(time(token.created_at)),
        expire_time: token.expires_at.map(time),
        revoke_time: token.revoked_at.map(time),
    }
}

fn scopes(scopes: &BTreeSet<Scope>) -> Vec<String> {
    texts(scopes.iter().map(|scope| scope.as_str()))
}
