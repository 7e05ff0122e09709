//! gRPC: each message's bytes, to and from its JSON.

use std::sync::LazyLock;

use a2a_pb::protojson as v1;
use dispatchd_domain::{Code, Error, Result};
use prost::Message;
use prost_reflect::{DescriptorPool, DeserializeOptions, DynamicMessage, MessageDescriptor};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Dialect, Form, Method};

pub const SERVICE: &str = "lf.a2a.v1.A2AService";
pub const LEGACY_SERVICE: &str = "a2a.v1.A2AService";

/// Up to here, every whole number is a `double`.
const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

type Converted<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy)]
pub enum Side {
    Request,
    Response,
}

pub fn path(Form { dialect, method }: Form) -> String {
    let service = if dialect == Dialect::Current { SERVICE } else { LEGACY_SERVICE };
    format!("/{service}/{}", method.name(dialect))
}

pub fn decode(form: Form, side: Side, bytes: &[u8]) -> Result<Value> {
    let decoded = match form.dialect {
        Dialect::Current => {
            current(form.method, side).map_or(Ok(json!({})), |codec| (codec.decode)(bytes))
        }
        _ => legacy(form, side)
            .and_then(|shape| Ok(serde_json::to_value(DynamicMessage::decode(shape, bytes)?)?)),
    };
    let mut value = decoded.map_err(|cause| malformed(form, &*cause))?;
    restore_integers(&mut value);
    Ok(value)
}

pub fn encode(form: Form, side: Side, value: Value) -> Result<Vec<u8>> {
    let encoded = match form.dialect {
        Dialect::Current => {
            current(form.method, side).map_or(Ok(Vec::new()), |codec| (codec.encode)(value))
        }
        _ => legacy(form, side).and_then(|shape| {
            let lenient = DeserializeOptions::new().deny_unknown_fields(false);
            Ok(DynamicMessage::deserialize_with_options(shape, value, &lenient)?.encode_to_vec())
        }),
    };
    encoded.map_err(|cause| malformed(form, &*cause))
}

fn malformed(Form { dialect, method }: Form, cause: &dyn std::error::Error) -> Error {
    Code::InvalidInput.because(format!("This is no message of {}: {cause}.", method.name(dialect)))
}

struct Codec {
    decode: fn(&[u8]) -> Converted<Value>,
    encode: fn(Value) -> Converted<Vec<u8>>,
}

fn codec<M: Message + Default + Serialize + DeserializeOwned>() -> Option<Codec> {
    Some(Codec {
        decode: |bytes| Ok(serde_json::to_value(M::decode(bytes)?)?),
        encode: |value| Ok(serde_json::from_value::<M>(value)?.encode_to_vec()),
    })
}

/// `None` for an empty message.
fn current(method: Method, side: Side) -> Option<Codec> {
    use Side::{Request, Response};
    match (method, side) {
        (Method::Send | Method::Stream, Request) => codec::<v1::SendMessageRequest>(),
        (Method::Send, Response) => codec::<v1::SendMessageResponse>(),
        (Method::Stream | Method::Subscribe, Response) => codec::<v1::StreamResponse>(),
        (Method::Get, Request) => codec::<v1::GetTaskRequest>(),
        (Method::Get | Method::Cancel, Response) => codec::<v1::Task>(),
        (Method::List, Request) => codec::<v1::ListTasksRequest>(),
        (Method::List, Response) => codec::<v1::ListTasksResponse>(),
        (Method::Cancel, Request) => codec::<v1::CancelTaskRequest>(),
        (Method::Subscribe, Request) => codec::<v1::SubscribeToTaskRequest>(),
        (Method::SetWebhook, _) | (Method::GetWebhook, Response) => {
            codec::<v1::TaskPushNotificationConfig>()
        }
        (Method::GetWebhook, Request) => codec::<v1::GetTaskPushNotificationConfigRequest>(),
        (Method::ListWebhooks, Request) => codec::<v1::ListTaskPushNotificationConfigsRequest>(),
        (Method::ListWebhooks, Response) => codec::<v1::ListTaskPushNotificationConfigsResponse>(),
        (Method::DeleteWebhook, Request) => codec::<v1::DeleteTaskPushNotificationConfigRequest>(),
        (Method::Card, Request) => codec::<v1::GetExtendedAgentCardRequest>(),
        (Method::Card, Response) => codec::<v1::AgentCard>(),
        (Method::DeleteWebhook, Response) | (Method::Invoke, _) => None,
    }
}

fn legacy(Form { dialect, method }: Form, side: Side) -> Converted<MessageDescriptor> {
    static POOL: LazyLock<Result<DescriptorPool, prost_reflect::DescriptorError>> =
        LazyLock::new(|| {
            DescriptorPool::decode(&include_bytes!(concat!(env!("OUT_DIR"), "/legacy.bin"))[..])
        });
    let service = POOL.as_ref()?.get_service_by_name("legacy.Agent");
    let rpc = service.and_then(|all| all.methods().find(|rpc| rpc.name() == method.name(dialect)));
    let rpc = rpc.ok_or("A2A 0.3 has no such method")?;
    Ok(match side {
        Side::Request => rpc.input(),
        Side::Response => rpc.output(),
    })
}

/// Protobuf's `Value` has only doubles, and an order number must not turn into `1042.0`.
fn restore_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(fields) => fields.values_mut().for_each(restore_integers),
        Value::Number(number) => {
            if let Some(whole) =
                number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() <= MAX_EXACT)
            {
                *number = (whole as i64).into();
            }
        }
        Value::Null | Value::Bool(_) | Value::String(_) => {}
    }
}
