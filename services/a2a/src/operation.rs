//! What a request asks for, in our own terms.

use std::time::SystemTime;

use a2a::{error_code, methods};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use dispatchd_domain::{
    Code, ContextId, MessageId, Part, Result, TaskId, TaskState, Timestamp, abridge,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{History, RpcError, message::parts_from_wire};

const DEFAULT_PAGE_SIZE: i32 = 50;
const MAX_PAGE_SIZE: u16 = 100;

pub enum Operation {
    Send { submission: Submission, wait: bool, history: History },
    Stream { submission: Submission, history: History },
    Get { task: TaskId, history: History },
    List(Listing),
    Cancel(TaskId),
    Subscribe(TaskId),
}

pub struct Submission {
    pub message: MessageId,
    pub context: Option<ContextId>,
    pub parts: Vec<Part>,
    /// The task that the sender means to go on with.
    pub continues: Option<TaskId>,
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

impl Operation {
    pub(crate) fn read(method: &str, mut params: Value) -> Result<Self, RpcError> {
        camel_case(&mut params);
        Ok(match method {
            methods::SEND_MESSAGE | methods::SEND_STREAMING_MESSAGE => {
                send(typed(params)?, method == methods::SEND_STREAMING_MESSAGE)?
            }
            methods::GET_TASK => {
                let get: a2a::GetTaskRequest = typed(params)?;
                Self::Get { task: get.id.parse()?, history: History::read(get.history_length)? }
            }
            methods::LIST_TASKS => Self::List(listing(typed(params)?)?),
            methods::CANCEL_TASK => {
                Self::Cancel(typed::<a2a::CancelTaskRequest>(params)?.id.parse()?)
            }
            methods::SUBSCRIBE_TO_TASK => {
                Self::Subscribe(typed::<a2a::SubscribeToTaskRequest>(params)?.id.parse()?)
            }
            methods::CREATE_PUSH_CONFIG
            | methods::GET_PUSH_CONFIG
            | methods::LIST_PUSH_CONFIGS
            | methods::DELETE_PUSH_CONFIG => {
                return Err(no_push());
            }
            methods::GET_EXTENDED_AGENT_CARD => {
                return Err(Code::Unsupported.because("There is no extended agent card.").into());
            }
            _ => {
                return Err(RpcError::new(
                    error_code::METHOD_NOT_FOUND,
                    format!("A2A 1.0 has no method {:?}.", abridge(method, 80)),
                ));
            }
        })
    }
}

fn send(request: a2a::SendMessageRequest, stream: bool) -> Result<Operation, RpcError> {
    let (message, configuration) = (request.message, request.configuration.as_ref());
    if configuration
        .is_some_and(|configuration| configuration.task_push_notification_config.is_some())
    {
        return Err(no_push());
    }
    if message.role != a2a::Role::User {
        return Err(Code::InvalidInput.because("`message.role` must be ROLE_USER.").into());
    }
    let submission = Submission {
        message: message.message_id.parse()?,
        context: given(message.context_id).map(|id| id.parse()).transpose()?,
        continues: given(message.task_id).map(|id| id.parse()).transpose()?,
        parts: parts_from_wire(message.parts)?,
    };
    let history =
        History::read(configuration.and_then(|configuration| configuration.history_length))?;
    let wait =
        configuration.is_none_or(|configuration| configuration.return_immediately != Some(true));
    Ok(if stream {
        Operation::Stream { submission, history }
    } else {
        Operation::Send { submission, wait, history }
    })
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
            Wire::Submitted | Wire::AuthRequired | Wire::Rejected => Some(None),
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

fn no_push() -> RpcError {
    RpcError::new(
        error_code::PUSH_NOTIFICATION_NOT_SUPPORTED,
        "Push notifications are not supported. Stream or poll the task.",
    )
}

/// In protobuf's JSON, an empty string is the same as none.
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

fn typed<T: DeserializeOwned>(params: Value) -> Result<T> {
    serde_path_to_error::deserialize(params).map_err(|error| {
        Code::InvalidInput
            .because(format!("`params` is not valid: {}.", abridge(&error.to_string(), 300)))
    })
}

/// Protobuf's parsers take snake_case names too, so some clients send them. A caller's own data keeps its keys.
fn camel_case(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(camel_case),
        Value::Object(fields) => {
            if fields.keys().any(|key| key.contains('_')) {
                *fields = std::mem::take(fields)
                    .into_iter()
                    .map(|(key, field)| (camel_name(&key), field))
                    .collect();
            }
            let ours =
                fields.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "data" | "metadata"));
            ours.for_each(|(_, field)| camel_case(field));
        }
        _ => {}
    }
}

fn camel_name(name: &str) -> String {
    let letters = name.chars().zip([' '].into_iter().chain(name.chars()));
    letters
        .filter(|(letter, _)| *letter != '_')
        .map(|(letter, before)| if before == '_' { letter.to_ascii_uppercase() } else { letter })
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_page_token_reads_back(at in any::<i64>(), task in "[a-zé -]{1,40}") {
            let token = PageToken(Timestamp(at), task.parse().unwrap());
            prop_assert_eq!(PageToken::decode(&token.encode()).unwrap(), token);
        }

        #[test]
        fn snake_case_names_are_read_and_data_keeps_its_own(key in "[a-zé_]{1,12}") {
            let data = json!({ key: { "in_ner": 1 } });
            let message = json!({ "message_id": "m", "context_id": "c", "role": "ROLE_USER", "parts": [{ "data": data }] });
            let params = json!({ "message": message, "configuration": { "return_immediately": true } });
            let Ok(Operation::Send { submission, wait: false, .. }) = Operation::read("SendMessage", params) else { panic!("not read") };
            prop_assert_eq!(submission.context, Some("c".parse().unwrap()));
            prop_assert_eq!(submission.parts, [Part::Data(data)]);
        }
    }
}
