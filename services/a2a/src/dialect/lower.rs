//! From 1.0 to an older dialect.

use serde_json::{Value, json};

use super::{Dialect, Fields, WRAPPED};
use crate::Method;

#[derive(Clone, Copy)]
pub(crate) struct Lower(pub(crate) Dialect);

impl Lower {
    /// Only what a client of ours sends.
    pub(super) fn params(self, method: Method, params: Value) -> Value {
        let mut params = Fields::of(params);
        params.take("tenant");
        match method {
            Method::Send | Method::Stream => self.send(params).into(),
            Method::Get | Method::Cancel | Method::Subscribe if self.is_proto() => {
                params.map("id", |id| task_name(&id)).rename("id", "name").into()
            }
            Method::SetWebhook if self.is_proto() => {
                let (parent, id) = (task_name(params.get("taskId")), params.get("id").clone());
                let config = self.webhook(params.into());
                // Over HTTP, the JavaScript SDK takes the bare config and the Python SDK the whole request.
                Fields::of(config.clone())
                    .set("parent", parent)
                    .set("configId", id)
                    .set("config", config)
                    .into()
            }
            Method::SetWebhook => self.webhook(params.into()),
            _ => params.into(),
        }
    }

    pub(super) fn result(self, method: Method, result: Value) -> Option<Value> {
        Some(match method {
            Method::Send | Method::Stream | Method::Subscribe => self.item(result)?,
            Method::Get | Method::Cancel => self.task(result).into(),
            Method::SetWebhook | Method::GetWebhook => self.webhook(result),
            Method::ListWebhooks => {
                let mut list = Fields::of(result).each("configs", |config| self.webhook(config));
                if self.is_proto() { list.into() } else { list.take("configs") }
            }
            Method::DeleteWebhook if !self.is_proto() => Value::Null,
            Method::DeleteWebhook | Method::List | Method::Card | Method::Invoke => result,
        })
    }

    pub(crate) fn task(self, mut task: Value) -> Fields {
        let is_elsewhere_too = !self.is_proto() && task.get("artifacts").is_some();
        if let Some(Value::String(text)) =
            task.pointer_mut("/status/message/parts/0/text").filter(|_| is_elsewhere_too)
        {
            shorten(text);
        }
        self.tagged("task", task)
            .map("status", |status| self.status(status))
            .each("artifacts", |artifact| self.with_parts(Fields::of(artifact)))
            .each("history", |message| self.message(message))
    }

    fn is_proto(self) -> bool {
        self.0 == Dialect::LegacyProto
    }

    fn tagged(self, kind: &str, value: Value) -> Fields {
        Fields::of(value).set("kind", (!self.is_proto()).then_some(kind))
    }

    fn send(self, mut params: Fields) -> Fields {
        let mut options = Fields::of(params.take("configuration"));
        let returns_at_once = options.take("returnImmediately") == true;
        let mut message = self.message(params.take("message"));
        if self.0 != Dialect::Native {
            let options = options.set("blocking", !returns_at_once);
            return params.set("message", message).set("configuration", options);
        }
        // Each of its messages makes a new task.
        message.take("taskId");
        params
            .set("contextId", message.take("contextId"))
            .set("idempotencyKey", message.take("messageId"))
            .set("async", returns_at_once)
            .set("message", message)
    }

    fn item(self, item: Value) -> Option<Value> {
        let Value::Object(item) = item else { return None };
        let (name, inner) = item.into_iter().next()?;
        let inner = match (name.as_str(), self.0) {
            ("task", _) => self.task(inner),
            ("message", _) => self.message(inner),
            // Each item of its streams is a task.
            ("statusUpdate", Dialect::Native) => {
                self.task(Fields::of(inner).rename("taskId", "id").into())
            }
            (_, Dialect::Native) => return None,
            ("statusUpdate", _) => {
                let is_final = inner["status"]["state"] != "TASK_STATE_WORKING";
                let update = self.tagged("status-update", inner).set("final", is_final);
                update.map("status", |status| self.status(status))
            }
            _ => self
                .tagged("artifact-update", inner)
                .map("artifact", |artifact| self.with_parts(Fields::of(artifact))),
        };
        Some(if self.is_proto() { json!({ name: Value::from(inner) }) } else { inner.into() })
    }

    fn status(self, status: Value) -> Fields {
        let state = |state: Value| {
            let state = state.as_str().unwrap_or_default();
            match self.is_proto() {
                // Its clients have no such state, and would poll for ever.
                false if self.0 == Dialect::Native && state == "TASK_STATE_AUTH_REQUIRED" => {
                    "input-required".to_owned()
                }
                true => state.replace("CANCELED", "CANCELLED"),
                false => state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-"),
            }
        };
        Fields::of(status).map("state", state).map("message", |message| self.message(message))
    }

    fn message(self, message: Value) -> Fields {
        let message = self.with_parts(self.tagged("message", message));
        match self.is_proto() {
            true => message.rename("parts", "content"),
            false => message.map("role", |role| if role == "ROLE_USER" { "user" } else { "agent" }),
        }
    }

    fn with_parts(self, holder: Fields) -> Fields {
        holder.each("parts", |part| self.part(part))
    }

    fn part(self, part: Value) -> Fields {
        let (mut part, lowered) = (Fields::of(part), Fields::default());
        let (kind, lowered) = if part.has("text") {
            ("text", lowered.set("text", part.take("text")))
        } else if part.has("raw") || part.has("url") {
            let (bytes, uri) =
                if self.is_proto() { ("fileWithBytes", "fileWithUri") } else { ("bytes", "uri") };
            let names =
                [("raw", bytes), ("url", uri), ("filename", "name"), ("mediaType", "mimeType")];
            let file = names
                .into_iter()
                .fold(Fields::default(), |file, (new, old)| file.set(old, part.take(new)));
            ("file", lowered.set("file", file))
        } else {
            let (data, mark) = match part.take("data") {
                data @ Value::Object(_) => (data, None),
                other => (json!({ "value": other }), Some(json!({ WRAPPED: true }))),
            };
            let data = if self.is_proto() { json!({ "data": data }) } else { data };
            ("data", lowered.set("data", data).set("metadata", mark))
        };
        // Nothing in a `tasks/get` tells agent-native from 0.3, so a part has the tags of both.
        let kind = (!self.is_proto()).then_some(kind);
        lowered.set("kind", kind).set("type", kind)
    }

    fn webhook(self, webhook: Value) -> Value {
        let mut webhook = Fields::of(webhook).map("authentication", |authentication| {
            Fields::of(authentication).map("scheme", |scheme| [scheme]).rename("scheme", "schemes")
        });
        let task = webhook.take("taskId");
        let id = webhook.get("id").as_str().unwrap_or_default();
        let (key, place) = match self.is_proto() {
            true => ("name", format!("{}/pushNotificationConfigs/{id}", task_name(&task)).into()),
            false => ("taskId", task),
        };
        json!({ key: place, "pushNotificationConfig": Value::from(webhook) })
    }
}

/// agent-native takes a longer status message for an error, and its `tasks/get` looks like any of 0.3.
fn shorten(text: &mut String) {
    const MAX_UTF16_UNITS: usize = 32_768;
    const NOTE: &str = "\n\n[This is cut short. The artifact `answer` has all of it.]";
    let end_after = |most: usize| {
        let mut units = 0;
        let mut letters = text.char_indices();
        letters.find_map(|(at, letter)| {
            units += letter.len_utf16();
            (units > most).then_some(at)
        })
    };
    if let Some(end) = end_after(MAX_UTF16_UNITS).and(end_after(MAX_UTF16_UNITS - NOTE.len())) {
        text.replace_range(end.., NOTE);
    }
}

fn task_name(id: &Value) -> String {
    format!("tasks/{}", id.as_str().unwrap_or_default())
}
