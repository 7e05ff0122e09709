//! One exchange with a server at a time, whatever carries it.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use dispatchd_domain::Timestamp;
use futures::{StreamExt, stream::BoxStream};
use serde_json::{Value, json};

use super::{Fault, Interview, program::Program, web::Web};

/// The revision with no handshake.
pub(super) const MODERN: &str = "2026-07-28";
const NEWEST_WITH_A_HANDSHAKE: &str = "2025-11-25";
/// An older program may say nothing to a method that it does not know.
const DISCOVERY_WAIT: Duration = Duration::from_secs(5);
const UNSUPPORTED_VERSION: i64 = -32022;
const METHOD_NOT_FOUND: i64 = -32601;

/// The text of each message from the server.
pub(super) type Inbox = BoxStream<'static, Result<String, Fault>>;

pub(super) struct Line {
    pub(super) way: Way,
    pub(super) inbox: Inbox,
    /// Empty during the handshake.
    pub(super) version: String,
}

pub(super) enum Way {
    Web(Box<Web>),
    Program(Box<Program>),
}

impl Line {
    pub(super) fn is_modern(&self) -> bool {
        self.version == MODERN
    }

    /// Gives whether the server has the revision with no handshake.
    pub(super) async fn discover(&mut self) -> Result<bool, Fault> {
        MODERN.clone_into(&mut self.version);
        let wait = if matches!(self.way, Way::Program(_)) { DISCOVERY_WAIT } else { Duration::MAX };
        match tokio::time::timeout(wait, self.request("server/discover", json!({}))).await {
            Ok(Ok(about)) => Ok(dispatchd_net::lists(&about["supportedVersions"], MODERN)),
            Ok(Err(Fault::Refused(_, said))) => {
                Ok(serde_json::from_str::<Value>(&said).is_ok_and(|refusal| {
                    dispatchd_net::lists(&refusal["error"]["data"]["supported"], MODERN)
                }))
            }
            Err(_) => Ok(false),
            Ok(Err(fault)) => Err(fault),
        }
    }

    pub(super) async fn initialize(&mut self) -> Result<(), Fault> {
        self.version.clear();
        let hello = json!({ "protocolVersion": NEWEST_WITH_A_HANDSHAKE, "capabilities": capabilities(), "clientInfo": identity() });
        match self.request("initialize", hello).await {
            Ok(about) => about["protocolVersion"]
                .as_str()
                .filter(|version| *version != MODERN)
                .unwrap_or(NEWEST_WITH_A_HANDSHAKE)
                .clone_into(&mut self.version),
            // It was only slow to start.
            Err(Fault::Refused(UNSUPPORTED_VERSION, _)) if matches!(self.way, Way::Program(_)) => {
                MODERN.clone_into(&mut self.version);
                return Ok(());
            }
            Err(fault) => return Err(fault),
        }
        self.tell(json!({ "method": "notifications/initialized" })).await
    }

    pub(super) async fn request(&mut self, method: &str, params: Value) -> Result<Value, Fault> {
        let result = self.call(method, params, &Value::Null, &mut Interview::default()).await?;
        result.ok_or_else(|| Fault::Broken(format!("it asked a question in answer to {method}")))
    }

    /// Gives `None` if the server has put a question that `interview` has no answer to. The request is then given up.
    pub(super) async fn call(
        &mut self,
        method: &str,
        mut params: Value,
        schema: &Value,
        interview: &mut Interview,
    ) -> Result<Option<Value>, Fault> {
        // A session's calls run side by side, and a repeat by another process must not have the first one's id.
        static IDS: LazyLock<AtomicI64> =
            LazyLock::new(|| AtomicI64::new(Timestamp::now().0 % (1 << 30)));
        let id = IDS.fetch_add(1, Ordering::Relaxed);
        if self.is_modern() {
            params["_meta"] = json!({
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": capabilities(),
                "io.modelcontextprotocol/clientInfo": identity(),
            });
        }
        self.send(json!({ "id": id, "method": method, "params": params }), schema).await?;
        let mut questions = 0;
        loop {
            let mut message = self.receive().await?;
            let theirs = message["id"].clone();
            let reply = match message["method"].as_str() {
                None if theirs == id || (theirs.is_null() && message["jsonrpc"].is_string()) => {
                    return result_of(&mut message).map(Some);
                }
                _ if theirs.is_null() => continue,
                None => continue,
                Some("ping") => json!({ "id": theirs, "result": {} }),
                Some("elicitation/create") => {
                    questions += 1;
                    let Some(response) =
                        interview.respond(questions, &message["params"]).map_err(Fault::Broken)?
                    else {
                        return self.give_up(id, theirs).await.map(|()| None);
                    };
                    json!({ "id": theirs, "result": response })
                }
                Some(_) => {
                    json!({ "id": theirs, "error": { "code": METHOD_NOT_FOUND, "message": "This client does not offer that." } })
                }
            };
            self.tell(reply).await.map_err(Fault::during_the_call)?;
        }
    }

    /// With an error and not a refusal, on which a tool might go on and act.
    async fn give_up(&mut self, id: i64, question: Value) -> Result<(), Fault> {
        const REASON: &str = "The person is being asked. The call will be made again.";
        let error = json!({ "id": question, "error": { "code": -32000, "message": REASON } });
        self.tell(json!({ "method": "notifications/cancelled", "params": { "requestId": id, "reason": REASON } })).await.map_err(Fault::during_the_call)?;
        // A server that has dropped the call no longer knows its question.
        if self.tell(error).await.is_err() {
            tracing::debug!("an MCP server did not take the end of its question");
        }
        Ok(())
    }

    async fn tell(&mut self, message: Value) -> Result<(), Fault> {
        self.send(message, &Value::Null).await
    }

    async fn send(&mut self, mut message: Value, schema: &Value) -> Result<(), Fault> {
        message["jsonrpc"] = "2.0".into();
        match &mut self.way {
            Way::Program(program) => program.send(&message).await,
            Way::Web(web) => web
                .send(&message, &self.version, schema)
                .await
                .map(|answers| answers.into_iter().for_each(|inbox| self.inbox = inbox)),
        }
    }

    /// What is not a JSON object is skipped: a stream's opening event, or a program's stray output.
    async fn receive(&mut self) -> Result<Value, Fault> {
        while let Some(text) = self.inbox.next().await {
            if let Ok(message @ Value::Object(_)) = serde_json::from_str(&text?) {
                return Ok(message);
            }
        }
        Err(Fault::Broken(match &mut self.way {
            Way::Program(program) => program.last_words().await,
            Way::Web(_) => "its reply ended with no result".to_owned(),
        }))
    }
}

impl Fault {
    /// Nothing that goes wrong then says that the call has done nothing.
    pub(super) fn during_the_call(self) -> Self {
        Self::Broken("it stopped listening during the call".to_owned())
    }
}

fn result_of(response: &mut Value) -> Result<Value, Fault> {
    match response["result"].take() {
        result @ Value::Object(_) => Ok(result),
        _ => Err(Fault::Refused(
            response["error"]["code"].as_i64().unwrap_or_default(),
            response["error"]["message"].as_str().unwrap_or("no result").to_owned(),
        )),
    }
}

fn capabilities() -> Value {
    json!({ "elicitation": { "form": {}, "url": {} } })
}

fn identity() -> Value {
    json!({ "name": "dispatchd", "version": env!("CARGO_PKG_VERSION") })
}
