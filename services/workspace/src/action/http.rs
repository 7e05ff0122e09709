//! The `http` runner's definition.

use std::{collections::BTreeMap, fmt};

use dispatchd_domain::Origin;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use crate::{
    JsonTemplate, Template,
    problem::{Flaw, flaw, unknown},
    substitution::{Substitution, Word},
    template::secret_in,
};

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

pub struct HttpRunner {
    pub method: &'static str,
    /// The URL up to its query. Its origin holds no variable.
    pub address: Template,
    /// The `name=value` pairs that the URL itself holds.
    pub url_query: Vec<Template>,
    pub query: Option<JsonTemplate>,
    pub headers: Vec<(String, Template)>,
    pub body: Option<Body>,
}

pub enum Body {
    Json(JsonTemplate),
    Form(JsonTemplate),
}

/// Leaves out the templates, which hold credentials.
impl fmt::Debug for HttpRunner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpRunner").field("method", &self.method).finish_non_exhaustive()
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, extend("required" = ["url"]))]
pub(super) struct HttpFile {
    /// GET, POST, PUT, PATCH or DELETE. The default is POST with `json` or `form`, and otherwise GET.
    method: Option<String>,
    /// The address, as text. It may hold ${input.FIELD} after its host.
    url: String,
    /// A map of headers.
    headers: Option<BTreeMap<String, Word>>,
    /// A map of query parameters.
    query: Option<Map<String, Value>>,
    /// A body to send as JSON.
    json: Option<Value>,
    /// A map to send as a form, with bracket nesting.
    form: Option<Map<String, Value>>,
}

impl HttpFile {
    pub(super) fn resolve(self, substitution: &mut Substitution<'_>) -> Option<HttpRunner> {
        if self.json.is_some() && self.form.is_some() {
            substitution
                .document
                .error("/http/form", flaw("`json` is given too", "Keep one of `json` and `form`."));
        }
        let json = self.json.map(|json| Body::Json(substitution.json("/http/json", &json)));
        let form = self.form.map(|form| Body::Form(substitution.json("/http/form", &form.into())));
        let mut body = json.or(form);
        let mut query = self.query.map(|query| substitution.json("/http/query", &query.into()));

        let given =
            self.method.unwrap_or_else(|| if body.is_some() { "POST" } else { "GET" }.to_owned());
        let method = METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(&given));
        let method = substitution
            .document
            .check("/http/method", method.ok_or_else(|| unknown("method", &given, METHODS)));
        if body.is_none() && query.is_none() {
            let whole_input = substitution.json("/http", &"${input}".into());
            match method {
                Some("GET" | "HEAD") => query = Some(whole_input),
                _ => body = Some(Body::Json(whole_input)),
            }
        }

        let headers = substitution.headers("/http/headers", self.headers);
        let url = substitution.template("/http/url", self.url.trim())?;
        substitution.secrets.origin = Some(substitution.document.check("/http/url", origin(&url))?);
        let mut halves = url.split('?', 2).into_iter();
        let address = halves.next()?;
        let url_query = halves.next().map(|pairs| pairs.split('&', usize::MAX)).unwrap_or_default();
        Some(HttpRunner { method: method?, address, url_query, query, headers, body })
    }
}

fn origin(url: &Template) -> Result<Origin, Flaw> {
    let fixed = url.prefix();
    let host_has_ended = fixed
        .split_once("://")
        .is_some_and(|(_, rest)| rest.find(['/', '?']).is_some_and(|end| end > 0));
    if url.variables().next().is_some() && !host_has_ended {
        let remedy = "Write the scheme, host and port in full or as ${env.NAME}, and put values after the next /.";
        let is_secret = url.variables().next().and_then(secret_in).is_some();
        let chooser = if is_secret { "a secret" } else { "a caller's value" };
        return Err(flaw(format!("{chooser} would choose the server"), remedy));
    }
    match Url::parse(fixed) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Origin::from(&url)),
        _ => Err(flaw(
            "`url` is not an HTTP address",
            "Write it like https://api.example.com/orders.",
        )),
    }
}
