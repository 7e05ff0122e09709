use crate::v1::broker_sign_in_request::{Begin, Finish, Step};
use dispatchd_admin::{Asker, SecretRef, SecretUser, SecretView, Wish};
use dispatchd_domain::{Code, SecretValue};
use dispatchd_store::GrantRequest;
use dispatchd_vault::SignInStep;
use tonic::{Request, Response};

use super::{Api, Claims, Reply};
use crate::{
    status::status_of,
    v1::{self, vault_service_server::VaultService},
    wire::{given, number, page, paging, texts, time},
};

#[tonic::async_trait]
impl VaultService for Api {
    async fn set_secret(&self, request: Request<v1::SetSecretRequest>) -> Reply<v1::Secret> {
        self.answer(request, |session, set| async move {
            session
                .secret_set(named(&set.name, &set.owner), &set.value, &set.origins)
                .await
                .map(secret)
        })
        .await
    }

    async fn list_secrets(
        &self,
        request: Request<v1::ListSecretsRequest>,
    ) -> Reply<v1::ListSecretsResponse> {
        self.answer(request, |session, list| async move {
            let listed = session.secret_list(&paging(list.page_size, &list.page_token)?).await?;
            let (secrets, next_page_token) = page(listed, secret);
            Ok(v1::ListSecretsResponse { secrets, next_page_token })
        })
        .await
    }

    async fn grant_secret(&self, request: Request<v1::GrantSecretRequest>) -> Reply<v1::Secret> {
        self.answer(request, |session, grant| async move {
            session.secret_grant(named(&grant.name, &grant.owner), &grant.app).await.map(secret)
        })
        .await
    }

    async fn revoke_secret(&self, request: Request<v1::RevokeSecretRequest>) -> Reply<v1::Secret> {
        self.answer(request, |session, revoke| async move {
            session.secret_revoke(named(&revoke.name, &revoke.owner), &revoke.app).await.map(secret)
        })
        .await
    }

    async fn delete_secret(&self, request: Request<v1::DeleteSecretRequest>) -> Reply<()> {
        self.answer(request, |session, delete| async move {
            session.secret_delete(named(&delete.name, &delete.owner)).await
        })
        .await
    }

    async fn list_grant_requests(
        &self,
        request: Request<v1::ListGrantRequestsRequest>,
    ) -> Reply<v1::ListGrantRequestsResponse> {
        self.answer(request, |session, list| async move {
            let listed =
                session.grant_request_list(&paging(list.page_size, &list.page_token)?).await?;
            let (grant_requests, next_page_token) = page(listed, grant_request);
            Ok(v1::ListGrantRequestsResponse { grant_requests, next_page_token })
        })
        .await
    }

    async fn deny_grant_request(&self, request: Request<v1::DenyGrantRequestRequest>) -> Reply<()> {
        self.answer(request, |session, deny| async move {
            session.grant_request_deny(&deny.name, &deny.app).await
        })
        .await
    }

    async fn rotate_key(
        &self,
        request: Request<v1::RotateKeyRequest>,
    ) -> Reply<v1::RotateKeyResponse> {
        self.answer(request, |session, _| async move {
            let rotation = session.key_rotate().await?;
            Ok(v1::RotateKeyResponse {
                key_version: rotation.key_version,
                master_key: rotation.master_key,
                master_key_changed: rotation.master_key_changed,
                secret_count: number(rotation.secrets),
                master_key_file: rotation.file.unwrap_or_default().display().to_string(),
            })
        })
        .await
    }

    async fn broker_sign_in(
        &self,
        request: Request<v1::BrokerSignInRequest>,
    ) -> Reply<v1::BrokerSignInResponse> {
        let (claims, call) = (Claims::of(request.metadata()), request.get_ref());
        let asker = Asker {
            org: &call.organization,
            subject: &call.subject,
            agents: &call.agents,
            task: given(&call.task_id),
        };
        let broker = async {
            self.admin
                .sign_in_broker(
                    self.presented(&claims)?,
                    asker,
                    &call.connection,
                    step_of(call.step.clone())?,
                )
                .await
        };
        let value = broker.await.map_err(status_of)?.map(|value| value.expose().to_owned());
        Ok(Response::new(v1::BrokerSignInResponse { value: value.unwrap_or_default() }))
    }

    async fn resolve_secrets(
        &self,
        request: Request<v1::ResolveSecretsRequest>,
    ) -> Reply<v1::ResolveSecretsResponse> {
        let (claims, call) = (Claims::of(request.metadata()), request.get_ref());
        let presented = self.presented(&claims).map_err(status_of)?;
        let released =
            self.admin.secrets_resolve(presented, wish(call)).await.map_err(status_of)?;
        let values =
            released.iter().map(|(name, value)| (name.to_string(), value.expose().to_owned()));
        Ok(Response::new(v1::ResolveSecretsResponse { values: values.collect() }))
    }
}

fn step_of(step: Option<Step>) -> dispatchd_domain::Result<SignInStep> {
    Ok(match step.ok_or_else(|| Code::InvalidInput.because("The request has no step."))? {
        Step::Token(token) => {
            SignInStep::Token { refused: given(&token.refused).map(str::to_owned) }
        }
        Step::Begin(Begin { home, challenges, unbound }) => {
            SignInStep::Begin { home, challenges, is_unbound: unbound }
        }
        Step::Finish(Finish { state, code, issuer, has_session }) => {
            SignInStep::Finish { state, code, issuer, has_session }
        }
        Step::Keep(token) => SignInStep::Keep { token: SecretValue::from_bytes(token.as_bytes())? },
    })
}

fn wish(call: &v1::ResolveSecretsRequest) -> Wish<'_> {
    let asker = Asker {
        org: &call.organization,
        subject: &call.subject,
        agents: &call.agents,
        task: given(&call.task_id),
    };
    let user = match given(&call.channel) {
        Some(name) => SecretUser::Channel { name, held: given(&call.held_value) },
        None if !call.connection.is_empty() => {
            SecretUser::Connection { asker, name: &call.connection }
        }
        None if call.sign_in => SecretUser::SignIn,
        None if call.model => SecretUser::Model { asker },
        None => SecretUser::Action { asker, app: &call.app, action: &call.action },
    };
    Wish { user, names: &call.names, origin: given(&call.origin) }
}

fn named<'a>(name: &'a str, owner: &'a str) -> SecretRef<'a> {
    SecretRef { name, owner: given(owner) }
}

fn secret(view: SecretView) -> v1::Secret {
    v1::Secret {
        name: view.name.to_string(),
        owner: view.owner.unwrap_or_default(),
        origins: texts(view.origins),
        apps: texts(view.apps),
        hidden: view.hidden,
        declared: view.stored.is_none(),
        key_version: view.stored.map_or(0, |(version, _)| version),
        update_time: view.stored.map(|(_, at)| time(at)),
    }
}

fn grant_request(request: GrantRequest) -> v1::GrantRequest {
    v1::GrantRequest {
        name: request.name.to_string(),
        app: request.app.to_string(),
        subject: request.subject,
        reason: request.reason,
        task_id: request.task.to_string(),
        request_time: Some(time(request.at)),
    }
}
