//! A caller of the HTTP interface that shares no code with the server.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use super::{ADMIN_TOKEN, METRICS_TOKEN, SECRET, merged, unique, until};

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    pub(crate) url: String,
    token: Option<String>,
}

pub(crate) fn message(text: &str) -> Value {
    json!({ "messageId": unique(), "role": "ROLE_USER", "parts": [{ "text": text }] })
}

pub(crate) fn message_in(context: &str, text: &str) -> Value {
    let mut message = message(text);
    message["contextId"] = context.into();
    message
}

pub(crate) fn message_to(task: &Value, text: &str) -> Value {
    merged(message(text), json!({ "taskId": task["id"] }))
}

/// The data parts of one kind in the status of a task that must be waiting for a person.
#[track_caller]
pub(crate) fn waits(task: &Value, kind: &str) -> Vec<Value> {
    assert_eq!(
        state(task),
        if kind == "signIn" { "AUTH_REQUIRED" } else { "INPUT_REQUIRED" },
        "{task}"
    );
    let parts = task["status"]["message"]["parts"].as_array().unwrap();
    parts.iter().filter_map(|part| part["data"].get(kind).cloned()).collect()
}

pub(crate) fn id(thing: &Value) -> &str {
    thing["id"].as_str().unwrap_or_else(|| panic!("it has no id: {thing}"))
}

pub(crate) fn state(task: &Value) -> &str {
    task["status"]["state"]
        .as_str()
        .unwrap_or_else(|| panic!("not a task: {task}"))
        .trim_start_matches("TASK_STATE_")
}

pub(crate) fn said(task: &Value) -> &str {
    task["status"]["message"]["parts"][0]["text"]
        .as_str()
        .unwrap_or_else(|| panic!("it says nothing: {task}"))
}

#[track_caller]
pub(crate) fn answer(task: &Value) -> &str {
    assert_eq!(state(task), "COMPLETED", "{task}");
    assert_eq!(task["artifacts"][0]["parts"][0]["text"], said(task));
    said(task)
}

pub(crate) fn jwt(mut claims: Value, secret: &str) -> String {
    let in_an_hour = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() + 3600;
    claims.as_object_mut().unwrap().entry("exp").or_insert(in_an_hour.into());
    let key = jsonwebtoken::EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&jsonwebtoken::Header::default(), &claims, &key).unwrap()
}

/// The status, and the body as JSON.
pub(crate) async fn fetch(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), serde_json::from_slice(&response.bytes().await.unwrap()).unwrap())
}

impl Client {
    pub(crate) fn new(url: &str) -> Self {
        #[expect(clippy::disallowed_methods, reason = "the tests' own client")]
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(Duration::from_secs(90))
            .build()
            .unwrap();
        Self { http, url: url.to_owned(), token: Some(ADMIN_TOKEN.to_owned()) }
    }

    pub(crate) fn with_token(&self, token: Option<&str>) -> Self {
        Self { token: token.map(str::to_owned), ..self.clone() }
    }

    pub(crate) fn member(&self, email: &str) -> Self {
        self.with_token(Some(&jwt(json!({ "sub": email }), SECRET)))
    }

    pub(crate) fn app(&self, app: &str) -> Self {
        Self { url: format!("{}/apps/{app}", self.url), ..self.clone() }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, |request, token| request.bearer_auth(token))
    }

    pub(crate) async fn get(&self, path: &str) -> (u16, Value) {
        fetch(self.request(Method::GET, path)).await
    }

    pub(crate) async fn metrics(&self) -> String {
        let response =
            self.with_token(Some(METRICS_TOKEN)).request(Method::GET, "/metrics").send().await;
        response.unwrap().error_for_status().unwrap().text().await.unwrap()
    }

    /// The value of one series, named as it is written but for `dispatchd_`.
    pub(crate) async fn metric(&self, series: &str) -> Option<f64> {
        let start = format!("dispatchd_{series} ");
        self.metrics()
            .await
            .lines()
            .find_map(|line| Some(line.strip_prefix(&start)?.parse().unwrap()))
    }

    pub(crate) async fn call(&self, action: &str, input: Value) -> (u16, Value) {
        fetch(self.request(Method::POST, &format!("/actions/{action}")).body(input.to_string()))
            .await
    }

    pub(crate) fn post_a2a(&self, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.request(Method::POST, "/a2a").header("a2a-version", "1.0").body(body)
    }

    pub(crate) fn rpc_request(&self, method: &str, params: Value) -> RequestBuilder {
        self.post_a2a(
            json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }).to_string(),
        )
    }

    /// The result, or the error.
    pub(crate) async fn rpc(&self, method: &str, params: Value) -> Value {
        let (_, response) = fetch(self.rpc_request(method, params)).await;
        response.get("result").unwrap_or(&response["error"]).clone()
    }

    /// Sends, waits for the end, and gives the task or the error.
    pub(crate) async fn send(&self, message: Value) -> Value {
        let result = self.rpc("SendMessage", json!({ "message": message })).await;
        result.get("task").unwrap_or(&result).clone()
    }

    pub(crate) async fn ask(&self, text: &str) -> Value {
        self.send(message(text)).await
    }

    /// Sends without waiting, and gives the task's id.
    pub(crate) async fn begin(&self, message: Value) -> Value {
        let result = self
            .rpc(
                "SendMessage",
                json!({ "message": message, "configuration": { "returnImmediately": true } }),
            )
            .await;
        assert!(result["task"]["id"].is_string(), "{result}");
        result["task"]["id"].clone()
    }

    pub(crate) async fn task(&self, id: &Value) -> Value {
        self.rpc("GetTask", json!({ "id": id })).await
    }

    pub(crate) async fn ended(&self, id: &Value) -> Value {
        let is_open =
            |task: &Value| matches!(state(task), "WORKING" | "INPUT_REQUIRED" | "AUTH_REQUIRED");
        until("the task ends", async || !is_open(&self.task(id).await)).await;
        self.task(id).await
    }

    /// Waits until the task waits for this many things.
    pub(crate) async fn paused(&self, id: &Value, count: usize) -> Value {
        let parts = |task: Value| task["status"]["message"]["parts"].as_array().map(Vec::len);
        until("the task is paused", async || parts(self.task(id).await) == Some(1 + count)).await;
        self.task(id).await
    }

    pub(crate) async fn decide(&self, approval: &Value, decision: &str) -> (u16, Value) {
        let request = self.request(Method::POST, &format!("/approvals/{}", id(approval)));
        fetch(request.body(json!({ "decision": decision, "note": "Noted." }).to_string())).await
    }

    pub(crate) async fn stream(&self, method: &str, params: Value) -> Stream {
        let response = self.rpc_request(method, params).send().await.unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Stream { response, buffer: Vec::new(), items: Vec::new() }
    }
}

pub(crate) struct Stream {
    response: Response,
    buffer: Vec<u8>,
    pub(crate) items: Vec<Value>,
}

impl Stream {
    /// Reads until `done`, or until the stream ends.
    pub(crate) async fn read_until(&mut self, done: impl Fn(&Self) -> bool) {
        while !done(self) {
            let Some(chunk) = self.response.chunk().await.unwrap() else { return };
            self.buffer.extend(chunk);
            while let Some(end) = self.buffer.windows(2).position(|pair| pair == b"\n\n") {
                let frame: Vec<_> = self.buffer.drain(..end + 2).collect();
                let data = frame
                    .strip_prefix(b"data: ")
                    .map(|data| serde_json::from_slice::<Value>(data).unwrap());
                self.items.extend(data.map(|response| response["result"].clone()));
            }
        }
    }

    /// Reads to the end, and gives the last status update.
    pub(crate) async fn finish(&mut self) -> Value {
        self.read_until(|_| false).await;
        self.items.last().unwrap()["statusUpdate"].clone()
    }

    /// The artifact so far, put together as the specification says.
    pub(crate) fn artifact(&self) -> String {
        self.items.iter().filter_map(|item| item.get("artifactUpdate")).fold(
            String::new(),
            |so_far, update| {
                let text = update["artifact"]["parts"][0]["text"].as_str().unwrap();
                if update["append"] == true { so_far + text } else { text.to_owned() }
            },
        )
    }
}
