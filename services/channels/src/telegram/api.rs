//! Calling Telegram's Bot API, within its rate limits.

use std::time::Duration;

use dispatchd_domain::{Code, SecretValue, abridge};
use dispatchd_net::{HeaderMap, HeaderValue, Http, Method, Request, Url, header, multipart};
use serde_json::Value;

use crate::{
    failure::{Kind, Result},
    json::{form_fields, given},
    pace::{Pace, Urgency},
    platform::{CALL_TIMEOUT, FILE_TIMEOUT, Fetched, MAX_REPLY_BYTES, fetch},
};

/// What a refusal says if the message might do with less in it.
const CONTENT_ERRORS: [&str; 4] = ["entit", "url", "message to be replied not found", "quote"];
const UNSTATED_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Api {
    http: Http,
    url: Url,
    /// It is in every URL, so no URL is ever logged or quoted.
    token: SecretValue,
    private: Pace,
    groups: Pace,
    overall: Pace,
    /// Drafts and "typing" share a limit of their own: 20 in 5 s, and 40 in 30 s.
    typing: Pace,
}

/// A call to a chat.
pub(super) struct Call<'a> {
    pub(super) method: &'a str,
    pub(super) arguments: Value,
    /// `None` if it is no message, and does not count against the limits on those.
    pub(super) urgency: Option<Urgency>,
    /// A document's name and its bytes.
    pub(super) document: Option<(&'a str, &'a [u8])>,
}

impl Call<'_> {
    fn is_typing(&self) -> bool {
        matches!(self.method, "sendMessageDraft" | "sendChatAction")
    }
}

impl Api {
    pub(super) fn new(http: Http, url: Url, token: SecretValue) -> dispatchd_domain::Result<Self> {
        let is_token = token.expose().split_once(':').is_some_and(|(id, secret)| {
            id.parse::<u64>().is_ok()
                && secret.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        });
        if !is_token {
            return Err(Code::Misconfigured.because("`botToken` is not a Telegram token, which looks like 123456:ABC-def. @BotFather gives it."));
        }
        let overall = Pace::one_in(Duration::from_millis(40), 5);
        Ok(Self {
            http,
            url,
            token,
            private: Pace::per_minute(63, 3),
            groups: Pace::per_minute(20, 4),
            overall,
            typing: Pace::one_in(Duration::from_millis(850), 4),
        })
    }

    pub(super) fn bot_id(&self) -> &str {
        self.token.expose().split(':').next().unwrap_or_default()
    }

    pub(super) async fn call(&self, method: &str, arguments: Value) -> Result<Value> {
        let poll = Duration::from_secs(arguments["timeout"].as_u64().unwrap_or_default());
        self.result(method, &self.post(method, arguments, CALL_TIMEOUT + poll).await?)
    }

    /// A group that has become a supergroup is written to under its new id.
    pub(super) async fn call_in(&self, chat: &str, call: Call<'_>) -> Result<Value> {
        let mut answer = self.paced(chat, &call).await?;
        if let Some(moved) = answer.1["parameters"]["migrate_to_chat_id"].as_i64() {
            answer = self.paced(&moved.to_string(), &call).await?;
        }
        self.result(call.method, &answer)
            .inspect_err(|failure| self.pace(chat, &call).heed(chat, failure))
    }

    pub(super) async fn file(&self, path: &str, max_bytes: usize) -> Result<Vec<u8>> {
        let url =
            self.url(&format!("file/bot{}/{}", self.token.expose(), path.trim_start_matches('/')));
        let sent = self.http.send(Request {
            method: Method::GET,
            url,
            headers: HeaderMap::new(),
            body: None,
        });
        match fetch(sent, (FILE_TIMEOUT, max_bytes), "").await? {
            Fetched { status: 200, body, .. } => Ok(body),
            Fetched { status, .. } => {
                Err(Kind::Transient.because(format!("Telegram answered HTTP {status}")))
            }
        }
    }

    async fn paced(&self, chat: &str, call: &Call<'_>) -> Result<(u16, Value)> {
        let pace = self.pace(chat, call);
        match call.urgency {
            Some(urgency) => {
                pace.admit(chat, urgency).await?;
                self.overall.admit("", urgency).await?
            }
            None if call.is_typing() => {
                self.messages_in(chat).respect(chat)?;
                pace.admit(chat, Urgency::Passing).await?
            }
            None => pace.respect(chat)?,
        }
        let mut arguments = call.arguments.clone();
        arguments["chat_id"] = number(chat);
        let Some((name, bytes)) = call.document else {
            return self.post(call.method, arguments, CALL_TIMEOUT).await;
        };
        let form = form_fields(&arguments)
            .fold(multipart::Form::new(), |form, (name, value)| form.text(name, value));
        let form = form
            .part("document", multipart::Part::bytes(bytes.to_vec()).file_name(name.to_owned()));
        fetch(
            self.http.send_form(self.method_url(call.method), form),
            (FILE_TIMEOUT, MAX_REPLY_BYTES),
            "",
        )
        .await
        .map(read)
    }

    async fn post(&self, method: &str, arguments: Value, time: Duration) -> Result<(u16, Value)> {
        let headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        let request = Request {
            method: Method::POST,
            url: self.method_url(method),
            headers,
            body: Some(given(arguments).to_string().into()),
        };
        fetch(self.http.send(request), (time, MAX_REPLY_BYTES), "").await.map(read)
    }

    fn result(&self, method: &str, (status, body): &(u16, Value)) -> Result<Value> {
        let description =
            body["description"].as_str().unwrap_or_default().replace(self.token.expose(), "…");
        let says = |phrase: &&str| description.to_lowercase().contains(phrase);
        let (kind, remedy) = match status {
            200 if body["ok"] == true => return Ok(body["result"].clone()),
            400 if says(&"message is not modified") => return Ok(Value::Null),
            429 => (
                Kind::Later(
                    body["parameters"]["retry_after"]
                        .as_u64()
                        .map_or(UNSTATED_WAIT, Duration::from_secs),
                ),
                "",
            ),
            503 => (Kind::Transient, ""),
            400 if says(&"temporarily unavailable") => (Kind::Transient, ""),
            // A gateway may have passed it on, and a server that restarts may have sent it.
            200 | 500.. => (Kind::Unknown, ""),
            400 if CONTENT_ERRORS.iter().any(says) => (Kind::Content, ""),
            404 if description.is_empty() => {
                (Kind::Permanent, ", so `apiUrl` is not a Bot API server")
            }
            401 | 404 => (Kind::Permanent, ", so the token is wrong or has been revoked"),
            409 if says(&"webhook") => {
                (Kind::Permanent, ". A webhook is set: `dispatchd channels test` says what to do")
            }
            409 => (Kind::Transient, ". Another program is polling with this token"),
            _ => (Kind::Permanent, ""),
        };
        let answered = format!("{status} {}", abridge(&description, 300));
        Err(kind
            .because(format!("Telegram answered {method} with {}{remedy}", answered.trim_end())))
    }

    fn pace(&self, chat: &str, call: &Call<'_>) -> &Pace {
        if call.is_typing() { &self.typing } else { self.messages_in(chat) }
    }

    fn messages_in(&self, chat: &str) -> &Pace {
        if is_private(chat) { &self.private } else { &self.groups }
    }

    fn method_url(&self, method: &str) -> Url {
        self.url(&format!("bot{}/{method}", self.token.expose()))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        url
    }
}

pub(super) fn is_private(chat: &str) -> bool {
    chat.parse::<u64>().is_ok()
}

/// An id as Telegram takes it: a number, unless it is a channel's `@name`.
pub(super) fn number(id: &str) -> Value {
    id.parse::<i64>().map_or_else(|_| id.into(), Value::from)
}

fn read(fetched: Fetched) -> (u16, Value) {
    (fetched.status, serde_json::from_slice(&fetched.body).unwrap_or_default())
}
