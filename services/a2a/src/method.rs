//! The operations, by each name that they have had.

use crate::Dialect;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    SetWebhook,
    GetWebhook,
    ListWebhooks,
    DeleteWebhook,
    Card,
    Invoke,
}

/// In 1.0, in 0.3's JSON-RPC and in 0.3's gRPC. An empty name is none.
#[rustfmt::skip]
const NAMES: [(Method, [&str; 3]); 12] = [
    (Method::Send, ["SendMessage", "message/send", "SendMessage"]),
    (Method::Stream, ["SendStreamingMessage", "message/stream", "SendStreamingMessage"]),
    (Method::Get, ["GetTask", "tasks/get", "GetTask"]),
    (Method::List, ["ListTasks", "", ""]),
    (Method::Cancel, ["CancelTask", "tasks/cancel", "CancelTask"]),
    (Method::Subscribe, ["SubscribeToTask", "tasks/resubscribe", "TaskSubscription"]),
    (Method::SetWebhook, ["CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set", "CreateTaskPushNotificationConfig"]),
    (Method::GetWebhook, ["GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get", "GetTaskPushNotificationConfig"]),
    (Method::ListWebhooks, ["ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list", "ListTaskPushNotificationConfig"]),
    (Method::DeleteWebhook, ["DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete", "DeleteTaskPushNotificationConfig"]),
    (Method::Card, ["GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard", "GetAgentCard"]),
    (Method::Invoke, ["", "actions/invoke", ""]),
];

impl Method {
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.into_iter().map(|(method, _)| method)
    }

    pub fn named(dialect: Dialect, name: &str) -> Option<Self> {
        Self::all().find(|method| !name.is_empty() && method.name(dialect) == name)
    }

    pub fn name(self, dialect: Dialect) -> &'static str {
        let (_, [current, legacy, legacy_proto]) = NAMES[self as usize];
        match dialect {
            Dialect::Current => current,
            Dialect::Legacy | Dialect::Native => legacy,
            Dialect::LegacyProto => legacy_proto,
        }
    }
}
