//! Slack and Telegram at the wire. Each refuses what the real one is documented to refuse, keeps the
//! chats as their people would see them, and sends an event again until it is acknowledged.

pub(crate) mod slack;
mod slack_api;
pub(crate) mod telegram;
mod telegram_api;
mod wire;

use std::{
    collections::{BTreeMap, VecDeque},
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use actix_web::{App, HttpServer, dev::ServerHandle, web};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{Server, Site, until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transport {
    SlackWebhook,
    SlackSocket,
    TelegramWebhook,
    TelegramPolling,
}

/// Ana, Ben and Cai are known to the bot, by their emails at example.com.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Person {
    Ana = 1,
    Ben,
    Cai,
    Stranger,
}

/// A message in a chat.
#[derive(Clone, Debug, Default)]
pub(crate) struct Post {
    pub(crate) chat: String,
    pub(crate) id: String,
    /// Slack's thread, or the message that it replies to on Telegram.
    pub(crate) under: Option<String>,
    /// `None` for the bot.
    pub(crate) user: Option<String>,
    pub(crate) text: String,
    /// Each label with its value.
    pub(crate) buttons: Vec<(String, String)>,
    pub(crate) file: Option<Vec<u8>>,
    pub(crate) is_streaming: bool,
    /// Those of the call that last wrote it.
    pub(crate) arguments: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Fault {
    Answer(u16, Value),
    /// The call has its effect, and the connection is reset.
    Reset,
    /// The call has its effect or not, and is never answered.
    Hang {
        applied: bool,
    },
}

#[derive(Default)]
pub(crate) struct World {
    pub(crate) posts: Vec<Post>,
    pub(crate) calls: Vec<(String, Value, Instant)>,
    /// What only its user is shown.
    pub(crate) whispers: Vec<String>,
    /// The calls that were refused for their rate.
    pub(crate) throttled: usize,
    /// Each with its type, by its id.
    pub(crate) files: BTreeMap<String, (&'static str, Vec<u8>)>,
    /// What `auth.test` gives, if not all.
    pub(crate) scopes: Option<&'static str>,
    pub(crate) webhook: String,
    pub(crate) sockets: slack::Sockets,
    /// How many faults have struck.
    pub(crate) struck: usize,
    pub(crate) polls: usize,
    pub(crate) conflicts: usize,
    url: String,
    server: String,
    /// For each method, what its next calls meet.
    faults: BTreeMap<String, VecDeque<Option<Fault>>>,
    /// The events that have not been acknowledged.
    queue: VecDeque<(u64, Value)>,
    rates: BTreeMap<String, Vec<Instant>>,
    rejections: Vec<String>,
    count: u64,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<World>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

pub(crate) struct Platform {
    pub(crate) transport: Transport,
    pub(crate) url: String,
    /// The channel's.
    pub(crate) name: String,
    shared: Shared,
    server: ServerHandle,
    _sender: AbortOnDropHandle<()>,
}

impl Transport {
    pub(crate) fn is_slack(self) -> bool {
        matches!(self, Self::SlackWebhook | Self::SlackSocket)
    }
}

impl Platform {
    pub(crate) fn start(transport: Transport) -> Self {
        Self::named(transport, if transport.is_slack() { "slack" } else { "telegram" })
    }

    pub(crate) fn named(transport: Transport, name: &str) -> Self {
        let (shared, listener) = (Shared::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        shared.lock().url.clone_from(&url);
        let data = web::Data::new((shared.clone(), transport));
        let app = move || {
            App::new()
                .app_data(data.clone())
                .app_data(web::PayloadConfig::new(50 << 20))
                .default_service(web::to(wire::handle))
        };
        let server = HttpServer::new(app)
            .workers(1)
            .keep_alive(actix_web::http::KeepAlive::Os)
            .h1_allow_half_closed(false)
            .disable_signals()
            .listen(listener)
            .unwrap()
            .run();
        let handle = server.handle();
        tokio::spawn(server);
        let sender = match transport {
            Transport::SlackSocket => tokio::spawn(slack::serve_sockets(shared.clone())),
            Transport::TelegramPolling => tokio::spawn(async {}),
            Transport::SlackWebhook | Transport::TelegramWebhook => {
                tokio::spawn(wire::send_webhooks(shared.clone(), transport))
            }
        };
        Self {
            transport,
            url,
            name: name.to_owned(),
            shared,
            server: handle,
            _sender: AbortOnDropHandle::new(sender),
        }
    }

    /// Its entry under `channels`, with more keys. The credentials go into the site's environment.
    pub(crate) fn settings(&self, site: &mut Site, more: &str) -> String {
        site.set("SLACK_BOT", slack::BOT_TOKEN)
            .set("SLACK_APP", slack::APP_TOKEN)
            .set("SLACK_SIGNING", slack::SIGNING_SECRET);
        site.set("TELEGRAM_BOT", telegram::TOKEN).set("TELEGRAM_HOOK", telegram::WEBHOOK_SECRET);
        let slack =
            format!("kind: slack, apiUrl: '{}/api', botToken: '${{env.SLACK_BOT}}'", self.url);
        let users = "{ 1: ana@example.com, 2: ben@example.com, 3: cai@example.com }";
        let telegram = format!(
            "kind: telegram, apiUrl: '{}', botToken: '${{env.TELEGRAM_BOT}}', users: {users}",
            self.url
        );
        let keys = match self.transport {
            Transport::SlackWebhook => slack + ", signingSecret: '${env.SLACK_SIGNING}'",
            Transport::SlackSocket => slack + ", appToken: '${env.SLACK_APP}'",
            Transport::TelegramWebhook => {
                site.set("DISPATCHD_PUBLIC_URL", "https://bot.example");
                telegram + ", webhookSecret: '${env.TELEGRAM_HOOK}'"
            }
            Transport::TelegramPolling => telegram,
        };
        format!("{}: {{ {keys}, {more} }}", self.name)
    }

    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.shared.lock()
    }

    /// Webhooks go to this server from now on, as if it stood behind the public address.
    pub(crate) fn aim_at(&self, server: &Server) {
        self.world().server = format!("{}/channels/{}/webhook", server.url, self.name);
    }

    /// The next call of `method`, after `after` that go well, meets this.
    pub(crate) fn will_fail(&self, method: &str, after: usize, fault: Fault) {
        self.world()
            .faults
            .entry(method.to_owned())
            .or_default()
            .extend(vec![None; after].into_iter().chain([Some(fault)]));
    }

    pub(crate) fn send(&self, event: Value) {
        let mut world = self.world();
        let number = world.next();
        world.queue.push_back((number, event));
    }

    pub(crate) fn is_acknowledged(&self) -> bool {
        self.world().queue.is_empty()
    }

    /// A mention in the group. Gives its id.
    pub(crate) fn mention(&self, person: Person, text: &str) -> String {
        match self.transport.is_slack() {
            true => self.slack_mention(person, text, json!({})),
            false => self.telegram_say(
                person,
                telegram::GROUP,
                json!({ "text": format!("@{} {text}", telegram::BOT_NAME) }),
            ),
        }
    }

    /// A direct message, on Slack in the person's one thread with the bot.
    pub(crate) fn tell(&self, person: Person, text: &str) -> String {
        let chat = self.direct_chat(person);
        let root = self
            .world()
            .posts
            .iter()
            .find(|post| post.chat == chat && post.user.is_some())
            .map(|post| post.id.clone());
        match self.transport.is_slack() {
            true => self.slack_say(
                person,
                &chat,
                json!({ "text": slack::escaped(text), "thread_ts": root }),
            ),
            false => self.telegram_say(person, &chat, json!({ "text": text })),
        }
    }

    pub(crate) fn press(&self, person: Person, post: &Post, label: &str) {
        let (_, value) = post
            .buttons
            .iter()
            .find(|(has, _)| has == label)
            .unwrap_or_else(|| panic!("no {label} in {post:?}"));
        let number = self.world().next();
        self.send(match self.transport.is_slack() {
            true => slack::press(&self.url, person, post, value),
            false => telegram::press(number, person, post, value),
        });
    }

    pub(crate) fn group(&self) -> &'static str {
        if self.transport.is_slack() { slack::GROUP } else { telegram::GROUP }
    }

    pub(crate) fn direct_chat(&self, person: Person) -> String {
        format!("{}{}", if self.transport.is_slack() { "D" } else { "" }, person as u8)
    }

    /// What the bot has in a chat.
    pub(crate) fn replies(&self, chat: &str) -> Vec<Post> {
        self.world()
            .posts
            .iter()
            .filter(|post| post.user.is_none() && post.chat == chat)
            .cloned()
            .collect()
    }

    pub(crate) fn texts(&self, chat: &str) -> Vec<String> {
        self.replies(chat).into_iter().map(|post| post.text).collect()
    }

    pub(crate) fn showing(&self, chat: &str, phrase: &str) -> Option<Post> {
        self.replies(chat).into_iter().find(|post| post.text.contains(phrase))
    }

    pub(crate) async fn shows(&self, chat: &str, phrase: &str) -> Post {
        until(&format!("{chat} shows {phrase:?}"), async || self.showing(chat, phrase).is_some())
            .await;
        self.showing(chat, phrase).unwrap()
    }

    pub(crate) async fn whispers(&self, phrase: &str) {
        until(&format!("someone is told {phrase:?}"), async || {
            self.world().whispers.iter().any(|text| text.contains(phrase))
        })
        .await;
    }

    pub(crate) fn calls(&self, method: &str) -> Vec<Value> {
        self.world()
            .calls
            .iter()
            .filter(|(called, ..)| called == method)
            .map(|(_, arguments, _)| arguments.clone())
            .collect()
    }

    /// The method that posts a message.
    pub(crate) fn post_method(&self) -> &'static str {
        if self.transport.is_slack() { "chat.postMessage" } else { "sendMessage" }
    }
}

impl Drop for Platform {
    fn drop(&mut self) {
        drop(self.server.stop(false));
        let world = self.world();
        if std::thread::panicking() {
            let calls = world
                .calls
                .iter()
                .map(|(method, arguments, _)| format!("{method} {:.300}\n", arguments.to_string()));
            eprintln!(
                "{:?} was called with:\n{}Refused: {:?}",
                self.transport,
                String::from_iter(calls),
                world.rejections
            );
        } else {
            assert_eq!(
                world.rejections, [""; 0],
                "the platform was sent calls that the real one would refuse"
            );
        }
    }
}

impl World {
    fn next(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    /// Counts a call, unless `most` have come within `span`.
    fn has_room(&mut self, key: String, most: usize, span: Duration) -> bool {
        let times = self.rates.entry(key).or_default();
        times.retain(|time| time.elapsed() < span);
        let has_room = times.len() < most;
        times.extend(has_room.then(Instant::now));
        self.throttled += usize::from(!has_room);
        has_room
    }

    /// About one a second, with short bursts.
    fn chat_has_room(&mut self, chat: &str) -> bool {
        self.has_room(format!("in {chat}"), 6, Duration::from_millis(2500))
    }

    fn own_post(&mut self, chat: &str, id: &str) -> Option<&mut Post> {
        self.posts.iter_mut().find(|post| post.user.is_none() && post.chat == chat && post.id == id)
    }
}

/// How often the fakes look for something to send.
const TICK: Duration = Duration::from_millis(15);

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(otherwise)
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string's text, or a number's.
fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn without_nulls(mut value: Value) -> Value {
    value.as_object_mut().unwrap().retain(|_, field| !field.is_null());
    value
}
