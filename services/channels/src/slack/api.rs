//! Calling Slack's Web API, within its rate limits.

use std::{collections::HashMap, time::Duration};

use dispatchd_domain::{Code, SecretValue, abridge};
use dispatchd_net::{HeaderMap, HeaderValue, Http, Method, Request, Url, header};
use serde_json::Value;

use crate::{
    failure::{Failure, Kind, Result},
    json::{form_fields, given},
    pace::{Pace, Urgency},
    platform::{CALL_TIMEOUT, Fetched, MAX_REPLY_BYTES, fetch},
};

/// Each method with its calls a minute, and how many of them we make at once.
const LIMITS: [(&str, u32, u32); 14] = [
    (POST_MESSAGE, 63, 3),
    ("chat.update", 50, 10),
    ("chat.delete", 50, 10),
    // Slack allows 20. Fewer are opened than can be stopped, since an answer waits for that.
    ("chat.startStream", 16, 5),
    ("chat.appendStream", 100, 10),
    ("chat.stopStream", 20, 6),
    ("conversations.history", 50, 10),
    ("conversations.replies", 50, 10),
    ("conversations.open", 50, 10),
    ("users.info", 100, 40),
    ("users.lookupByEmail", 50, 10),
    ("files.info", 100, 10),
    ("files.getUploadURLExternal", 100, 10),
    ("files.completeUploadExternal", 100, 10),
];
/// It alone is limited by the chat.
const POST_MESSAGE: &str = "chat.postMessage";
const CONTENT_ERRORS: [&str; 6] = [
    "invalid_blocks",
    "invalid_blocks_format",
    "msg_too_long",
    "msg_blocks_too_long",
    "no_text",
    "markdown_text_conflict",
];
const UNKNOWN_OUTCOMES: [&str; 4] =
    ["internal_error", "fatal_error", "request_timeout", "service_unavailable"];
/// Nothing was done, and the same call will work again by itself.
const PASSING_ERRORS: [&str; 4] =
    ["team_added_to_org", "org_login_required", "external_channel_migrating", "update_failed"];
const UNSTATED_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Api {
    pub(super) http: Http,
    url: Url,
    pub(super) bot_token: HeaderValue,
    paces: HashMap<&'static str, Pace>,
    /// For the methods with no published limit, by method. It only keeps the waits that Slack asks for.
    unpaced: Pace,
}

pub(super) struct Answer {
    pub(super) body: Value,
    /// Those of the token, with commas between them.
    pub(super) scopes: Option<String>,
}

impl Api {
    pub(super) fn new(
        http: Http,
        url: Url,
        bot_token: &SecretValue,
    ) -> dispatchd_domain::Result<Self> {
        let paces = LIMITS.map(|(method, limit, burst)| (method, Pace::per_minute(limit, burst)));
        Ok(Self {
            http,
            url,
            bot_token: bearer("botToken", bot_token)?,
            paces: paces.into(),
            unpaced: Pace::per_minute(1, 1),
        })
    }

    pub(super) async fn call(&self, method: &str, arguments: Value) -> Result<Value> {
        Ok(self.call_with(&self.bot_token, method, arguments).await?.body)
    }

    pub(super) async fn call_with(
        &self,
        token: &HeaderValue,
        method: &str,
        arguments: Value,
    ) -> Result<Answer> {
        let key = arguments["channel"]
            .as_str()
            .filter(|_| method == POST_MESSAGE)
            .unwrap_or(method)
            .to_owned();
        let urgency = if matches!(method, "chat.startStream" | "chat.appendStream") {
            Urgency::Passing
        } else {
            Urgency::Owed
        };
        let pace = self.paces.get(method);
        match pace {
            Some(pace) => pace.admit(&key, urgency).await?,
            None => self.unpaced.respect(&key)?,
        }
        let sent = self.http.send(self.request(token, method, arguments));
        let fetched = fetch(sent, (CALL_TIMEOUT, MAX_REPLY_BYTES), "x-oauth-scopes").await?;
        answer(method, fetched)
            .inspect_err(|failure| pace.unwrap_or(&self.unpaced).heed(&key, failure))
    }

    /// Whether an address is at the API itself, or at one of its subdomains such as `files`.
    pub(super) fn own_url(&self, subdomain: &str, address: &str) -> Option<Url> {
        let host = format!("{subdomain}.{}", self.url.host_str()?);
        Url::parse(address).ok().filter(|url| {
            url.origin() == self.url.origin()
                || (url.scheme() == "https" && url.host_str() == Some(&host))
        })
    }

    /// Not every method that only reads takes JSON.
    fn request(&self, token: &HeaderValue, method: &str, arguments: Value) -> Request {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{method}", self.url.path().trim_end_matches('/')));
        let (media_type, body) = if method.starts_with("chat.") || method.starts_with("agents.") {
            ("application/json; charset=utf-8", given(arguments).to_string())
        } else {
            (
                "application/x-www-form-urlencoded",
                form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(form_fields(&arguments))
                    .finish(),
            )
        };
        let headers = [
            (header::AUTHORIZATION, token.clone()),
            (header::CONTENT_TYPE, HeaderValue::from_static(media_type)),
        ];
        Request {
            method: Method::POST,
            url,
            headers: HeaderMap::from_iter(headers),
            body: Some(body.into()),
        }
    }
}

pub(super) fn bearer(key: &str, token: &SecretValue) -> dispatchd_domain::Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose())).map_err(|_| {
        Code::Misconfigured.because(format!("`{key}` holds characters that no token has."))
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn answer(
    method: &str,
    Fetched { status, retry_after, header: scopes, body }: Fetched,
) -> Result<Answer> {
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let code = body["error"].as_str().unwrap_or_default();
    let kind = match status {
        200 if body["ok"] == true => return Ok(Answer { body, scopes }),
        _ if status == 429 || matches!(code, "ratelimited" | "rate_limited") => {
            Kind::Later(retry_after.unwrap_or(UNSTATED_WAIT))
        }
        _ if status >= 500
            || UNKNOWN_OUTCOMES.contains(&code)
            || (status == 200 && code.is_empty()) =>
        {
            Kind::Unknown
        }
        _ if PASSING_ERRORS.contains(&code) => Kind::Transient,
        _ if CONTENT_ERRORS.contains(&code) => Kind::Content,
        _ => Kind::Permanent,
    };
    let remedy = match (code, body["needed"].as_str()) {
        ("missing_scope", Some(needed)) => format!(", so add the scope {} and reinstall the app", abridge(needed, 200)),
        ("invalid_auth" | "not_authed" | "token_revoked" | "token_expired" | "account_inactive", _) => ", so the token is wrong or has been revoked".to_owned(),
        ("not_allowed_token_type", _) => ", so the token is of the wrong kind: botToken starts with xoxb-, and appToken with xapp-".to_owned(),
        ("not_in_channel" | "channel_not_found", _) => ", so check the chat's id and invite the bot to it".to_owned(),
        _ => String::new(),
    };
    let code = if code.is_empty() { format!("HTTP {status}") } else { abridge(code, 80) };
    Err(Failure { kind, cause: format!("Slack answered {method} with {code}{remedy}"), code })
}
