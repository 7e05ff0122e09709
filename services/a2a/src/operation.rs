//! What a request asks for, in our own terms.

use std::time::SystemTime;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use dispatchd_domain::{
    Code, ContextId, MessageId, Part, Result, TaskId, TaskState, Timestamp, Webhook, abridge,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Dialect, Form, History, Method, RpcError,
    message::{HOPS, parts_from_wire},
    webhook::webhook_from_wire,
};

const DEFAULT_PAGE_SIZE: i32 = 50;
const MAX_PAGE_SIZE: u16 = 100;
/// The key of the data part that calls an action.
const INVOKE: &str = "invokeAction";

/// A request that has been read, from any binding.
pub struct Asked {
    /// How to write its response.
    pub form: Form,
    /// The app, if the request names one.
    pub tenant: Option<String>,
    pub operation: Operation,
}

pub enum Operation {
    Send {
        submission: Submission,
        wait: bool,
        history: History,
    },
    Stream {
        submission: Submission,
        history: History,
    },
    Get {
        task: TaskId,
        history: History,
    },
    List(Listing),
    Cancel(TaskId),
    Subscribe(TaskId),
    SetWebhook(TaskId, Webhook),
    /// With no id, as 0.3 allows, it is the first.
    GetWebhook(TaskId, Option<String>),
    ListWebhooks {
        task: TaskId,
        after: Option<String>,
        page_size: usize,
    },
    DeleteWebhook(TaskId, String),
    Card,
    /// agent-native's call of an action that changes nothing.
    Invoke(Invocation),
}

/// A message. Of its metadata, only the count of hops is kept: the rest may hold a credential.
pub struct Submission {
    pub message: MessageId,
    pub context: Option<ContextId>,
    /// For a call of an action, its input as the one data part.
    pub parts: Vec<Part>,
    /// The action that it calls, with no model.
    pub action: Option<String>,
    /// The task that the sender means to go on with.
    pub continues: Option<TaskId>,
    pub hops: u32,
    pub webhook: Option<Webhook>,
}

#[derive(Deserialize)]
pub struct Invocation {
    #[serde(alias = "action")]
    pub name: String,
    #[serde(default = "no_input")]
    pub input: Value,
}

fn no_input() -> Value {
    json!({})
}

pub struct Listing {
    pub context: Option<ContextId>,
    /// `Some(None)` asks for a state that no task of ours is ever in.
    pub state: Option<Option<TaskState>>,
    pub updated_since: Option<Timestamp>,
    pub after: Option<PageToken>,
    pub page_size: u16,
    pub history: History,
    pub artifacts: bool,
}

/// The last task of a page.
#[derive(Debug, PartialEq)]
pub struct PageToken(pub Timestamp, pub TaskId);

impl PageToken {
    pub fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode(format!("{} {}", self.0.0, self.1))
    }

    fn decode(token: &str) -> Result<Self> {
        let decode = || {
            let text = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
            let (at, task) = text.split_once(' ')?;
            Some(Self(Timestamp(at.parse().ok()?), task.parse().ok()?))
        };
        decode().ok_or_else(|| {
            Code::InvalidInput.because("`pageToken` is not one that this server gave.")
        })
    }
}

impl Asked {
    /// `params` are those of 1.0.
    pub fn read(form: Form, params: Value) -> Result<Self, RpcError> {
        let tenant = given(params["tenant"].as_str().map(str::to_owned));
        Ok(Self { form, tenant, operation: Operation::read(form, params)? })
    }

    /// The app that it is for, given the one that its address names.
    pub fn app<'a>(&'a self, addressed: Option<&'a str>) -> Result<&'a str> {
        match (addressed, self.tenant.as_deref()) {
            (Some(addressed), Some(tenant)) if addressed != tenant => Err(Code::InvalidInput
                .because(format!(
                    "The `tenant` {:?} is not the app in the address.",
                    abridge(tenant, 80)
                ))),
            (addressed, tenant) => Ok(addressed.or(tenant).unwrap_or("dispatch")),
        }
    }
}

impl Operation {
    fn read(Form { dialect, method }: Form, params: Value) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Named {
            task_id: String,
            id: Option<String>,
        }
        Ok(match method {
            Method::Send | Method::Stream => {
                send(typed(params)?, dialect, method == Method::Stream)?
            }
            Method::Get => {
                let get: a2a::GetTaskRequest = typed(params)?;
                Self::Get { task: get.id.parse()?, history: History::read(get.history_length)? }
            }
            Method::List => Self::List(listing(typed(params)?)?),
            Method::Cancel => Self::Cancel(typed::<a2a::CancelTaskRequest>(params)?.id.parse()?),
            Method::Subscribe => {
                Self::Subscribe(typed::<a2a::SubscribeToTaskRequest>(params)?.id.parse()?)
            }
            Method::SetWebhook => {
                let config: a2a::TaskPushNotificationConfig = typed(params)?;
                Self::SetWebhook(config.task_id.parse()?, webhook_from_wire(config, dialect)?)
            }
            Method::GetWebhook => {
                let Named { task_id, id } = typed(params)?;
                Self::GetWebhook(task_id.parse()?, given(id))
            }
            Method::ListWebhooks => {
                let list: a2a::ListTaskPushNotificationConfigsRequest = typed(params)?;
                let size = list.page_size.and_then(|size| size.try_into().ok());
                Self::ListWebhooks {
                    task: list.task_id.parse()?,
                    after: given(list.page_token),
                    page_size: size.filter(|size| *size > 0).unwrap_or(usize::MAX),
                }
            }
            Method::DeleteWebhook => {
                let delete: a2a::DeleteTaskPushNotificationConfigRequest = typed(params)?;
                Self::DeleteWebhook(delete.task_id.parse()?, delete.id)
            }
            Method::Card => Self::Card,
            Method::Invoke => Self::Invoke(typed(params)?),
        })
    }
}

fn send(request: a2a::SendMessageRequest, dialect: Dialect, stream: bool) -> Result<Operation> {
    let a2a::SendMessageRequest { message, configuration, metadata, .. } = request;
    if message.role != a2a::Role::User {
        return Err(Code::InvalidInput.because("`message.role` must be the user's."));
    }
    let (history, returns_at_once, webhook) = configuration.map_or((None, None, None), |given| {
        (given.history_length, given.return_immediately, given.task_push_notification_config)
    });
    let hops =
        [metadata, message.metadata].into_iter().find_map(|given| given?.get(HOPS)?.as_f64());
    let mut submission = Submission {
        message: message.message_id.parse()?,
        context: given(message.context_id).map(|id| id.parse()).transpose()?,
        continues: given(message.task_id).map(|id| id.parse()).transpose()?,
        parts: parts_from_wire(message.parts)?,
        action: None,
        hops: hops.unwrap_or_default() as u32,
        webhook: webhook.map(|webhook| webhook_from_wire(webhook, dialect)).transpose()?,
    };
    if let Some(Invocation { name, input }) = invocation(&submission)? {
        (submission.action, submission.parts) = (Some(name), vec![Part::Data(input)]);
    }
    let history = History::read(history)?;
    Ok(match stream {
        true => Operation::Stream { submission, history },
        false => Operation::Send { submission, wait: returns_at_once != Some(true), history },
    })
}

fn invocation(
    Submission { parts, context, continues, .. }: &Submission,
) -> Result<Option<Invocation>> {
    let call = parts
        .iter()
        .find_map(|part| if let Part::Data(data) = part { data.get(INVOKE) } else { None });
    let Some(call) = call else { return Ok(None) };
    let invalid =
        |cause: &str| Code::InvalidInput.because(format!("`{INVOKE}` is not valid: {cause}."));
    if parts.len() > 1 || context.is_some() || continues.is_some() {
        return Err(invalid(
            "it must be the only part of a message that has no contextId and no taskId",
        ));
    }
    Invocation::deserialize(call)
        .map(Some)
        .map_err(|_| invalid("it must be an object with `name` and `input`"))
}

fn listing(list: a2a::ListTasksRequest) -> Result<Listing> {
    use a2a::TaskState as Wire;
    let page_size = u16::try_from(list.page_size.unwrap_or(DEFAULT_PAGE_SIZE))
        .ok()
        .filter(|size| (1..=MAX_PAGE_SIZE).contains(size));
    Ok(Listing {
        context: given(list.context_id).map(|id| id.parse()).transpose()?,
        state: match list.status.unwrap_or_default() {
            Wire::Unspecified => None,
            Wire::Working => Some(Some(TaskState::Working)),
            Wire::Completed => Some(Some(TaskState::Completed)),
            Wire::Failed => Some(Some(TaskState::Failed)),
            Wire::Canceled => Some(Some(TaskState::Canceled)),
            Wire::InputRequired => Some(Some(TaskState::InputRequired)),
            Wire::AuthRequired => Some(Some(TaskState::AuthRequired)),
            Wire::Submitted | Wire::Rejected => Some(None),
        },
        updated_since: list.status_timestamp_after.map(|time| SystemTime::from(time).into()),
        after: given(list.page_token).map(|token| PageToken::decode(&token)).transpose()?,
        page_size: page_size.ok_or_else(|| {
            Code::InvalidInput.because(format!("`pageSize` must be from 1 to {MAX_PAGE_SIZE}."))
        })?,
        history: History::read(list.history_length.or(Some(0)))?,
        artifacts: list.include_artifacts.unwrap_or_default(),
    })
}

/// In protobuf's JSON, an empty string is the same as none.
pub(crate) fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn typed<T: DeserializeOwned>(params: Value) -> Result<T> {
    serde_path_to_error::deserialize(params).map_err(|error| {
        Code::InvalidInput.because(format!(
            "`params` is not valid: {}.",
            abridge(&error.to_string(), 300).trim_end_matches('.')
        ))
    })
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_page_token_reads_back(at in any::<i64>(), task in "[a-zé -]{1,40}") {
            let token = PageToken(Timestamp(at), task.parse().unwrap());
            prop_assert_eq!(PageToken::decode(&token.encode()).unwrap(), token);
        }
    }
}
