//! One request, as a page sees it, and the kinds of answer to it.

use std::{rc::Rc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::{self, ContentType, HeaderValue},
    web::Data,
};
use askama::Template;
use dispatchd_admin::{Knock, Session, SignedIn};
use dispatchd_domain::{Error, Paging, Result, abridge};
use dispatchd_gateway::{Gateway, Jar, head, header, source_address};
use dispatchd_identity::no_credential;
use serde_json::json;

use crate::{
    fields::{Fields, with_query},
    routes::Handler,
    show::render,
};

/// The cookie that carries a notice across a redirect.
pub(crate) const FLASH: &str = "notice";
const FLASH_LIFE: Duration = Duration::from_secs(30);
const PAGE_SIZE: u16 = 50;

/// For lists that people do not page through.
pub(crate) const ALL: Paging = Paging { size: 1000, after: None };

#[derive(Clone)]
pub(crate) struct Visit {
    pub(crate) gateway: Data<Gateway>,
    pub(crate) request: HttpRequest,
    /// `None` on a public page.
    pub(crate) session: Option<Rc<Session>>,
    pub(crate) query: Fields,
    pub(crate) form: Fields,
    pub(crate) notice: Option<Notice>,
}

#[derive(Clone)]
pub(crate) enum Notice {
    Done(String),
    Failed(Error),
    /// Something to copy, which is shown this once.
    Secret {
        about: String,
        text: String,
    },
}

impl Visit {
    pub(crate) fn new(gateway: Data<Gateway>, request: HttpRequest) -> Self {
        let query = Fields::of_query(request.query_string().as_bytes());
        Self { gateway, request, session: None, query, form: Fields::default(), notice: None }
    }

    pub(crate) fn session(&self) -> Result<&Rc<Session>> {
        self.session.as_ref().ok_or_else(no_credential)
    }

    /// Whether it is from the chat in another site's page, which is given nothing but that chat.
    pub(crate) fn is_from_a_site(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.caller().site.is_some())
    }

    pub(crate) fn segment(&self, name: &str) -> &str {
        self.request.match_info().query(name)
    }

    /// Which of a page's forms has been sent.
    pub(crate) fn deed(&self) -> &str {
        self.form.text("do")
    }

    /// What was typed into a form that has failed.
    pub(crate) fn typed(&self, deed: &str, name: &str) -> &str {
        if self.has_failed(deed) { self.form.raw(name) } else { "" }
    }

    pub(crate) fn has_failed(&self, deed: &str) -> bool {
        self.deed() == deed && matches!(self.notice, Some(Notice::Failed(_)))
    }

    pub(crate) fn paging(&self) -> Paging {
        Paging { size: PAGE_SIZE, after: self.query.given("after").map(str::to_owned) }
    }

    pub(crate) fn here(&self) -> String {
        with_query(self.request.path(), self.query.pairs())
    }

    /// The page at which to sign in, and then come back here.
    pub(crate) fn sign_in_link(&self) -> String {
        with_query(
            "/login",
            [("next", self.here().as_str())].into_iter().filter(|(_, next)| *next != "/"),
        )
    }

    /// This page from its start, with one field of its query changed.
    pub(crate) fn link(&self, name: &str, value: &str) -> String {
        let kept = self.query.pairs().filter(|(key, _)| ![name, "after"].contains(key));
        with_query(self.request.path(), kept.chain([(name, value)]))
    }

    pub(crate) fn wants_json(&self) -> bool {
        header(&self.request, "accept") == Some("application/json")
    }

    /// Whether a person will read the answer, and not a script.
    pub(crate) fn is_for_a_person(&self) -> bool {
        header(&self.request, "accept").is_some_and(|accepted| accepted.starts_with("text/html"))
    }

    pub(crate) fn knock(&self) -> Knock {
        const BROWSERS: [(&str, &str); 4] =
            [("Edg", "Edge"), ("Firefox", "Firefox"), ("Chrome", "Chrome"), ("Safari", "Safari")];
        const SYSTEMS: [(&str, &str); 6] = [
            ("Android", "Android"),
            ("iPhone", "iPhone"),
            ("iPad", "iPad"),
            ("Mac", "macOS"),
            ("Windows", "Windows"),
            ("Linux", "Linux"),
        ];
        let agent = header(&self.request, "user-agent").unwrap_or("An unknown browser");
        let among = |known: &[(&str, &'static str)]| {
            known.iter().find(|(mark, _)| agent.contains(mark)).map(|(_, name)| *name)
        };
        let named = among(&BROWSERS)
            .zip(among(&SYSTEMS))
            .map(|(browser, system)| format!("{browser} on {system}"));
        Knock {
            address: source_address(&self.request),
            browser: named.unwrap_or_else(|| abridge(agent, 60)),
        }
    }

    pub(crate) fn cookie(&self, name: &str) -> Option<String> {
        self.gateway
            .jar(&self.gateway.agents.revision().workspace.people.sign_in, &self.request)
            .get(name)
    }

    pub(crate) fn with_cookie(
        &self,
        mut response: HttpResponse,
        name: &str,
        value: &str,
        life: Duration,
    ) -> HttpResponse {
        let line = self
            .gateway
            .jar(&self.gateway.agents.revision().workspace.people.sign_in, &self.request)
            .set(name, value, life);
        match HeaderValue::try_from(line) {
            Ok(line) => response.headers_mut().append(header::SET_COOKIE, line),
            Err(error) => tracing::error!(%error, name, "a cookie cannot be set"),
        }
        response
    }

    pub(crate) fn with_session(
        &self,
        response: HttpResponse,
        SignedIn { secret, life }: &SignedIn,
    ) -> HttpResponse {
        self.with_cookie(response, Jar::SESSION, secret, *life)
    }

    pub(crate) fn go(&self, to: &str) -> HttpResponse {
        match self.wants_json() {
            true => HttpResponse::Ok().json(json!({ "location": to })),
            false => HttpResponse::SeeOther().insert_header((header::LOCATION, to)).finish(),
        }
    }

    /// Back to this page, which then says what was done.
    pub(crate) fn done(&self, what: impl AsRef<str>) -> HttpResponse {
        self.done_at(&self.here(), what)
    }

    pub(crate) fn done_at(&self, to: &str, what: impl AsRef<str>) -> HttpResponse {
        match self.wants_json() {
            true => self.go(to),
            false => self.with_cookie(self.go(to), FLASH, &abridge(what.as_ref(), 500), FLASH_LIFE),
        }
    }

    /// The page again, with the error on it and with its status.
    pub(crate) async fn again(&self, error: Error, show: Handler) -> Result<HttpResponse> {
        let mut refusal = head(error.code);
        let page = show(&Self { notice: Some(Notice::Failed(error)), ..self.clone() }).await?;
        if let Some(policy) = page.headers().get(header::CONTENT_SECURITY_POLICY) {
            refusal.insert_header((header::CONTENT_SECURITY_POLICY, policy));
        }
        Ok(refusal.content_type(ContentType::html()).body(page.into_body()))
    }

    /// For showing this page with no redirect, since the text is kept nowhere.
    pub(crate) fn revealing(&self, about: String, text: String) -> Self {
        Self { notice: Some(Notice::Secret { about, text }), ..self.clone() }
    }
}

pub(crate) fn page(template: &impl Template) -> Result<HttpResponse> {
    render(template).map(Into::into)
}
