//! A model at the wire, in four formats, that rejects what each real API rejects. It is also the
//! service that actions call.
//!
//! With no [`Act`] queued it follows the user's message, line by line: `call TOOL JSON`,
//! `ask APP MESSAGE` and `spawn PROFILE TASK` are tool calls, whose results it then repeats. `detach`
//! is `spawn` in the background, and the profile `-` is none. Anything else it echoes.

mod anthropic;
mod chat;
mod gemini;
mod responses;
mod service;

use std::{
    collections::VecDeque,
    convert::Infallible,
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard},
};

use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer, dev::ServerHandle, http::StatusCode, web,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

pub(crate) const KEY: &str = "sk-key-of-the-fake-model";
pub(crate) const PROVIDERS: [&str; 5] =
    ["anthropic", "openai", "gemini", "ollama", "openai-compatible"];

#[derive(Clone, Debug)]
pub(crate) enum Act {
    /// Do what the message says.
    Follow,
    /// Tools, each with the text of its arguments.
    Call(Vec<(String, String)>),
    Say(String),
    /// Say the first half, and the rest once the gate is open.
    SayHalf(&'static str),
    /// Call a tool, once the gate is open.
    HeldCall(&'static str),
    /// Say the first half, and close the stream.
    BreakOff(&'static str),
    Fail(u16, Vec<(&'static str, &'static str)>, Value),
    /// Exactly these events.
    Raw(Vec<Value>),
}

impl Act {
    pub(crate) fn call(tool: &str, input: Value) -> Self {
        Self::Call(vec![(tool.to_owned(), input.to_string())])
    }
}

/// A request, in terms that are the same for every format.
#[derive(Clone, Debug, Default)]
pub(crate) struct Seen {
    pub(crate) instructions: String,
    pub(crate) tools: Vec<String>,
    pub(crate) asked: Vec<String>,
    /// The results since the last user message.
    pub(crate) results: Vec<String>,
    pub(crate) body: Value,
}

impl Seen {
    pub(crate) fn is_summary(&self) -> bool {
        self.instructions.starts_with("Summarize")
    }

    fn user(&mut self, text: String) {
        self.asked.push(text);
        self.results.clear();
    }
}

/// What the model says: text in two halves, or calls.
struct Turn {
    halves: [String; 2],
    calls: Vec<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Record {
    acts: VecDeque<Act>,
    pub(crate) seen: Vec<Seen>,
    pub(crate) seen_at: Vec<std::time::Instant>,
    pub(crate) rejections: Vec<String>,
    pub(crate) tool_requests: Vec<Value>,
    /// A request with more bytes than this is told that it has overflowed the window.
    pub(crate) window: Option<usize>,
    pub(crate) overflows: usize,
    /// Streams whose client hung up before their end.
    pub(crate) hang_ups: usize,
    /// How long each reply and each action takes.
    pub(crate) latency: std::time::Duration,
}

struct Shared {
    record: Mutex<Record>,
    gate: watch::Sender<bool>,
}

pub(crate) struct Fake {
    pub(crate) url: String,
    shared: Arc<Shared>,
    server: ServerHandle,
}

impl Fake {
    pub(crate) fn start() -> Self {
        let shared = Arc::new(Shared { record: Mutex::default(), gate: watch::Sender::new(false) });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let data = web::Data::from(shared.clone());
        let app = move || {
            let app = App::new().app_data(data.clone()).app_data(web::PayloadConfig::new(64 << 20));
            app.route("/tool/{kind}{rest:.*}", web::route().to(service::handle))
                .default_service(web::to(model))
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
        Self { url, shared, server: handle }
    }

    pub(crate) fn will(&self, acts: impl IntoIterator<Item = Act>) {
        self.record().acts.extend(acts);
    }

    pub(crate) fn record(&self) -> MutexGuard<'_, Record> {
        self.shared.record.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub(crate) fn last(&self) -> Seen {
        self.record().seen.last().unwrap().clone()
    }

    /// How often an action's request has arrived.
    pub(crate) fn runs(&self, action: &str) -> usize {
        self.record()
            .tool_requests
            .iter()
            .filter(|request| request["path"].as_str().unwrap().ends_with(&format!("/{action}")))
            .count()
    }

    /// The bearer token of the last action's request.
    pub(crate) fn bearer(&self) -> String {
        let record = self.record();
        let header = &record.tool_requests.last().unwrap()["headers"]["authorization"];
        header.as_str().unwrap().trim_start_matches("Bearer ").to_owned()
    }

    pub(crate) async fn sees_runs(&self, action: &str, count: usize) {
        super::until(&format!("{action} has run {count} times"), async || {
            self.runs(action) >= count
        })
        .await;
    }

    pub(crate) async fn sees_prompts(&self, count: usize) {
        super::until(&format!("the model has been called {count} times"), async || {
            self.record().seen.len() >= count
        })
        .await;
    }

    /// Lets held replies and held tools go on.
    pub(crate) fn open_gate(&self) {
        self.shared.gate.send_replace(true);
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        drop(self.server.stop(false));
        if !std::thread::panicking() {
            assert_eq!(
                self.record().rejections,
                [""; 0],
                "the model was sent requests that a real one would refuse"
            );
        }
    }
}

impl Shared {
    async fn takes_its_time(&self) {
        let latency = self.record.lock().unwrap().latency;
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
    }

    async fn gate_opens(&self) {
        self.gate.subscribe().wait_for(|open| *open).await.unwrap();
    }
}

type Format =
    (fn(&HttpRequest, &Value) -> Result<Seen, String>, fn(&Seen, &Turn) -> [Vec<Value>; 2]);

async fn model(shared: web::Data<Shared>, request: HttpRequest, body: web::Bytes) -> HttpResponse {
    let (read, write): Format = match request.path() {
        "/v1/messages" => (anthropic::read, anthropic::write),
        "/v1/responses" => (responses::read, responses::write),
        "/v1beta/models/fake:streamGenerateContent" => (gemini::read, gemini::write),
        "/chat/completions" | "/v1/chat/completions" => (chat::read, chat::write),
        _ => {
            return HttpResponse::NotFound()
                .json(json!({ "error": { "message": "no such route" } }));
        }
    };
    let mut record = shared.record.lock().unwrap();
    if record.window.is_some_and(|window| body.len() > window) {
        record.overflows += 1;
        let error = json!({ "type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum" });
        return HttpResponse::BadRequest().json(json!({ "error": error }));
    }
    let body: Value = serde_json::from_slice(&body).unwrap();
    let seen = match read(&request, &body) {
        Ok(seen) => Seen { body, ..seen },
        Err(message) => {
            record.rejections.push(message.clone());
            return HttpResponse::BadRequest()
                .json(json!({ "error": { "type": "invalid_request_error", "message": message } }));
        }
    };
    record.seen.push(seen.clone());
    record.seen_at.push(std::time::Instant::now());
    let act = match record.acts.pop_front() {
        Some(Act::Follow) | None => follow(&seen),
        Some(act) => act,
    };

    let say = |text: &str| {
        let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
        write(&seen, &Turn { halves: [first.to_owned(), second.to_owned()], calls: Vec::new() })
    };
    let [first, second] = match &act {
        Act::Follow => unreachable!(),
        Act::Call(calls) => {
            write(&seen, &Turn { halves: Default::default(), calls: calls.clone() })
        }
        Act::HeldCall(tool) => write(
            &seen,
            &Turn {
                halves: Default::default(),
                calls: vec![((*tool).to_owned(), "{}".to_owned())],
            },
        ),
        Act::Say(text) => say(text),
        Act::SayHalf(text) => say(text),
        Act::BreakOff(text) => [say(text)[0].clone(), Vec::new()],
        Act::Raw(events) => [events.clone(), Vec::new()],
        Act::Fail(status, headers, body) => {
            let mut response = HttpResponse::build(StatusCode::from_u16(*status).unwrap());
            return headers
                .iter()
                .fold(&mut response, |response, header| response.insert_header(*header))
                .json(body);
        }
    };
    drop(record);
    let shared = shared.into_inner();
    let rest = stream::once(async move {
        if matches!(act, Act::SayHalf(_) | Act::HeldCall(_)) {
            let mut held = Held(Some(shared.clone()));
            shared.gate_opens().await;
            held.0 = None;
        }
        shared.takes_its_time().await;
        frames(&second)
    });
    HttpResponse::Ok()
        .content_type("text/event-stream")
        .streaming(frames(&first).chain(rest.flatten()))
}

/// A stream that waits at the gate.
struct Held(Option<Arc<Shared>>);

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(Ok(mut record)) = self.0.as_ref().map(|shared| shared.record.lock()) {
            record.hang_ups += 1;
        }
    }
}

/// Small chunks of an odd size, which split lines and characters.
fn frames(events: &[Value]) -> impl futures::Stream<Item = Result<web::Bytes, Infallible>> + use<> {
    let frame = |event: &Value| {
        let name =
            event["type"].as_str().map(|name| format!("event: {name}\r\n")).unwrap_or_default();
        format!(
            "{name}data: {}\r\n\r\n",
            event.as_str().map_or_else(|| event.to_string(), str::to_owned)
        )
    };
    let bytes: String = events.iter().map(frame).collect();
    stream::iter(
        bytes
            .as_bytes()
            .chunks(13.max(bytes.len() / 500))
            .map(|chunk| Ok(chunk.to_vec().into()))
            .collect::<Vec<_>>(),
    )
}

fn follow(seen: &Seen) -> Act {
    let asked = seen.asked.last().unwrap();
    let call = |line: &str| match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["call", tool] => Some((tool.to_owned(), "{}".to_owned())),
        ["call", tool, arguments] => Some((tool.to_owned(), arguments.to_owned())),
        ["ask", app, message] => {
            Some(("call-agent".to_owned(), json!({ "agent": app, "message": message }).to_string()))
        }
        [how @ ("spawn" | "detach"), profile, task] => {
            let agent = Some(profile).filter(|profile| *profile != "-");
            let input =
                json!({ "action": "spawn", "agent": agent, "task": task, "wait": how == "spawn" });
            Some(("agent-teams".to_owned(), input.to_string()))
        }
        _ => None,
    };
    let calls: Vec<_> = asked.lines().filter_map(call).collect();
    match () {
        () if seen.is_summary() => Act::Say(format!("a summary of {} bytes", asked.len())),
        () if !seen.results.is_empty() => Act::Say(format!("[{}]", seen.results.join(" | "))),
        () if calls.is_empty() => Act::Say(format!("echo: {asked}")),
        () => Act::Call(calls),
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.to_owned())
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The text of a string, or of a list of parts.
fn texts(content: &Value) -> String {
    content.as_str().map_or_else(
        || {
            list(content)
                .iter()
                .filter_map(|part| part["text"].as_str())
                .collect::<Vec<_>>()
                .join("\n")
        },
        str::to_owned,
    )
}

fn only_keys(value: &Value, known: &[&str]) -> Result<(), String> {
    let stranger =
        value.as_object().into_iter().flatten().find(|(key, _)| !known.contains(&key.as_str()));
    stranger.map_or(Ok(()), |(key, _)| Err(format!("unknown field {key}")))
}

fn is_name(name: &str, max: usize) -> bool {
    (1..=max).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// The tools' names, if they and their schemas are valid.
fn tool_names<'a>(
    tools: impl Iterator<Item = &'a Value>,
    schema: &str,
) -> Result<Vec<String>, String> {
    let name = |tool: &Value| {
        require(
            is_name(&text(&tool["name"]), 64) && tool[schema]["type"] == "object",
            "invalid tool",
        )
        .map(|()| text(&tool["name"]))
    };
    tools.map(name).collect()
}

fn is_json_object(arguments: &Value) -> bool {
    serde_json::from_str::<Value>(&text(arguments)).is_ok_and(|arguments| arguments.is_object())
}
