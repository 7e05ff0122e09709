//! From any dialect to 1.0. What is malformed stays so, and is refused by whoever reads the result.

use dispatchd_domain::MessageId;
use serde_json::{Value, json};

use super::{Dialect, Fields, WRAPPED};
use crate::Method;

#[derive(Clone, Copy)]
pub(super) struct Lift(pub(super) Dialect);

impl Lift {
    pub(super) fn params(self, method: Method, params: Value) -> Value {
        let mut params = Fields::of(params);
        let (task, webhook) = resource(&mut params);
        match method {
            Method::Send | Method::Stream => self.send(params),
            Method::Get | Method::Cancel | Method::Subscribe => params.or("id", task),
            Method::SetWebhook => {
                let id = params.take("configId");
                let named =
                    if params.has("config") { params.take("config") } else { params.into() };
                named_webhook(named).set("taskId", task).or("id", id).or("id", webhook)
            }
            Method::GetWebhook | Method::ListWebhooks | Method::DeleteWebhook => params
                .rename("id", "taskId")
                .rename("pushNotificationConfigId", "id")
                .or("taskId", task)
                .or("id", webhook),
            Method::List | Method::Card | Method::Invoke => params,
        }
        .into()
    }

    /// Only what a client of ours reads.
    pub(super) fn result(self, method: Method, result: Value) -> Value {
        match method {
            Method::Send | Method::Stream | Method::Subscribe => self.item(result),
            Method::Get | Method::Cancel => self.task(result).into(),
            _ => result,
        }
    }

    /// `approvedActions` is dropped with all else that 1.0 does not have.
    fn send(self, mut params: Fields) -> Fields {
        let mut message = self.message(params.take("message"));
        let has_options = params.has("configuration");
        let mut options = Fields::of(params.take("configuration"));
        let returns_at_once = match self.0 {
            Dialect::Native => {
                message = message
                    .or("contextId", params.take("contextId"))
                    .or("messageId", params.take("idempotencyKey"))
                    .or("messageId", MessageId::generate().as_str());
                params.take("async") == true
            }
            // Protobuf leaves out `false`.
            Dialect::LegacyProto => has_options && options.take("blocking") != true,
            Dialect::Legacy | Dialect::Current => options.take("blocking") == false,
        };
        let options = options
            .rename("pushNotification", "taskPushNotificationConfig")
            .rename("pushNotificationConfig", "taskPushNotificationConfig")
            .map("taskPushNotificationConfig", webhook)
            .set("returnImmediately", returns_at_once);
        Fields::default()
            .set("message", message)
            .set("configuration", options)
            .set("metadata", params.take("metadata"))
    }

    fn item(self, item: Value) -> Value {
        let mut item = Fields::of(item);
        let wrapper = ["task", "message", "statusUpdate", "artifactUpdate"]
            .into_iter()
            .find(|name| item.has(name));
        let (name, inner) = match wrapper {
            Some(name) => (name, item.take(name)),
            None if item.has("artifact") => ("artifactUpdate", item.into()),
            None if item.has("role") => ("message", item.into()),
            None if item.has("id") => ("task", item.into()),
            None => ("statusUpdate", item.into()),
        };
        let inner = match name {
            "task" => self.task(inner),
            "message" => self.said(inner),
            _ => Fields::of(inner)
                .map("status", |status| self.status(status))
                .map("artifact", |artifact| self.artifact(artifact)),
        };
        json!({ name: Value::from(inner) })
    }

    fn task(self, task: Value) -> Fields {
        Fields::of(task)
            .or("contextId", "")
            .map("status", |status| self.status(status))
            .each("artifacts", |artifact| self.artifact(artifact))
            .each("history", |message| self.said(message))
    }

    fn status(self, status: Value) -> Fields {
        let state = |state: Value| {
            let name = state.as_str().unwrap_or_default().to_uppercase().replace('-', "_");
            let name = match name.trim_start_matches("TASK_STATE_") {
                "CANCELLED" => "CANCELED",
                "PROCESSING" => "WORKING",
                "UNKNOWN" => "UNSPECIFIED",
                name => name,
            };
            format!("TASK_STATE_{name}")
        };
        let mut status = Fields::of(status);
        // Servers of 0.3 write times with no zone, and nothing of ours reads them as times.
        status.take("timestamp");
        status.map("state", state).map("message", |message| self.said(message))
    }

    fn artifact(self, artifact: Value) -> Fields {
        let artifact = Fields::of(artifact).or("artifactId", "").or("parts", json!([]));
        artifact.each("parts", |part| self.part(part))
    }

    /// A message from a server, which is taken with whatever it lacks.
    fn said(self, message: Value) -> Fields {
        self.message(message).or("messageId", "").or("role", "ROLE_AGENT").or("parts", json!([]))
    }

    fn message(self, message: Value) -> Fields {
        let role = |role: Value| match role.as_str() {
            Some("user") => "ROLE_USER".into(),
            Some("agent") => "ROLE_AGENT".into(),
            _ => role,
        };
        let message = Fields::of(message).rename("content", "parts");
        message.map("role", role).each("parts", |part| self.part(part))
    }

    fn part(self, part: Value) -> Fields {
        let mut part = Fields::of(part);
        let mut file = Fields::of(part.take("file"));
        let names = [
            ("bytes", "raw"),
            ("fileWithBytes", "raw"),
            ("uri", "url"),
            ("fileWithUri", "url"),
            ("name", "filename"),
            ("mimeType", "mediaType"),
        ];
        part = names.into_iter().fold(part, |part, (old, new)| part.or(new, file.take(old)));
        if self.0 == Dialect::LegacyProto {
            part = part.map("data", |data| Fields::of(data).or("data", json!({})).take("data"));
        }
        if self.0 != Dialect::Current && part.get("metadata")[WRAPPED] == true {
            part.take("metadata");
            part = part.map("data", |data| Fields::of(data).take("value"));
        }
        part.take("kind");
        part.take("type");
        part
    }
}

/// The ids in a `name` or `parent` such as `tasks/1/pushNotificationConfigs/2`.
fn resource(fields: &mut Fields) -> (Option<String>, Option<String>) {
    let name = [fields.take("name"), fields.take("parent")];
    let Some(name) = name.iter().find_map(Value::as_str) else { return (None, None) };
    let name = name.strip_prefix("tasks/").unwrap_or(name);
    let (task, rest) = name.split_once("/pushNotificationConfigs").unwrap_or((name, ""));
    (Some(task.to_owned()), rest.strip_prefix('/').map(str::to_owned))
}

fn named_webhook(named: Value) -> Fields {
    let mut named = Fields::of(named);
    let (task, id) = resource(&mut named);
    let webhook = webhook(named.take("pushNotificationConfig"));
    webhook.set("taskId", named.take("taskId")).or("taskId", task).or("id", id)
}

fn webhook(webhook: Value) -> Fields {
    Fields::of(webhook).map("authentication", |authentication| {
        let mut authentication = Fields::of(authentication);
        let scheme = authentication.take("schemes")[0].clone();
        authentication.or("scheme", scheme)
    })
}
