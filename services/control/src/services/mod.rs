//! Each RPC opens a session, calls the operation of the same name and converts what it gives.

mod agent;
mod approval;
mod audit;
mod channel;
mod event;
mod identity;
mod job;
mod resource;
mod task;
mod vault;

use std::{borrow::Cow, sync::Arc};

use dispatchd_admin::{Admin, Session};
use dispatchd_domain::{Code, Result};
use dispatchd_identity::{ACT_AS, Presented};
use futures::{Stream, StreamExt, stream::BoxStream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, metadata::MetadataMap};

use crate::{status::status_of, v1, wire::given};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) admin: Arc<Admin>,
    pub(crate) local_only: bool,
    pub(crate) stopping: CancellationToken,
}

/// A request that may name the organization to act in.
trait Scoped {
    fn organization(&self) -> Option<&str> {
        None
    }
}

macro_rules! scoped {
    (with_organization: $($named:ident)*; without: $($unnamed:ident)*) => {
        $(impl Scoped for v1::$named {
            fn organization(&self) -> Option<&str> {
                given(&self.organization)
            }
        })*
        $(impl Scoped for v1::$unnamed {})*
    };
}

scoped! {
    with_organization:
        AddGroupMemberRequest CancelTaskRequest CreateMemberRequest CreateServiceAccountRequest
        CreateTokenRequest DecideApprovalRequest DeleteResourceRequest DeleteSecretRequest
        DeleteServiceAccountRequest DenyGrantRequestRequest EmitEventRequest EraseMemberRequest
        ExportAuditRecordsRequest ExportMemberRequest ExtendTaskRequest GetApprovalRequest
        GetEffectiveResourceRequest GetEventRequest GetJobRequest GetPromptRequest
        GetResourceRequest GetTaskTreeRequest GrantSecretRequest InviteMemberRequest InvokeRequest
        ListApprovalsRequest
        ListAuditRecordsRequest ListEventsRequest ListGrantRequestsRequest ListGroupsRequest
        ListJobRunsRequest ListJobsRequest ListMembersRequest ListResourceVersionsRequest
        ListResourcesRequest ListSecretsRequest ListTasksRequest ListTokensRequest ListUsageRequest
        PublishEventRequest RemoveGroupMemberRequest RestoreResourceRequest RevokeSecretRequest
        RevokeTokenRequest RunJobRequest SetSecretRequest ShareResourceRequest UpdateMemberRequest
        WatchTaskRequest WriteResourceRequest;
    without:
        CreateChannelRequest CreateLinkCodeRequest CreateOrganizationRequest DeleteChannelRequest
        DeleteDestinationRequest DeleteIdentityRequest Destination DiscardDeliveriesRequest GetAppRequest
        GetCallerRequest GetWorkspaceRequest ListAppsRequest ListChannelsRequest ListDeliveriesRequest
        ListDestinationsRequest ListIdentitiesRequest ListNodesRequest ListOrganizationsRequest
        ReloadWorkspaceRequest ResumeRequest RetryDeliveriesRequest RotateKeyRequest TestChannelRequest UpdateChannelRequest
}

/// The metadata that says who is calling.
struct Claims<'a> {
    authorization: Option<Cow<'a, str>>,
    act_as: Option<Cow<'a, str>>,
}

impl<'a> Claims<'a> {
    fn of(metadata: &'a MetadataMap) -> Self {
        let read = |name| Some(String::from_utf8_lossy(metadata.get(name)?.as_bytes()));
        Self { authorization: read("authorization"), act_as: read(ACT_AS) }
    }
}

impl Api {
    /// Runs `operation` as the request's caller.
    async fn answer<Q: Scoped, R, F: Future<Output = Result<R>>>(
        &self,
        request: Request<Q>,
        operation: impl FnOnce(Session, Q) -> F,
    ) -> Reply<R> {
        let (metadata, _, message) = request.into_parts();
        let answer = async {
            let claims = Claims::of(&metadata);
            let presented = Presented { org: message.organization(), ..self.presented(&claims)? };
            let session = self.admin.session(presented).await?;
            operation(session, message).await
        };
        answer.await.map(Response::new).map_err(status_of)
    }

    fn presented<'a>(&self, claims: &'a Claims<'_>) -> Result<Presented<'a>> {
        let (authorization, act_as) = (claims.authorization.as_deref(), claims.act_as.as_deref());
        let presented = Presented { authorization, act_as, ..Presented::default() };
        if self.local_only && !self.admin.is_local(presented) {
            let cause = "This port serves only the command line on the server's data folder.";
            return Err(Code::Unauthenticated.because(cause));
        }
        Ok(presented)
    }

    /// A stream that the node's stop cuts short ends in an error, so that it is not taken for whole.
    fn replies<T: Send + 'static>(
        &self,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> Replies<T> {
        let state = Some((items.boxed(), self.stopping.clone()));
        let next = async |state: Option<(BoxStream<'static, Result<T>>, CancellationToken)>| {
            let (mut items, stopping) = state?;
            Some(match stopping.run_until_cancelled(items.next()).await {
                Some(item) => (item?, Some((items, stopping))),
                None => (Err(Code::Unreachable.because("The server is stopping.")), None),
            })
        };
        futures::stream::unfold(state, next).map(|item| item.map_err(status_of)).boxed()
    }
}
