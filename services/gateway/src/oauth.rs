//! The OAuth server's endpoints for programs. Those for people are pages of the console.

use std::collections::HashMap;

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder, Resource, ResponseError,
    http::{Method, StatusCode, header},
    web::{self, Data, Payload},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_admin::{DEVICE_CLIENT, Knock, OAuthError, Tokens};
use dispatchd_domain::{Code, Error, Scope};
use dispatchd_identity::Registration;
use serde_json::{Value, json};

use crate::{
    Gateway, bounded,
    caller::{STRANGERS_LIMIT, is_to_loopback},
    error::{Refusal, status},
    header, source_address,
};

pub const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
const POLL_SECONDS: u32 = 2;

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.cause)]
pub(crate) struct Denial(OAuthError);

impl<E: Into<OAuthError>> From<E> for Denial {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl ResponseError for Denial {
    fn error_response(&self) -> HttpResponse {
        let OAuthError { name, cause } = &self.0;
        // The standard allows only these characters.
        let description = cause
            .message
            .replace('"', "'")
            .replace(|c: char| !(' '..='~').contains(&c) || c == '\\', "?");
        answer(status(cause.code)).json(json!({ "error": name, "error_description": description }))
    }
}

/// For clients that run in a page. None of these takes a cookie.
pub(crate) fn open(path: Resource) -> Resource {
    let preflight = async || {
        answer(StatusCode::NO_CONTENT)
            .insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, "*"))
            .finish()
    };
    path.route(web::method(Method::OPTIONS).to(preflight))
}

/// The `WWW-Authenticate` header of a refusal at `path`.
pub(crate) fn challenge(root: &str, path: &str, error: Option<&str>, scopes: &str) -> String {
    let error = error.map(|error| format!(r#"error="{error}", "#)).unwrap_or_default();
    format!(
        r#"Bearer {error}resource_metadata="{root}{RESOURCE_METADATA}{path}", scope="{scopes}""#
    )
}

pub(crate) async fn about_resource(
    gateway: Data<Gateway>,
    request: HttpRequest,
) -> Result<HttpResponse, Refusal> {
    let (root, path) = (gateway.root_url(&request), request.match_info().query("path"));
    let resource = gateway
        .admin
        .resource(&root, &format!("{root}{}", if path.is_empty() { "/mcp" } else { path }));
    Ok(answer(StatusCode::OK).json(json!({
        "resource": resource.map_err(|error| Code::NotFound.because(error.cause.message))?,
        "resource_name": "dispatchd",
        "authorization_servers": [root],
        "scopes_supported": Scope::OF_MCP.map(Scope::as_str),
        "bearer_methods_supported": ["header"],
    })))
}

pub(crate) async fn about_server(gateway: Data<Gateway>, request: HttpRequest) -> HttpResponse {
    let root = gateway.root_url(&request);
    let mut about = json!({
        "issuer": root,
        "authorization_endpoint": format!("{root}/oauth/authorize"),
        "token_endpoint": format!("{root}/oauth/token"),
        "registration_endpoint": format!("{root}/oauth/register"),
        "revocation_endpoint": format!("{root}/oauth/revoke"),
        "device_authorization_endpoint": format!("{root}/oauth/device"),
        "scopes_supported": Scope::OF_MCP.map(Scope::as_str),
        "response_types_supported": ["code"],
        "grant_types_supported": ["authorization_code", "refresh_token", DEVICE_GRANT],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": true,
        "authorization_response_iss_parameter_supported": true,
    });
    // Clients that read this alias insist on these, though no ID token is given.
    if request.path().ends_with("openid-configuration") {
        about["jwks_uri"] = format!("{root}/.well-known/jwks.json").into();
        (about["subject_types_supported"], about["id_token_signing_alg_values_supported"]) =
            (json!(["public"]), json!(["ES256"]));
    }
    answer(StatusCode::OK).json(about)
}

pub(crate) async fn about_us_as_a_client(gateway: Data<Gateway>) -> HttpResponse {
    HttpResponse::Ok().json(dispatchd_oauth::client_document(gateway.agents.home_url()))
}

/// Every client is a public one, whatever it has asked to be.
pub(crate) async fn register(
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Denial> {
    let unfit = |name, error: Error| OAuthError::new(name, error.message);
    let body = bounded(&request, payload, STRANGERS_LIMIT)
        .await
        .map_err(|error| unfit("invalid_client_metadata", error))?;
    let asked = serde_json::from_slice::<Registration>(&body)
        .map_err(|error| OAuthError::new("invalid_client_metadata", error.to_string()))?;
    let client = asked.accept().map_err(|error| {
        unfit(
            if error.code == Code::TooLarge {
                "invalid_client_metadata"
            } else {
                "invalid_redirect_uri"
            },
            error,
        )
    })?;
    Ok(answer(StatusCode::CREATED).json(json!({
        "client_id": client.id,
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "token_endpoint_auth_method": "none",
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
    })))
}

pub(crate) async fn token(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Denial> {
    let (form, root, admin) =
        (Form::read(&request, payload).await?, gateway.root_url(&request), &gateway.admin);
    let (grant, resource) = (form.required("grant_type")?, form.given("resource"));
    let Tokens { access, life, refresh, scopes } = match grant {
        "authorization_code" => {
            let fields = [
                form.required("code")?,
                form.required("code_verifier")?,
                form.given("redirect_uri"),
                resource,
            ];
            admin.code_redeem(&root, form.required("client_id")?, fields).await?
        }
        "refresh_token" => {
            admin
                .token_refresh(
                    &root,
                    form.required("client_id")?,
                    [form.required("refresh_token")?, form.given("scope"), resource],
                )
                .await?
        }
        DEVICE_GRANT => admin.device_redeem(form.required("device_code")?).await?,
        _ => {
            return Err(OAuthError::new(
                "unsupported_grant_type",
                "See grant_types_supported in the server's metadata.",
            )
            .into());
        }
    };
    let mut tokens = json!({ "access_token": access, "token_type": "Bearer", "expires_in": life.as_secs(), "scope": Scope::spell(&scopes) });
    refresh.into_iter().for_each(|refresh| tokens["refresh_token"] = refresh.into());
    if scopes.contains(&Scope::Admin) {
        tokens["grpc_address"] = Value::from(admin.vantage(None, is_to_loopback(&request)).grpc);
    }
    Ok(answer(StatusCode::OK).json(tokens))
}

pub(crate) async fn revoke(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Denial> {
    gateway.admin.token_give_up(Form::read(&request, payload).await?.required("token")?).await?;
    Ok(answer(StatusCode::OK).json(json!({})))
}

pub(crate) async fn device(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Denial> {
    let (form, root) = (Form::read(&request, payload).await?, gateway.root_url(&request));
    if form.given("client_id") != DEVICE_CLIENT {
        return Err(OAuthError::new(
            "invalid_client",
            format!("The device flow is for the client {DEVICE_CLIENT}."),
        )
        .into());
    }
    let knock = Knock { address: source_address(&request), browser: String::new() };
    let codes = gateway
        .admin
        .device_start(
            &root,
            ["client_name", "scope", "resource"].map(|name| form.given(name)),
            &knock,
        )
        .await?;
    Ok(answer(StatusCode::OK).json(json!({
        "device_code": codes.device,
        "user_code": codes.user,
        "verification_uri": format!("{root}/device"),
        "verification_uri_complete": format!("{root}/device?code={}", codes.user),
        "expires_in": codes.life.as_secs(),
        "interval": POLL_SECONDS,
    })))
}

struct Form(HashMap<String, String>);

impl Form {
    async fn read(request: &HttpRequest, payload: Payload) -> Result<Self, OAuthError> {
        let mut fields = HashMap::new();
        for (name, value) in
            form_urlencoded::parse(&bounded(request, payload, STRANGERS_LIMIT).await?).into_owned()
        {
            if fields.insert(name, value).is_some() {
                return Err(OAuthError::new("invalid_request", "A field is given twice."));
            }
        }
        // Some clients name themselves in this way though they have no secret.
        let basic = header(request, "authorization")
            .and_then(|value| STANDARD.decode(value.strip_prefix("Basic ")?).ok());
        let named = basic.and_then(|pair| {
            Some(
                form_urlencoded::parse(pair.split(|byte| *byte == b':').next()?)
                    .next()?
                    .0
                    .into_owned(),
            )
        });
        fields.extend(named.map(|id| ("client_id".to_owned(), id)));
        Ok(Self(fields))
    }

    fn given(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn required(&self, name: &str) -> Result<&str, OAuthError> {
        Some(self.given(name))
            .filter(|value| !value.is_empty())
            .ok_or_else(|| OAuthError::new("invalid_request", format!("The form has no {name}.")))
    }
}

fn answer(status: StatusCode) -> HttpResponseBuilder {
    let mut response = HttpResponse::build(status);
    response
        .insert_header((header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"))
        .insert_header((header::CACHE_CONTROL, "no-store"));
    response
}
