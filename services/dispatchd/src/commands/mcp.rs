//! MCP on stdio. Each message is passed on to the server's HTTP interface, so the two cannot differ.

use std::{cell::RefCell, collections::HashMap};

use dispatchd_actions::mirrored_headers;
use dispatchd_domain::{Code, Error, Result};
use dispatchd_net::sensitive_header;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    sync::CancellationToken,
};

use crate::{
    cli::mcp::Mcp,
    client::{Client, MAX_REPLY_BYTES},
    output,
    server::Server,
    settings::Settings,
};

const AT_ONCE: usize = 64;
const MAX_LINE_BYTES: usize = 64 << 20;
const PARSE_ERROR: i32 = -32700;
const INTERNAL_ERROR: i32 = -32603;

struct Relay<'a> {
    client: Client,
    asked: &'a Mcp,
    /// That of the handshake, if there was one.
    version: RefCell<String>,
    /// Each tool's, from the last list.
    schemas: RefCell<HashMap<String, Value>>,
    /// By the request's id.
    open: RefCell<HashMap<String, CancellationToken>>,
}

pub(super) async fn run(settings: &Settings, asked: &Mcp) -> Result<()> {
    Server::shared(settings, async |server| {
        let (version, schemas, open) = Default::default();
        let relay = Relay { client: Client::of(server, settings)?, asked, version, schemas, open };
        let lines =
            FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_LINE_BYTES));
        let lines = lines
            .map_err(|error| Code::InvalidInput.because(format!("stdin cannot be read: {error}")));
        lines.try_for_each_concurrent(AT_ONCE, |line| relay.take(line)).await
    })
    .await
}

impl Relay<'_> {
    async fn take(&self, line: String) -> Result<()> {
        let message: Value = match serde_json::from_str(line.trim_start_matches('\u{feff}')) {
            _ if line.trim().is_empty() => return Ok(()),
            Ok(message) => message,
            Err(error) => return refuse(&Value::Null, PARSE_ERROR, &error.to_string()),
        };
        if message["method"] == "notifications/cancelled" {
            self.open
                .borrow()
                .get(&message["params"]["requestId"].to_string())
                .inspect(|request| request.cancel());
        }
        // The server keeps no session, so it has no use for any other notification.
        let Some(id) = message.get("id").filter(|_| message["method"].is_string()) else {
            return Ok(());
        };
        let cancel = self.open.borrow_mut().entry(id.to_string()).or_default().clone();
        let passed = cancel.run_until_cancelled(self.pass_on(&message)).await;
        self.open.borrow_mut().remove(&id.to_string());
        passed
            .and_then(Result::err)
            .map_or(Ok(()), |error| refuse(id, INTERNAL_ERROR, &error.message))
    }

    async fn pass_on(&self, message: &Value) -> Result<()> {
        let named = message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
        let version = named.map_or_else(
            || {
                if message["method"] == "initialize" {
                    String::new()
                } else {
                    self.version.borrow().clone()
                }
            },
            str::to_owned,
        );
        let schema = message["params"]["name"]
            .as_str()
            .and_then(|name| self.schemas.borrow().get(name).cloned());
        let path =
            Vec::from_iter(self.asked.app.iter().flat_map(|app| ["apps", app]).chain(["mcp"]));
        let mut request = self.client.request(&path, Some(message.to_string().into()))?;
        request.url.set_query(self.asked.full.then_some("catalog=full"));
        request.headers.extend(
            mirrored_headers(&version, message, &schema.unwrap_or_default())
                .iter()
                .filter_map(|(name, value)| sensitive_header(name, value)),
        );
        let mut answers = self.client.dispatch(request).await?.messages(MAX_REPLY_BYTES).boxed();
        while let Some(text) = answers.try_next().await? {
            let mut answer: Value = match serde_json::from_str(&text) {
                _ if text.is_empty() => continue,
                Ok(answer @ Value::Object(_)) => answer,
                Ok(_) | Err(_) => return Err(Code::Unreachable.because(text)),
            };
            if answer.get("jsonrpc").is_none() {
                return Err(serde_json::from_value::<Error>(answer["error"].take())
                    .unwrap_or_else(|_| Code::Unreachable.because(text)));
            }
            let is_last = answer.get("method").is_none();
            if is_last {
                answer["id"] = message["id"].clone();
                self.learn(&answer["result"]);
            }
            output::result(answer)?;
            if is_last {
                return Ok(());
            }
        }
        Err(Code::Unreachable.because("The server hung up before it answered."))
    }

    fn learn(&self, result: &Value) {
        result["protocolVersion"]
            .as_str()
            .inspect(|agreed| (*agreed).clone_into(&mut self.version.borrow_mut()));
        let tools = result["tools"].as_array().into_iter().flatten();
        self.schemas.borrow_mut().extend(tools.filter_map(|tool| {
            Some((tool["name"].as_str()?.to_owned(), tool["inputSchema"].clone()))
        }));
    }
}

fn refuse(id: &Value, code: i32, message: &str) -> Result<()> {
    output::result(
        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }),
    )
}
