//! What an agent is sent, in the shape that its own front ends send.

use dispatchd_domain::{Part, Principal, Source, text_of};
use dispatchd_workspace::StreamFormat;
use serde_json::{Value, json};

use super::{Deed, Wait};

pub struct Talk<'a> {
    pub thread: &'a str,
    /// The same whenever this exchange is repeated.
    pub run: &'a str,
    pub principal: &'a Principal,
    pub messages: Vec<Said>,
    /// How many of them have come since it last spoke.
    pub unheard: usize,
    /// Those of this turn so far, if a person has just settled what it waited for. One that waited has their word as its result.
    pub deeds: &'a [Deed],
}

pub enum Said {
    User(Vec<Part>),
    Assistant(String),
}

impl Talk<'_> {
    pub(super) fn request(&self, format: StreamFormat) -> Value {
        let user = json!({ "email": self.principal.subject, "org": self.principal.org });
        match format {
            StreamFormat::AgUi => self.ag_ui(&user),
            StreamFormat::VercelAi => self.vercel(&user),
            StreamFormat::OpenaiResponses => self.responses(),
            StreamFormat::Plain | StreamFormat::OpenaiAgents | StreamFormat::ClaudeAgent => {
                self.plain(&user)
            }
        }
    }

    fn plain(&self, user: &Value) -> Value {
        let messages = self.each(|id, role, text, images| {
            let images = images.into_iter().map(|(_, url)| json!({ "type": "image", "data": url }));
            json!({ "id": id, "role": role, "content": Value::from_iter([json!({ "type": "text", "text": text })].into_iter().chain(images)) })
        });
        let approvals = Vec::from_iter(self.waits().map(|(_, id, word)| match word {
            Ok(_) => json!({ "id": id, "approved": true }),
            Err(reason) => json!({ "id": id, "approved": false, "reason": reason }),
        }));
        let decision = match approvals.is_empty() {
            true => None,
            false if self.waits().any(|(.., word)| word.is_err()) => {
                Some("Denied. Do not run the requested action.")
            }
            false => Some("Approved. Go ahead and run the requested action."),
        };
        let news = self.messages[self.messages.len().saturating_sub(self.unheard)..]
            .iter()
            .filter_map(|said| match said {
                Said::User(parts) => Some(words(parts)),
                Said::Assistant(_) => None,
            });
        let prompt =
            Vec::from_iter(decision.map(str::to_owned).into_iter().chain(news)).join("\n\n");
        json!({ "sessionId": self.thread, "threadId": self.thread, "turnId": self.run, "prompt": prompt, "messages": messages, "approvals": approvals, "user": user })
    }

    fn ag_ui(&self, user: &Value) -> Value {
        let mut messages = self.each(|id, role, text, images| {
            let image = |(kind, url): (&str, String)| match url.split_once(";base64,") {
                Some((_, data)) => json!({ "type": "image", "source": { "type": "data", "value": data, "mimeType": kind } }),
                None => json!({ "type": "image", "source": { "type": "url", "value": url } }),
            };
            let content = if images.is_empty() { text.into() } else { Value::from_iter([json!({ "type": "text", "text": text })].into_iter().chain(images.into_iter().map(image))) };
            json!({ "id": id, "role": role, "content": content })
        });
        for deed in self.deeds.iter().filter(|deed| !matches!(&deed.wait, Some(Wait::Approval(id) | Wait::Answer(id)) if *id == deed.id)) {
            let call = json!({ "id": deed.id, "type": "function", "function": { "name": deed.name, "arguments": deed.input.to_string() } });
            messages.push(json!({ "id": format!("call-{}", deed.id), "role": "assistant", "toolCalls": [call] }));
            if let (Some(Ok(said) | Err(said)), None) = (&deed.result, &deed.wait) {
                messages.push(json!({ "id": format!("result-{}", deed.id), "role": "tool", "toolCallId": deed.id, "content": said }));
            }
        }
        let resume = self.waits().map(|(deed, id, word)| {
            let payload = match (&deed.wait, word) {
                (Some(Wait::Answer(_)), Ok(answer)) => answer.into(),
                (_, word) => json!({ "approved": word.is_ok() }),
            };
            json!({ "interruptId": id, "status": "resolved", "payload": payload })
        });
        let mut request = json!({ "threadId": self.thread, "runId": self.run, "messages": messages, "tools": [], "context": [], "state": {}, "forwardedProps": { "user": user } });
        if self.waits().next().is_some() {
            request["resume"] = resume.collect();
        }
        request
    }

    fn vercel(&self, user: &Value) -> Value {
        let mut messages = self.each(|id, role, text, images| {
            let images = images.into_iter().map(|(kind, url)| json!({ "type": "file", "mediaType": kind, "url": url }));
            json!({ "id": id, "role": role, "parts": Value::from_iter([json!({ "type": "text", "text": text })].into_iter().chain(images)) })
        });
        let part = |deed: &Deed| {
            let mut part = json!({ "type": format!("tool-{}", deed.name), "toolCallId": deed.id, "input": deed.input });
            match (&deed.wait, &deed.result) {
                (Some(Wait::Approval(approval @ Value::Object(_))), word) => {
                    (part["state"], part["approval"]) =
                        ("approval-responded".into(), approval.clone());
                    part["approval"]["approved"] = matches!(word, Some(Ok(_))).into();
                }
                (_, Some(Ok(output))) => {
                    (part["state"], part["output"]) = ("output-available".into(), json!(output))
                }
                (_, result) => {
                    (part["state"], part["errorText"]) = (
                        "output-error".into(),
                        json!(result.clone().and_then(Result::err).unwrap_or_default()),
                    )
                }
            }
            part
        };
        if !self.deeds.is_empty() {
            messages.push(json!({ "id": self.run, "role": "assistant", "parts": Value::from_iter(self.deeds.iter().map(part)) }));
        }
        json!({ "id": self.thread, "trigger": "submit-message", "messages": messages, "user": user })
    }

    fn responses(&self) -> Value {
        let mut input = self.each(|_, role, text, images| {
            let is_plain = images.is_empty();
            let images = images.into_iter().map(
                |(_, url)| json!({ "type": "input_image", "image_url": url, "detail": "auto" }),
            );
            let content = if is_plain {
                text.into()
            } else {
                Value::from_iter(
                    [json!({ "type": "input_text", "text": text })].into_iter().chain(images),
                )
            };
            json!({ "role": role, "content": content })
        });
        for deed in self.deeds.iter().filter(|deed| deed.wait.is_none()) {
            let output = deed.result.clone().map(|(Ok(said) | Err(said))| said);
            input.push(json!({ "type": "function_call", "call_id": deed.id, "name": deed.name, "arguments": deed.input.to_string() }));
            input.push(json!({ "type": "function_call_output", "call_id": deed.id, "output": output.unwrap_or_default() }));
        }
        for (deed, asked, word) in self.waits() {
            input.push(json!({ "type": "mcp_approval_request", "id": asked["id"], "server_label": asked["server_label"], "name": deed.name, "arguments": deed.input.to_string() }));
            input.push(json!({ "type": "mcp_approval_response", "approval_request_id": asked["id"], "approve": word.is_ok() }));
        }
        json!({ "input": input, "stream": true })
    }

    /// `shape` takes a message's id, role and text, and the type and the address of each of its images.
    fn each(
        &self,
        shape: impl Fn(String, &str, String, Vec<(&str, String)>) -> Value,
    ) -> Vec<Value> {
        let one = |(place, said): (usize, &Said)| match said {
            Said::User(parts) => shape(
                format!("message-{place}"),
                "user",
                words(parts),
                parts.iter().filter_map(image).collect(),
            ),
            Said::Assistant(text) => {
                shape(format!("message-{place}"), "assistant", text.clone(), Vec::new())
            }
        };
        self.messages.iter().enumerate().map(one).collect()
    }

    /// Each that waited, with what it wants back and with the person's word.
    fn waits(&self) -> impl Iterator<Item = (&Deed, &Value, Result<&str, &str>)> {
        self.deeds.iter().filter_map(|deed| {
            let (Wait::Approval(wanted) | Wait::Answer(wanted)) = deed.wait.as_ref()?;
            Some((deed, wanted, deed.result.as_ref()?.as_deref().map_err(String::as_str)))
        })
    }
}

/// A file that is neither text nor an image is only named.
fn words(parts: &[Part]) -> String {
    let words = parts.iter().filter_map(|part| match part {
        Part::Image { .. } | Part::File { is_read: true, .. } => None,
        Part::File { file, .. } => {
            Some(format!("[The file {:?} was attached, and could not be passed on.]", file.name))
        }
        Part::Text(_) | Part::Data(_) => Some(text_of(std::slice::from_ref(part))),
    });
    Vec::from_iter(words).join("\n")
}

fn image(part: &Part) -> Option<(&str, String)> {
    match part {
        Part::Image { media_type, source: Source::Base64(data) } => {
            Some((media_type, format!("data:{media_type};base64,{data}")))
        }
        Part::Image { media_type, source: Source::Url(url) } => Some((media_type, url.clone())),
        Part::Text(_) | Part::Data(_) | Part::File { .. } => None,
    }
}
