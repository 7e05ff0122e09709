//! Slack, by signed webhooks or by Socket Mode.

mod api;
mod events;
mod files;
mod history;
mod manifest;
mod render;
mod signature;
mod socket;
mod stream;
mod words;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use dashmap::DashMap;
use dispatchd_domain::{Address, Code, File, SecretValue, Timestamp};
use dispatchd_net::{HeaderMap, HeaderValue, Http, Method, Request, header};
use dispatchd_store::{DraftRecord, Posted};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use self::manifest::manifest;
use self::{api::Api, stream::Stream};
use crate::{
    bot::{Ear, Makings},
    failure::{Kind, Result, unless_final},
    inbound::{Attachment, Quote},
    json::text,
    platform::{
        CALL_TIMEOUT, Draft, Finding, Hook, Hooked, Lookup, MAX_REPLY_BYTES, Me, Message, Piece,
        Platform, Profile, RECHECK, Status, fetch,
    },
};
use dispatchd_workspace::CredentialKey;
use url::Url;

/// So that a stranger's messages do not each cost a call.
const PROFILE_LIFE: Duration = Duration::from_secs(60);

pub(crate) struct Slack {
    channel: String,
    api: Api,
    signing_secret: Option<SecretValue>,
    app_token: Option<HeaderValue>,
    webhook_url: Option<String>,
    me: OnceCell<Me>,
    profiles: DashMap<String, (Instant, Profile)>,
}

impl Slack {
    pub(crate) fn new(http: Http, api: &Url, makings: &Makings) -> dispatchd_domain::Result<Self> {
        Ok(Self {
            channel: makings.channel.name.clone(),
            api: Api::new(http, api.clone(), makings.required(CredentialKey::BotToken)?)?,
            signing_secret: makings.secret(CredentialKey::SigningSecret).cloned(),
            app_token: makings
                .secret(CredentialKey::AppToken)
                .map(|token| api::bearer("appToken", token))
                .transpose()?,
            webhook_url: makings.webhook_url.clone(),
            me: OnceCell::new(),
            profiles: DashMap::new(),
        })
    }

    async fn ask_who_we_are(&self) -> Result<Me> {
        let me = self.api.call("auth.test", json!({})).await?;
        let handle = text(&me["user_id"])
            .ok_or_else(|| Kind::Permanent.because("Slack did not say whose token this is"))?;
        let (name, given) =
            (text(&me["user"]).unwrap_or_else(|| handle.clone()), |keys: [&str; 2]| {
                keys.iter().filter_map(|key| text(&me[key])).collect()
            });
        Ok(Me {
            ids: given(["user_id", "bot_id"]),
            teams: given(["team_id", "enterprise_id"]),
            command_prefix: format!("@{name} "),
            name,
            handle,
        })
    }
}

#[async_trait]
impl Platform for Slack {
    fn hook(&self, hook: Hook<'_>) -> dispatchd_domain::Result<Hooked> {
        let no_webhook = || {
            Code::NotFound.because("This channel has no signingSecret, so it takes no webhooks.")
        };
        signature::verify(
            self.signing_secret.as_ref().ok_or_else(no_webhook)?,
            hook,
            Timestamp::now(),
        )?;
        let payload = events::payload_of(hook.body);
        let answer = (payload["type"] == "url_verification")
            .then(|| json!({ "challenge": payload["challenge"] }));
        Ok(Hooked { arrival: events::read(&self.channel, &payload), answer, event: None })
    }

    async fn listen(&self, ear: &Ear) -> Result<()> {
        let me = self.ask_who_we_are().await?;
        let name = &self.me.get_or_init(async || me).await.name;
        if let Some(token) = &self.app_token {
            return self.listen_on_sockets(token, ear, name).await;
        }
        ear.is_well(name);
        tokio::time::sleep(RECHECK).await;
        Ok(())
    }

    async fn me(&self) -> Result<&Me> {
        self.me.get_or_try_init(|| self.ask_who_we_are()).await
    }

    async fn profile(&self, user: &str) -> Result<Profile> {
        self.profiles.retain(|_, (asked_at, _)| asked_at.elapsed() < PROFILE_LIFE);
        if let Some(known) = self.profiles.get(user).map(|known| known.1.clone()) {
            return Ok(known);
        }
        let found = match self.api.call("users.info", json!({ "user": user })).await {
            Err(failure)
                if failure.code == "user_not_found" || failure.code == "user_not_visible" =>
            {
                Value::Null
            }
            found => found?["user"].clone(),
        };
        let is_sound = found["deleted"] != true
            && found["is_bot"] != true
            && found["is_email_confirmed"] != false;
        let profile = Profile {
            email: text(&found["profile"]["email"]).filter(|_| is_sound),
            team: text(&found["team_id"])
                .or_else(|| text(&found["enterprise_user"]["enterprise_id"])),
            is_restricted: found["is_restricted"] == true || found["is_ultra_restricted"] == true,
        };
        self.profiles.insert(user.to_owned(), (Instant::now(), profile.clone()));
        Ok(profile)
    }

    async fn backlog(&self, thread: &Address, heard: Option<&str>) -> Result<Vec<Quote>> {
        self.quotes(thread, heard).await
    }

    async fn describe(&self, stub: &Attachment) -> Result<Attachment> {
        self.file_info(stub).await
    }

    async fn download(&self, file: &Attachment, max_bytes: usize) -> Result<Vec<u8>> {
        self.fetch_file(file, max_bytes).await
    }

    async fn direct_chat(&self, user: Option<&str>, email: &str) -> Result<Option<String>> {
        let user = match user {
            Some(user) => user.into(),
            None => match self.api.call("users.lookupByEmail", json!({ "email": email })).await {
                Err(failure) if failure.code == "users_not_found" => return Ok(None),
                found => found?["user"]["id"].clone(),
            },
        };
        Ok(text(
            &self.api.call("conversations.open", json!({ "users": user })).await?["channel"]["id"],
        ))
    }

    fn render(&self, markdown: &str) -> Vec<Piece> {
        render::pieces(markdown)
    }

    async fn send(&self, to: &Address, message: Message<'_>) -> Result<Posted> {
        let mut arguments = render::arguments(message);
        (arguments["channel"], arguments["thread_ts"]) = (json!(to.chat), json!(to.thread));
        // A preview would have Slack fetch an address that a model chose.
        (arguments["unfurl_links"], arguments["unfurl_media"]) = (false.into(), false.into());
        posted(&to.chat, &self.api.call("chat.postMessage", arguments).await?)
    }

    async fn edit(&self, posted: &Posted, message: Message<'_>) -> Result<()> {
        let mut arguments = render::arguments(message);
        (arguments["channel"], arguments["ts"]) = (json!(posted.chat), json!(posted.message));
        self.api.call("chat.update", arguments).await.map(drop)
    }

    async fn upload(&self, to: &Address, file: &File, _mark: &str) -> Result<Posted> {
        self.send_file(to, file).await
    }

    async fn find(&self, to: &Address, mark: &str, since: Timestamp) -> Result<Lookup> {
        self.look_for(to, mark, since).await
    }

    async fn whisper(&self, handle: &str, text: &str) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let url = self
            .api
            .own_url("hooks", handle)
            .ok_or_else(|| Kind::Permanent.because("the response_url is not Slack's"))?;
        let body = json!({ "text": render::escaped(text), "mrkdwn": false, "response_type": "ephemeral", "replace_original": false });
        let headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        let sent = self.api.http.send(Request {
            method: Method::POST,
            url,
            headers,
            body: Some(body.to_string().into()),
        });
        match fetch(sent, (CALL_TIMEOUT, MAX_REPLY_BYTES), "").await?.status {
            200 => Ok(()),
            status => {
                Err(Kind::Permanent.because(format!("the response_url answered HTTP {status}")))
            }
        }
    }

    async fn status(&self, at: &Address, status: Status) -> Result<()> {
        let Some(thread) = &at.thread else { return Ok(()) };
        let status = match status {
            Status::Working => "processing",
            Status::Waiting => "suspended",
            Status::Idle => "active",
        };
        let arguments = json!({ "channel_id": at.chat, "thread_ts": thread, "status": status });
        self.api.call("agents.sessions.setStatus", arguments).await.map(drop)
    }

    fn draft(self: Arc<Self>, to: &Address) -> Option<Box<dyn Draft>> {
        Some(Box::new(Stream::new(self, to.clone())))
    }

    async fn close_draft(
        &self,
        to: &Address,
        draft: &DraftRecord,
        keep: bool,
    ) -> Result<Option<Posted>> {
        let stream = match &draft.posted {
            None => self.stray_stream(to, draft.opened_at).await?,
            known => known.clone(),
        };
        let Some(stream) = stream else { return Ok(None) };
        let arguments = json!({ "channel": stream.chat, "ts": stream.message });
        // Slack, or the person, may have stopped it already.
        unless_final(
            "stopping a stream",
            self.api.call("chat.stopStream", arguments.clone()).await,
        )?;
        if keep && draft.posted.is_some() {
            return Ok(Some(stream));
        }
        self.api.call("chat.delete", arguments).await.map(|_| None)
    }

    async fn diagnose(&self, _take_over: bool) -> Vec<Finding> {
        let tested = match self.api.call_with(&self.api.bot_token, "auth.test", json!({})).await {
            Ok(tested) => tested,
            Err(failure) => return vec![Finding::of("botToken", Err(failure))],
        };
        let [user, team] = ["user", "team"].map(|key| text(&tested.body[key]).unwrap_or_default());
        let mut findings = vec![Finding::of("botToken", Ok(format!("it is @{user} in {team}")))];
        findings.extend(tested.scopes.map(|granted| Finding::of("scopes", check_scopes(&granted))));
        findings.push(match (&self.app_token, &self.webhook_url) {
            (Some(token), _) => {
                let opened = self.api.call_with(token, "apps.connections.open", json!({})).await;
                Finding::of(
                    "appToken",
                    opened.map(|_| "it opens Socket Mode connections".to_owned()),
                )
            }
            (None, url) => {
                let url = url
                    .clone()
                    .unwrap_or_else(|| crate::webhook_url("https://YOUR-SERVER", &self.channel));
                Finding::of(
                    "webhook",
                    Ok(format!(
                        "not tried, since only Slack can: the app's request URLs must be {url}"
                    )),
                )
            }
        });
        findings
    }
}

fn check_scopes(granted: &str) -> Result<String> {
    let missing = manifest::SCOPES
        .iter()
        .filter(|(scope, _)| !granted.split(',').any(|has| has.trim() == *scope));
    match Vec::from_iter(missing.map(|(scope, purpose)| format!("{scope} (for {purpose})")))
        .join(", ")
    {
        missing if missing.is_empty() => Ok("it has all that it needs".to_owned()),
        missing => Err(Kind::Permanent.because(format!(
            "the app lacks {missing}. Add what is missing, and reinstall the app"
        ))),
    }
}

/// Slack names the chat, which differs from the one given if that was a user.
fn posted(chat: &str, answer: &Value) -> Result<Posted> {
    let message = text(&answer["ts"])
        .ok_or_else(|| Kind::Unknown.because("Slack did not say what it has posted"))?;
    Ok(Posted { chat: text(&answer["channel"]).unwrap_or_else(|| chat.to_owned()), message })
}
