//! One exchange with an agent that runs elsewhere, in any of the formats that such agents stream.

mod account;
mod ag_ui;
mod claude;
mod openai;
mod plain;
mod request;
mod vercel;

use dispatchd_domain::{Code, Redactor, Result, abridge};
use dispatchd_net::{HeaderMap, HeaderValue, Http, Request, header, within};
use dispatchd_workspace::{Runtime, StreamFormat};
use futures::StreamExt;
use serde_json::Value;

pub use self::{
    account::{Account, Deed, News, Wait},
    request::{Said, Talk},
};

const MAX_REFUSAL_BYTES: usize = 64 << 10;

pub struct Exchange<'a> {
    pub http: &'a Http,
    pub runtime: &'a Runtime,
    pub headers: HeaderMap,
    pub redactor: &'a Redactor,
    pub max_bytes: usize,
}

impl Exchange<'_> {
    /// Whatever goes wrong, the account has all that came before it.
    pub async fn run(self, talk: &Talk<'_>, hear: &mut (dyn FnMut(News<'_>) + Send)) -> Account {
        let (mut account, redactor, timeout) =
            (Account::after(talk.deeds), self.redactor, self.runtime.timeout);
        if let Err(error) =
            within(timeout, "it", self.read(talk, &mut account, hear)).await.flatten()
        {
            account.fail(&error.message);
        }
        account.close(redactor)
    }

    async fn read(
        self,
        talk: &Talk<'_>,
        account: &mut Account,
        hear: &mut (dyn FnMut(News<'_>) + Send),
    ) -> Result<()> {
        let Self { http, runtime, max_bytes, .. } = self;
        let mut body = talk.request(runtime.format);
        runtime.body.iter().for_each(|(key, value)| body[key] = value.clone());
        let mut request = Request::post_json(runtime.url.clone(), &body);
        request.headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("text/event-stream, application/x-ndjson, application/json"),
        );
        request.headers.extend(self.headers);

        let response = http.send(request).await.map_err(|unsent| unsent.error)?;
        let status = response.status();
        if !status.is_success() {
            let mut said =
                String::from_utf8_lossy(&response.bytes(MAX_REFUSAL_BYTES).await?).into_owned();
            self.redactor.text(&mut said);
            return Err(Code::RemoteFailed
                .because(format!("it answered {status}: {}", abridge(&said, 500))));
        }
        let is_whole = response
            .header("content-type")
            .is_some_and(|kind| kind.starts_with("application/json"));
        let mut messages = match is_whole || response.is_events() {
            true => response.messages(max_bytes).boxed(),
            false => response.lines(max_bytes).boxed(),
        };
        while !account.has_ended()
            && let Some(message) = messages.next().await
        {
            let mut message = message?;
            self.redactor.text(&mut message);
            take(runtime.format, &message, account);
            account.tell(hear);
        }
        // The Agents SDK has no event for the end.
        if is_whole || runtime.format == StreamFormat::OpenaiAgents {
            account.let_end();
        }
        account.run_out();
        Ok(())
    }
}

/// One event, a list of them, or a whole answer.
fn take(format: StreamFormat, message: &str, account: &mut Account) {
    let message = message.trim_start_matches('\u{feff}').trim();
    let message = message.strip_prefix("data:").unwrap_or(message).trim_start();
    let value = match serde_json::from_str::<Value>(message) {
        _ if message == "[DONE]" => return account.end(),
        _ if message.is_empty() || message.starts_with(':') || message.starts_with("event:") => {
            return;
        }
        Ok(value) => value,
        Err(_) => return account.unknown("text that is not JSON, or not its Content-Type"),
    };
    for event in value
        .get("events")
        .unwrap_or(&value)
        .as_array()
        .map_or(std::slice::from_ref(&value), Vec::as_slice)
    {
        if account.has_ended() {
            break;
        }
        let Some(kind) = event["type"].as_str() else {
            match event["text"].as_str().filter(|_| format == StreamFormat::Plain) {
                Some(text) => {
                    account.say("", text);
                    account.let_end();
                }
                None => account.unknown(&event.to_string()),
            }
            continue;
        };
        let is_known = match format {
            StreamFormat::Plain => plain::take(kind, event, account),
            StreamFormat::AgUi => ag_ui::take(kind, event, account),
            StreamFormat::VercelAi => vercel::take(kind, event, account),
            StreamFormat::OpenaiResponses => openai::take_response(kind, event, account),
            StreamFormat::OpenaiAgents => openai::take_agents(kind, event, account),
            StreamFormat::ClaudeAgent => claude::take(kind, event, account),
        };
        if !is_known {
            account.unknown(kind);
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, the text of a list of blocks, or else JSON.
fn words(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(blocks)
            if !blocks.is_empty()
                && blocks
                    .iter()
                    .all(|block| block["type"].is_string() && block["text"].is_string()) =>
        {
            Vec::from_iter(blocks.iter().map(|block| text(&block["text"]))).join("\n")
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn delta(format: StreamFormat, piece: &str) -> Value {
        match format {
            StreamFormat::Plain => {
                json!({ "type": "message-delta", "delta": { "type": "text", "text": piece } })
            }
            StreamFormat::AgUi => json!({ "type": "TEXT_MESSAGE_CHUNK", "delta": piece }),
            StreamFormat::VercelAi => json!({ "type": "text-delta", "delta": piece }),
            StreamFormat::OpenaiResponses => {
                json!({ "type": "response.output_text.delta", "delta": piece })
            }
            StreamFormat::OpenaiAgents => {
                json!({ "type": "raw_model_stream_event", "data": { "type": "output_text_delta", "delta": piece } })
            }
            StreamFormat::ClaudeAgent => {
                json!({ "type": "stream_event", "event": { "type": "content_block_delta", "delta": { "type": "text_delta", "text": piece } } })
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn text_is_kept_whole_among_any_other_messages(
            format in prop::sample::select(vec![StreamFormat::Plain, StreamFormat::AgUi, StreamFormat::VercelAi, StreamFormat::OpenaiResponses, StreamFormat::OpenaiAgents, StreamFormat::ClaudeAgent]),
            pieces in prop::collection::vec((r#"[aé"\\ ]{1,3}a"#, r#"|\[\]|7|\{|\{"type":"odd"\}|\{"type":3\}|: ping|\[\[\]\]"#), 1..20),
        ) {
            let mut account = Account::after(&[]);
            for (piece, noise) in &pieces {
                take(format, &delta(format, piece).to_string(), &mut account);
                take(format, noise, &mut account);
            }
            let account = account.close(&Redactor::default());
            prop_assert_eq!(account.answer, String::from_iter(pieces.iter().map(|(piece, _)| piece.as_str())).trim().to_owned());
            prop_assert!(account.failure.is_some());
        }
    }
}
