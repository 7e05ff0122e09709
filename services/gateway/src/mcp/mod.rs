//! MCP over Streamable HTTP. It keeps no sessions, so any node takes any request.
//!
//! This file is the HTTP around rmcp: who is calling, and the refusals that are statuses.

mod ask;
mod catalog;
mod handler;
mod library;
mod results;
mod views;

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    http::{
        StatusCode,
        header::{HeaderValue, WWW_AUTHENTICATE},
    },
    web::{Bytes, Data, Payload},
};
use dispatchd_agents::Revision;
use dispatchd_domain::{Code, Error, Proof, Result, Scope};
use dispatchd_identity::{Caller, Member, Presented, no_credential};
use dispatchd_workspace::App;
use http_body_util::{BodyExt, Full};
use rmcp::transport::streamable_http_server::{
    StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
};

use crate::{
    Gateway, Refusal,
    caller::{body, is_to_loopback},
    header,
    oauth::challenge,
};

/// What one request is offered.
struct Surface {
    gateway: Arc<Gateway>,
    revision: Arc<Revision>,
    /// `None` at the public address.
    member: Option<Member>,
    scopes: BTreeSet<Scope>,
    /// `None` at the root.
    app: Option<Arc<App>>,
    /// Whether the root lists every app's actions.
    is_full: bool,
    root_url: String,
    /// The scope for lack of which the request has failed.
    lacking: OnceLock<Scope>,
}

pub(crate) async fn serve(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    let root = gateway.root_url(&request);
    let refuse = |error: Error, reason, scopes: &str| {
        let mut response = Refusal::from(error).error_response();
        if let Ok(challenge) =
            HeaderValue::try_from(challenge(&root, request.path(), reason, scopes))
        {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        response
    };
    let answer = async {
        let surface = Arc::new(Surface::of(gateway.into_inner(), &request, root.clone()).await?);
        let body = body(surface.member.as_ref(), &surface.revision, &request, payload).await?;
        Result::<_>::Ok((exchange(surface.clone(), &request, body).await?, surface))
    };
    match answer.await {
        Ok((response, surface)) => match surface.lacking.get() {
            Some(scope) => refuse(
                lack_of(*scope),
                Some("insufficient_scope"),
                &Scope::spell(&(&surface.scopes | &[*scope].into())),
            ),
            None => response,
        },
        Err(error) if error.code == Code::Unauthenticated => refuse(
            error,
            header(&request, "authorization").map(|_| "invalid_token"),
            &Scope::spell(&Scope::OF_MCP),
        ),
        Err(error) => Refusal::from(error).error_response(),
    }
}

async fn exchange(
    surface: Arc<Surface>,
    request: &HttpRequest,
    body: Bytes,
) -> Result<HttpResponse> {
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .disable_allowed_hosts();
    let config = config.with_max_request_body_bytes(body.len());
    let service = StreamableHttpService::new(
        move || Ok(surface.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    // An answer is a stream only for a client that has asked for progress, so any `Accept` will do.
    let inner = http::Request::builder()
        .method(request.method().as_str())
        .header("accept", "application/json, text/event-stream");
    let passed = request.headers().iter().filter(|(name, _)| {
        name.as_str().starts_with("mcp-") || ["content-type", "host"].contains(&name.as_str())
    });
    let inner = passed
        .fold(inner, |inner, (name, value)| inner.header(name.as_str(), value.as_bytes()))
        .body(Full::new(body));
    let (head, body) = service
        .handle(inner.map_err(|error| {
            Code::InvalidInput.because(format!("The request cannot be read: {error}."))
        })?)
        .await
        .into_parts();

    let mut response = HttpResponse::build(
        StatusCode::from_u16(head.status.as_u16()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
    );
    for (name, value) in &head.headers {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    if head.headers.get("content-type").is_some_and(|kind| kind == "text/event-stream") {
        return Ok(response.streaming(body.into_data_stream()));
    }
    let Ok(whole) = body.collect().await;
    Ok(response.body(whole.to_bytes()))
}

impl Surface {
    async fn of(gateway: Arc<Gateway>, request: &HttpRequest, root_url: String) -> Result<Self> {
        // With no public address, another name than this machine's may be one that a site has rebound.
        let is_ours = |origin: &str| {
            origin == root_url && (gateway.public_url.is_some() || is_to_loopback(request))
        };
        if !header(request, "origin").is_none_or(is_ours) {
            return Err(Code::Forbidden.because("MCP takes no request from another site's page."));
        }
        let (revision, is_public) =
            (gateway.agents.revision(), request.path().ends_with("/public"));
        let caller = match is_public {
            true => None,
            false => Some(
                gateway
                    .mcp_caller(&revision, request, &format!("{root_url}{}", request.path()))
                    .await?,
            ),
        };
        let app = request.match_info().get("app").map(|name| revision.workspace.app(name).cloned());
        // The usual message lists every app, which a stranger should not see.
        let app = app.map(|app| {
            app.ok()
                .filter(|app| !is_public || app.has_public_actions())
                .ok_or_else(|| Code::NotFound.because("There is no such app."))
        });
        let app = app.transpose()?;
        if let Some((Caller { member, .. }, app)) = caller.as_ref().zip(app.as_ref())
            && let Err(refusal) = member.authorize_app(app)
        {
            return Err(gateway.refuse_call(member, Some(app), "mcp", refusal).await);
        }
        let (member, scopes) = match caller {
            Some(Caller { member, scopes, .. }) if member.principal.proof == Proof::Mcp => {
                (Some(member), scopes)
            }
            caller => (caller.map(|caller| caller.member), Scope::OF_MCP.into()),
        };
        let is_full = is_public
            || form_urlencoded::parse(request.query_string().as_bytes())
                .any(|pair| pair == ("catalog".into(), "full".into()));
        Ok(Self {
            gateway,
            revision,
            member,
            scopes,
            app,
            is_full,
            root_url,
            lacking: OnceLock::new(),
        })
    }

    fn require(&self, scope: Scope) -> Result<()> {
        if self.scopes.contains(&scope) {
            Ok(())
        } else {
            Err(lack_of(*self.lacking.get_or_init(|| scope)))
        }
    }

    fn member(&self) -> Result<&Member> {
        self.member.as_ref().ok_or_else(no_credential)
    }

    /// Those that it reaches.
    fn apps(&self) -> impl Iterator<Item = &Arc<App>> {
        let is_within = |app: &&Arc<App>| self.app.as_ref().is_none_or(|own| own.name == app.name);
        self.revision
            .workspace
            .apps
            .values()
            .filter(is_within)
            .filter(|app| self.member.as_ref().is_none_or(|member| member.may(&app.allow)))
    }

    fn app_named(&self, name: &str) -> Result<&Arc<App>> {
        self.apps().find(|app| app.name.as_str() == name).ok_or_else(|| {
            let names = Vec::from_iter(self.apps().map(|app| app.name.as_str())).join(", ");
            Code::NotFound.because(format!(
                "There is no app named {:?} here. The apps are: {names}.",
                dispatchd_domain::abridge(name, 80)
            ))
        })
    }
}

impl Gateway {
    /// Only a bearer token counts: no cookie, and no `--allow-anonymous`.
    async fn mcp_caller(
        &self,
        revision: &Revision,
        request: &HttpRequest,
        resource: &str,
    ) -> Result<Caller> {
        header(request, "authorization").ok_or_else(no_credential)?;
        self.presenting(request, async |presented| {
            let audiences = [presented.audiences, &[resource.to_owned()]].concat();
            self.authenticator
                .authenticate(
                    &revision.workspace.people,
                    Presented { resource: Some(resource), audiences: &audiences, ..presented },
                )
                .await
        })
        .await
    }
}

fn lack_of(scope: Scope) -> Error {
    Code::Forbidden.because(format!("This takes the scope {}.", scope.as_str()))
}
