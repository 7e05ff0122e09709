//! The credentials that a browser sends unasked, and the guard against another site's use of them.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use actix_web::{HttpRequest, http::header::COOKIE};
use cookie::{Cookie, SameSite};
use dispatchd_domain::{Code, Result};
use dispatchd_workspace::SignIn;

use crate::{Gateway, header};

/// Our cookies, as one request has them and its response sets them.
pub struct Jar<'a> {
    request: &'a HttpRequest,
    is_secure: bool,
    /// For the session's alone.
    domain: Option<&'a str>,
}

impl Gateway {
    pub fn jar<'a>(&self, sign_in: &'a SignIn, request: &'a HttpRequest) -> Jar<'a> {
        Jar {
            request,
            is_secure: self.root_url(request).starts_with("https:"),
            domain: sign_in.cookie_domain.as_deref(),
        }
    }
}

impl Jar<'_> {
    pub const SESSION: &'static str = "session";

    pub fn get(&self, name: &str) -> Option<String> {
        let (name, lines) = (self.full_name(name), self.request.headers().get_all(COOKIE));
        let mut cookies = lines
            .flat_map(|line| {
                Cookie::split_parse_encoded(String::from_utf8_lossy(line.as_bytes()).into_owned())
            })
            .flatten();
        cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
    }

    /// The value of a `Set-Cookie` header. With no life, it removes the cookie.
    pub fn set(&self, name: &str, value: &str, life: Duration) -> String {
        let mut cookie = Cookie::build((self.full_name(name), value))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.is_secure)
            .max_age(life.try_into().unwrap_or_default())
            .build();
        self.domain_of(name).into_iter().for_each(|domain| cookie.set_domain(domain));
        cookie.encoded().to_string()
    }

    /// A browser takes these prefixes only over https, and the second only from this very host.
    fn full_name(&self, name: &str) -> String {
        let prefix = match (self.is_secure, self.domain_of(name)) {
            (false, _) => "",
            (true, Some(_)) => "__Secure-",
            (true, None) => "__Host-",
        };
        format!("{prefix}dispatchd_{name}")
    }

    fn domain_of(&self, name: &str) -> Option<&str> {
        self.domain.filter(|_| name == Self::SESSION)
    }
}

/// The email that the proxy gives, if the request has come from it.
pub(crate) fn proxied<'a>(sign_in: &SignIn, request: &'a HttpRequest) -> Result<Option<&'a str>> {
    let proxy = sign_in
        .proxy
        .as_ref()
        .filter(|proxy| request.peer_addr().is_some_and(|peer| proxy.is_at(peer.ip())));
    let Some(name) = proxy.map(|proxy| proxy.header.as_str()) else { return Ok(None) };
    if request.headers().get_all(name).count() > 1 {
        return Err(Code::Unauthenticated.because(format!(
            "The request has {name} twice. The proxy must replace that header."
        )));
    }
    Ok(header(request, name).filter(|email| !email.trim().is_empty()))
}

/// Refuses a request that can change something, unless the browser says that a page of ours has made it.
pub fn require_same_origin(request: &HttpRequest, public_url: Option<&str>) -> Result<()> {
    let is_ours = |origin: &str| {
        Some(origin) == public_url
            || origin.split_once("://").map(|(_, host)| host) == header(request, "host")
    };
    // Browsers send the first only over https and to this machine.
    let is_same_origin = match header(request, "sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => header(request, "origin").is_some_and(is_ours),
    };
    if request.method().is_safe() || is_same_origin {
        return Ok(());
    }
    Err(Code::Forbidden.because("This request does not come from a page of this server. A program sends `Authorization: Bearer TOKEN`."))
}

/// Where it comes from. A peer on a private network may be a proxy, whose own entry in `X-Forwarded-For` is the last.
pub fn source_address(request: &HttpRequest) -> Option<IpAddr> {
    let peer = request.peer_addr()?.ip().to_canonical();
    let is_near = match peer {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    };
    let forwarded = || {
        let last = request
            .headers()
            .get_all("x-forwarded-for")
            .last()?
            .to_str()
            .ok()?
            .rsplit(',')
            .next()?
            .trim();
        // Azure's gateway adds the port.
        last.parse().or_else(|_| last.parse::<SocketAddr>().map(|address| address.ip())).ok()
    };
    Some(is_near.then(forwarded).flatten().unwrap_or(peer))
}
