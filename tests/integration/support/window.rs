//! A browser without the browser: it keeps cookies and posts forms, and follows no redirect.

use std::{collections::BTreeMap, sync::Mutex};

use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::json;

use super::{Server, unique};

pub(crate) const PASSWORD: &str = "a few plain words";

pub(crate) struct Window {
    http: reqwest::Client,
    url: String,
    pub(crate) cookies: Mutex<BTreeMap<String, String>>,
}

#[derive(Debug)]
pub(crate) struct Shown {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) text: String,
}

impl Server {
    pub(crate) fn window(&self) -> Window {
        Window::new(&self.url)
    }

    /// `org` is empty for `default`.
    pub(crate) async fn invitation(&self, org: &str, email: &str, role: &str) -> String {
        let invited = self
            .admin
            .call("InviteMember", json!({ "organization": org, "email": email, "role": role }))
            .await;
        path_of(invited["url"].as_str().unwrap())
    }

    pub(crate) async fn signed_in(&self, org: &str, email: &str, role: &str) -> Window {
        let window = self.window();
        window
            .post(&self.invitation(org, email, role).await, &[("password", PASSWORD)])
            .await
            .is(303);
        window
    }
}

pub(crate) fn path_of(link: &str) -> String {
    link[link.find("/join/").unwrap()..].split_whitespace().next().unwrap().to_owned()
}

/// What follows the host.
pub(crate) fn local(link: &str) -> &str {
    &link[link.match_indices('/').nth(2).unwrap().0..]
}

/// The fields of an address's query.
pub(crate) fn query_of(link: &str) -> BTreeMap<String, String> {
    reqwest::Url::parse(link).unwrap().query_pairs().into_owned().collect()
}

impl Window {
    pub(crate) fn new(url: &str) -> Self {
        #[expect(clippy::disallowed_methods, reason = "the tests' own client")]
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .unwrap();
        Self { http, url: url.to_owned(), cookies: Mutex::default() }
    }

    /// The same browser, at another server.
    pub(crate) fn at(&self, server: &Server) -> Self {
        Self { cookies: self.cookies.lock().unwrap().clone().into(), ..server.window() }
    }

    /// With its cookies, and with no word of where it comes from.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let cookies = Vec::from_iter(
            self.cookies.lock().unwrap().iter().map(|(name, value)| format!("{name}={value}")),
        );
        self.http
            .request(method, format!("{}{path}", self.url))
            .header("cookie", cookies.join("; "))
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Shown {
        let response = request.send().await.unwrap();
        for line in response.headers().get_all("set-cookie") {
            let (name, value) =
                line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
            let mut cookies = self.cookies.lock().unwrap();
            if value.is_empty() {
                cookies.remove(name)
            } else {
                cookies.insert(name.to_owned(), value.to_owned())
            };
        }
        Shown {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }

    pub(crate) async fn get(&self, path: &str) -> Shown {
        self.send(self.request(Method::GET, path).header("accept", "text/html")).await
    }

    pub(crate) fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.request(Method::POST, path)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(body)
    }

    pub(crate) async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Shown {
        self.send(self.form(path, fields).header("sec-fetch-site", "same-origin")).await
    }

    pub(crate) async fn sign_in(&self, email: &str, password: &str) -> Shown {
        self.post("/login", &[("email", email), ("password", password)]).await
    }

    /// Whom the console takes it for.
    pub(crate) async fn who(&self) -> Option<String> {
        let page = self.get("/threads").await;
        (page.status == 200).then(|| page.first(r#"class="me"[^<]*<span[^>]*>([^<]*)"#))
    }

    /// Begins a thread, waits until it is at rest or paused, and gives its path.
    pub(crate) async fn chat(&self, app: &str, text: &str) -> String {
        let sent = self
            .post(
                &format!("/chat/{app}"),
                &[("context", &unique()), ("message", &unique()), ("text", text)],
            )
            .await;
        let thread = sent.is(303).header("location").to_owned();
        super::until("the turn is over", async || {
            let page = self.get(&thread).await.text;
            !page.contains("data-open") || page.contains("class=\"pause\"")
        })
        .await;
        thread
    }
}

impl Shown {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{self:?}");
        self
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// What the pattern's group has matched, each time.
    pub(crate) fn all(&self, pattern: &str) -> Vec<String> {
        regex::Regex::new(pattern)
            .unwrap()
            .captures_iter(&self.text)
            .map(|found| found[1].to_owned())
            .collect()
    }

    #[track_caller]
    pub(crate) fn first(&self, pattern: &str) -> String {
        self.all(pattern)
            .into_iter()
            .next()
            .unwrap_or_else(|| panic!("no {pattern} in {}", self.text))
    }

    /// What it shows once, for copying.
    pub(crate) fn secret(&self) -> String {
        self.first(r#"id="secret" readonly value="([^"]*)"#)
    }
}
