//! What every route first learns from a request: who sent it, to which app, and with what body.

use std::{borrow::Cow, net::IpAddr, sync::Arc};

use actix_web::{
    HttpRequest,
    http::header,
    web::{Bytes, Payload},
};
use dispatchd_a2a::wire::SVC_PARAM_VERSION;
use dispatchd_agents::Revision;
use dispatchd_domain::{Code, Result};
use dispatchd_identity::{ACT_AS, Member, Presented};
use dispatchd_workspace::App;

use crate::{Gateway, Jar, browser::proxied, require_same_origin};

/// The header by which the owner acts in another organization than `default`.
pub const ACT_IN: &str = "dispatchd-org";

/// The header with which a page marks the calls that it makes for an extension.
const FOR_EXTENSION: &str = "x-agent-native-tool-bridge";

const MAX_STRANGERS_BYTES: usize = 64 << 10;
pub(crate) const STRANGERS_LIMIT: (usize, &str) =
    (MAX_STRANGERS_BYTES, "the limit without a credential");

pub(crate) struct Caller {
    pub(crate) member: Member,
    pub(crate) app: Arc<App>,
    pub(crate) revision: Arc<Revision>,
}

impl Gateway {
    pub(crate) async fn caller(&self, request: &HttpRequest) -> Result<Caller> {
        let revision = self.agents.revision();
        let member = self.identify(&revision, request).await?.member;
        Ok(Caller { member, app: app_of(&revision, request)?.clone(), revision })
    }

    pub(crate) async fn identify(
        &self,
        revision: &Revision,
        request: &HttpRequest,
    ) -> Result<dispatchd_identity::Caller> {
        let people = &revision.workspace.people;
        self.presenting(request, async |presented| {
            self.authenticator.authenticate(people, presented).await
        })
        .await
    }

    /// As [`Self::admit`], for a request over HTTP.
    pub(crate) async fn visitor(
        &self,
        revision: &Revision,
        request: &HttpRequest,
    ) -> Result<Option<Member>> {
        self.presenting(request, async |presented| self.admit(revision, presented).await).await
    }

    /// The caller, or `None` for one who shows no credential where there is a public action to call.
    pub(crate) async fn admit(
        &self,
        revision: &Revision,
        presented: Presented<'_>,
    ) -> Result<Option<Member>> {
        let workspace = &revision.workspace;
        let is_open = !self.authenticator.allows_anonymous()
            && workspace.apps.values().any(|app| app.has_public_actions());
        match self.authenticator.authenticate(&workspace.people, presented).await {
            // A cookie that has had its time is as good as none.
            Err(error)
                if is_open
                    && error.code == Code::Unauthenticated
                    && presented.authorization.is_none() =>
            {
                Ok(None)
            }
            caller => caller.map(|caller| Some(caller.member)),
        }
    }

    /// Runs `then` with what the request says of who sent it.
    pub async fn presenting<T>(
        &self,
        request: &HttpRequest,
        then: impl AsyncFnOnce(Presented<'_>) -> Result<T>,
    ) -> Result<T> {
        let [authorization, act_as, org] = [header::AUTHORIZATION.as_str(), ACT_AS, ACT_IN]
            .map(|name| Some(String::from_utf8_lossy(request.headers().get(name)?.as_bytes())));
        let sign_in = &self.agents.revision().workspace.people.sign_in;
        let (session, proxied) = match authorization {
            Some(_) => (None, None),
            None => (self.jar(sign_in, request).get(Jar::SESSION), proxied(sign_in, request)?),
        };
        if session.is_some() || proxied.is_some() {
            require_same_origin(request, self.public_url.as_deref())?;
        } else if authorization.is_none()
            && self.authenticator.allows_anonymous()
            && may_be_from_a_web_page(request)
        {
            return Err(Code::Unauthenticated.because("A request from a web page, or by another name than this machine's, needs a credential."));
        }
        let urls = [self.root_url(request), self.app_url(request)];
        let presented = Presented {
            authorization: authorization.as_deref(),
            session: session.as_deref(),
            proxied,
            act_as: act_as.as_deref(),
            org: org.as_deref(),
            resource: None,
            embedder: None,
            is_for_extension: request.headers().contains_key(FOR_EXTENSION),
            audiences: &Vec::from_iter(urls.into_iter().flat_map(|url| [format!("{url}/"), url])),
        };
        then(presented).await
    }

    /// The address of the app that the request is for.
    pub(crate) fn app_url(&self, request: &HttpRequest) -> String {
        let root = self.root_url(request);
        request
            .match_info()
            .get("app")
            .map_or_else(|| root.clone(), |app| format!("{root}/apps/{app}"))
    }

    pub fn root_url(&self, request: &HttpRequest) -> String {
        self.public_url.clone().unwrap_or_else(|| {
            let connection = request.connection_info();
            format!("{}://{}", connection.scheme(), connection.host())
        })
    }
}

pub(crate) fn app_of<'a>(revision: &'a Revision, request: &HttpRequest) -> Result<&'a Arc<App>> {
    revision.workspace.app(request.match_info().get("app").unwrap_or("dispatch"))
}

pub fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// The version of A2A that it names, in a header or in its query.
pub(crate) fn version(request: &HttpRequest) -> Option<Cow<'_, str>> {
    let mut query = form_urlencoded::parse(request.query_string().as_bytes());
    let in_query = || Some(query.find(|(name, _)| name == SVC_PARAM_VERSION)?.1);
    header(request, SVC_PARAM_VERSION).map(Cow::from).or_else(in_query)
}

pub(crate) fn is_to_loopback(request: &HttpRequest) -> bool {
    let host = header(request, "host").unwrap_or_default();
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(host, |(name, _)| name);
    name == "localhost"
        || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Any site can make a browser call loopback, directly or by rebinding its own name.
fn may_be_from_a_web_page(request: &HttpRequest) -> bool {
    let host = header(request, "host").unwrap_or_default();
    let is_foreign = header(request, "sec-fetch-site")
        .is_some_and(|site| !matches!(site, "none" | "same-origin"))
        || header(request, "origin")
            .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host));
    is_foreign || !is_to_loopback(request)
}

/// How much the caller may send, and the name of that limit.
pub(crate) fn body_limit(member: Option<&Member>, revision: &Revision) -> (usize, &'static str) {
    match member {
        Some(_) => (revision.workspace.limits.request_bytes, "limits.requestBytes"),
        None => STRANGERS_LIMIT,
    }
}

pub(crate) async fn body(
    member: Option<&Member>,
    revision: &Revision,
    request: &HttpRequest,
    payload: Payload,
) -> Result<Bytes> {
    let mut body = bounded(request, payload, body_limit(member, revision)).await?;
    // Windows tools put a byte order mark before JSON.
    Ok(if body.starts_with("\u{feff}".as_bytes()) { body.split_off(3) } else { body })
}

/// A body that is declared too long is refused before any of it is read.
pub async fn bounded(
    request: &HttpRequest,
    payload: Payload,
    (limit, name): (usize, &str),
) -> Result<Bytes> {
    let too_large =
        || Code::TooLarge.because(format!("The request is larger than {limit} bytes ({name})."));
    if header(request, "content-length")
        .and_then(|length| length.parse().ok())
        .is_some_and(|length: u64| length > limit as u64)
    {
        return Err(too_large());
    }
    payload.to_bytes_limited(limit).await.map_err(|_| too_large())?.map_err(|error| {
        Code::InvalidInput.because(format!("The request's body cannot be read: {error}"))
    })
}
