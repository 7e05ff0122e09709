//! Telegram, by webhook or by long polling.

mod api;
mod draft;
mod render;
mod transport;
mod updates;

use std::sync::Arc;

use async_trait::async_trait;
use dispatchd_domain::{Address, Code, File, SecretValue, Timestamp, abridge};
use dispatchd_net::Http;
use dispatchd_store::{DraftRecord, Posted};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::OnceCell;

use self::{
    api::{Api, Call, is_private, number},
    draft::{DRAFT_ID, Preview},
    updates::id,
};
use crate::{
    bot::{Ear, Makings},
    failure::{Kind, Result},
    inbound::Attachment,
    json::text,
    pace::Urgency,
    platform::{
        Button, Draft, Finding, Grade, Hook, Hooked, Lookup, Me, Message, Piece, Platform, Profile,
        RECHECK, Status,
    },
};
use dispatchd_workspace::CredentialKey;
use url::Url;

const COMMANDS: [(&str, &str); 5] = [
    ("help", "What I can do"),
    ("new", "Start a new conversation"),
    ("stop", "Cancel what I am doing"),
    ("status", "What I am doing for you"),
    ("link", "Tie this account to your email"),
];
const ALERT_BYTES: usize = 195;
const BUTTONS_SIDE_BY_SIDE: usize = 2;

pub(crate) struct Telegram {
    channel: String,
    api: Api,
    webhook_secret: Option<SecretValue>,
    webhook_url: Option<String>,
    me: OnceCell<Me>,
    /// Telegram does not say which secret it has, so each new bot tells it once.
    has_registered: OnceCell<()>,
    has_listed_commands: OnceCell<()>,
}

impl Telegram {
    pub(crate) fn new(http: Http, api: &Url, makings: &Makings) -> dispatchd_domain::Result<Self> {
        let fits = |secret: &str| {
            secret.len() <= 256
                && secret.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let webhook_secret = makings.secret(CredentialKey::WebhookSecret).cloned();
        if webhook_secret.as_ref().is_some_and(|secret| !fits(secret.expose())) {
            return Err(Code::Misconfigured
                .because("`webhookSecret` must be 1 to 256 of A-Z, a-z, 0-9, _ and -."));
        }
        Ok(Self {
            channel: makings.channel.name.clone(),
            api: Api::new(http, api.clone(), makings.required(CredentialKey::BotToken)?.clone())?,
            webhook_secret,
            webhook_url: makings.webhook_url.clone(),
            me: OnceCell::new(),
            has_registered: OnceCell::new(),
            has_listed_commands: OnceCell::new(),
        })
    }

    /// For the chat's menu. The commands work without it.
    async fn list_commands(&self) {
        let commands = COMMANDS.map(
            |(command, description)| json!({ "command": command, "description": description }),
        );
        if let Err(failure) = self.api.call("setMyCommands", json!({ "commands": commands })).await
        {
            tracing::info!(
                channel = self.channel,
                cause = failure.cause,
                "the commands were not put in the menu"
            );
        }
    }

    async fn owed(&self, chat: &str, method: &str, arguments: Value) -> Result<Value> {
        self.api
            .call_in(chat, Call { method, arguments, urgency: Some(Urgency::Owed), document: None })
            .await
    }

    async fn uncounted(&self, chat: &str, method: &str, arguments: Value) -> Result<()> {
        self.api
            .call_in(chat, Call { method, arguments, urgency: None, document: None })
            .await
            .map(drop)
    }
}

#[async_trait]
impl Platform for Telegram {
    fn hook(&self, hook @ Hook { body, .. }: Hook<'_>) -> dispatchd_domain::Result<Hooked> {
        let no_webhook = || {
            Code::NotFound.because("This channel has no webhookSecret, so it takes no webhooks.")
        };
        let secret = self.webhook_secret.as_ref().ok_or_else(no_webhook)?.expose();
        let given = hook.header("x-telegram-bot-api-secret-token").unwrap_or_default();
        if !bool::from(given.as_bytes().ct_eq(secret.as_bytes())) {
            return Err(Code::Unauthenticated.because("X-Telegram-Bot-Api-Secret-Token is missing, or is not the channel's webhookSecret."));
        }
        // Telegram would send one that is refused again and again, and none behind it meanwhile.
        let update = serde_json::from_slice(body).unwrap_or_default();
        Ok(Hooked {
            event: None,
            arrival: updates::read(&self.channel, self.api.bot_id(), &update),
            answer: None,
        })
    }

    async fn listen(&self, ear: &Ear) -> Result<()> {
        let name = &self.me().await?.name;
        self.has_listed_commands.get_or_init(|| self.list_commands()).await;
        if self.webhook_secret.is_none() {
            return self.poll(ear, name).await;
        }
        self.register(false).await?;
        ear.is_well(name);
        tokio::time::sleep(RECHECK).await;
        Ok(())
    }

    async fn me(&self) -> Result<&Me> {
        let ask = async || {
            let name = text(&self.api.call("getMe", json!({})).await?["username"]);
            let name = name.ok_or_else(|| {
                Kind::Permanent.because("Telegram did not say whose token this is")
            })?;
            Ok(Me {
                ids: vec![self.api.bot_id().to_owned()],
                handle: name.clone(),
                name,
                command_prefix: "/".to_owned(),
                teams: Vec::new(),
            })
        };
        self.me.get_or_try_init(ask).await
    }

    async fn profile(&self, _user: &str) -> Result<Profile> {
        Ok(Profile::default())
    }

    async fn download(&self, file: &Attachment, max_bytes: usize) -> Result<Vec<u8>> {
        let path =
            text(&self.api.call("getFile", json!({ "file_id": file.source })).await?["file_path"]);
        self.api
            .file(
                &path.ok_or_else(|| Kind::Permanent.because("Telegram no longer has it"))?,
                max_bytes,
            )
            .await
    }

    async fn direct_chat(&self, user: Option<&str>, _email: &str) -> Result<Option<String>> {
        Ok(user.map(str::to_owned))
    }

    fn render(&self, markdown: &str) -> Vec<Piece> {
        render::pieces(markdown)
    }

    async fn send(&self, to: &Address, message: Message<'_>) -> Result<Posted> {
        let mut arguments = arguments(message);
        place(&mut arguments, to, to.shared && !message.plain);
        posted(&self.owed(&to.chat, "sendMessage", arguments).await?)
    }

    async fn edit(&self, posted: &Posted, message: Message<'_>) -> Result<()> {
        let mut arguments = arguments(message);
        arguments["message_id"] = number(&posted.message);
        self.owed(&posted.chat, "editMessageText", arguments).await.map(drop)
    }

    async fn upload(&self, to: &Address, file: &File, _mark: &str) -> Result<Posted> {
        let (mut arguments, bytes) = (json!({}), file.bytes()?);
        place(&mut arguments, to, to.shared);
        let call = Call {
            method: "sendDocument",
            arguments,
            urgency: Some(Urgency::Owed),
            document: Some((&file.name, &bytes)),
        };
        posted(&self.api.call_in(&to.chat, call).await?)
    }

    /// It cannot be asked. But the one more copy that a doubt allows is not spent while Telegram is down.
    async fn find(&self, _to: &Address, _mark: &str, _since: Timestamp) -> Result<Lookup> {
        self.api.call("getMe", json!({})).await.map(|_| Lookup::CannotTell)
    }

    async fn whisper(&self, handle: &str, text: &str) -> Result<()> {
        let alert = Some(abridge(text, ALERT_BYTES)).filter(|text| !text.is_empty());
        let arguments =
            json!({ "callback_query_id": handle, "show_alert": alert.is_some(), "text": alert });
        self.api.call("answerCallbackQuery", arguments).await.map(drop)
    }

    /// Each of these ends by itself, or with the next message.
    async fn status(&self, at: &Address, status: Status) -> Result<()> {
        let (method, mut arguments) = match status {
            Status::Waiting | Status::Idle => return Ok(()),
            Status::Working if is_private(&at.chat) => {
                ("sendMessageDraft", json!({ "draft_id": DRAFT_ID, "text": "", "can_stop": true }))
            }
            Status::Working => ("sendChatAction", json!({ "action": "typing" })),
        };
        place(&mut arguments, at, false);
        self.uncounted(&at.chat, method, arguments).await
    }

    fn draft(self: Arc<Self>, to: &Address) -> Option<Box<dyn Draft>> {
        Some(Box::new(Preview::new(self, to.clone())))
    }

    /// It never becomes the answer: an edit that was still on its way could land on top of that.
    async fn close_draft(
        &self,
        _to: &Address,
        draft: &DraftRecord,
        _keep: bool,
    ) -> Result<Option<Posted>> {
        if let Some(Posted { chat, message }) = &draft.posted {
            self.uncounted(chat, "deleteMessage", json!({ "message_id": number(message) })).await?;
        }
        Ok(None)
    }

    async fn diagnose(&self, take_over: bool) -> Vec<Finding> {
        let me = match self.api.call("getMe", json!({})).await {
            Ok(me) => me,
            Err(failure) => return vec![Finding::of("botToken", Err(failure))],
        };
        let name = text(&me["username"]).unwrap_or_default();
        let (grade, detail) = match me["can_read_all_group_messages"] == true {
            true => (Grade::Ok, "it is off, so the bot hears mentions in groups".to_owned()),
            false => (
                Grade::Warning,
                format!(
                    "it is on, so in groups the bot gets commands and replies, but no plain @{name}. Turn it off with /setprivacy at \
                 @BotFather and add the bot to the group again, or make the bot an admin there"
                ),
            ),
        };
        let token = Finding::of("botToken", Ok(format!("it is @{name}")));
        vec![
            token,
            self.diagnose_transport(take_over).await,
            Finding { check: "privacy mode", grade, detail },
        ]
    }
}

/// The arguments that `sendMessage` and `editMessageText` share.
fn arguments(Message { piece, buttons, footer, plain, .. }: Message<'_>) -> Value {
    let footer =
        footer.map(|footer| format!("\n\n{}", render::defused(footer))).unwrap_or_default();
    // Without its entity, code could hold a mention.
    let text = if plain { render::defused(&piece.text) } else { piece.text.clone() };
    json!({
        "text": text + &footer,
        "entities": (!plain && !piece.entities.is_empty()).then_some(&piece.entities),
        "reply_markup": (!buttons.is_empty()).then(|| keyboard(buttons)),
        // A preview would have Telegram fetch an address that a model chose.
        "link_preview_options": { "is_disabled": true },
    })
}

/// Puts a call in the address's topic, and if `as_reply` under the message that is being answered.
fn place(arguments: &mut Value, to: &Address, as_reply: bool) {
    // The General topic has the id 1, which Telegram refuses.
    arguments["message_thread_id"] =
        json!(to.thread.as_deref().filter(|thread| *thread != "1").map(number));
    if let Some(asked) = to.answering.as_ref().filter(|asked| as_reply && asked.message != "0") {
        arguments["reply_parameters"] =
            json!({ "message_id": number(&asked.message), "allow_sending_without_reply": true });
    }
}

fn keyboard(buttons: &[Button]) -> Value {
    let button =
        |Button { label, value, .. }: &Button| json!({ "text": label, "callback_data": value });
    let rows = buttons.chunks(if buttons.len() <= BUTTONS_SIDE_BY_SIDE {
        BUTTONS_SIDE_BY_SIDE
    } else {
        1
    });
    json!({ "inline_keyboard": Value::from_iter(rows.map(|row| Value::from_iter(row.iter().map(button)))) })
}

fn posted(result: &Value) -> Result<Posted> {
    let ids = id(&result["chat"]["id"]).zip(id(&result["message_id"]));
    ids.map(|(chat, message)| Posted { chat, message })
        .ok_or_else(|| Kind::Unknown.because("Telegram did not say what it has posted"))
}
