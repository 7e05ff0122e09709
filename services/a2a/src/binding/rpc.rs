//! JSON-RPC framing.

use a2a::{JsonRpcId, error_code};
use dispatchd_domain::{Code, Result, abridge};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Asked, Dialect, Form, Method, RpcError, dialect::version_missing};

/// A request as it was read. The id is `null` if even that could not be made out.
pub struct Incoming {
    pub id: JsonRpcId,
    pub asked: Result<Asked, RpcError>,
}

impl Incoming {
    /// `dialect` is what the request's version and address say. One that cannot be served is
    /// reported only for a body that is JSON-RPC at all.
    pub fn parse(dialect: Result<Dialect, RpcError>, body: &[u8]) -> Self {
        match serde_json::from_slice(body) {
            Ok(request) => Self::read(dialect, request),
            Err(error) => Self::refused(
                JsonRpcId::Null,
                error_code::PARSE_ERROR,
                format!("The body is not valid JSON: {error}."),
            ),
        }
    }

    pub(crate) fn read(dialect: Result<Dialect, RpcError>, request: Value) -> Self {
        let invalid = |id, cause: &str| {
            Self::refused(
                id,
                error_code::INVALID_REQUEST,
                format!("This is not a JSON-RPC request: {cause}."),
            )
        };
        let Value::Object(mut request) = request else {
            return invalid(JsonRpcId::Null, "it must be one object, and batches are not taken");
        };
        let Ok(id) = JsonRpcId::deserialize(request.remove("id").unwrap_or_default()) else {
            return invalid(JsonRpcId::Null, "`id` must be a string or a whole number");
        };
        if request.get("jsonrpc").is_none_or(|version| version != "2.0") {
            return invalid(id, "`jsonrpc` must be \"2.0\"");
        }
        let Some(Value::String(method)) = request.remove("method") else {
            return invalid(id, "`method` must be a string");
        };
        let params = request
            .remove("params")
            .filter(|params| !params.is_null())
            .unwrap_or_else(|| json!({}));
        Self { id, asked: dialect.and_then(|dialect| call(dialect, &method, params)) }
    }

    fn refused(id: JsonRpcId, code: i32, message: String) -> Self {
        Self { id, asked: Err(RpcError::new(code, message)) }
    }
}

fn call(dialect: Dialect, name: &str, params: Value) -> Result<Asked, RpcError> {
    let Some(method) = Method::named(dialect, name) else {
        if Method::named(Dialect::Current, name).is_some() {
            return Err(version_missing(name));
        }
        let renamed = Method::named(Dialect::Legacy, name)
            .map(|method| method.name(dialect))
            .filter(|new| !new.is_empty());
        let hint = renamed.map(|new| format!(" That is 0.3's name for {new}.")).unwrap_or_default();
        let cause =
            format!("A2A {} has no method {:?}.{hint}", dialect.version(), abridge(name, 80));
        return Err(RpcError::new(error_code::METHOD_NOT_FOUND, cause));
    };
    let is_native = dialect == Dialect::Legacy && looks_native(&params);
    let form = Form::new(if is_native { Dialect::Native } else { dialect }, method);
    Asked::read(form, form.read_params(params))
}

fn looks_native(params: &Value) -> bool {
    let part = &params["message"]["parts"][0];
    (part["kind"].is_null() && !part["type"].is_null())
        || ["async", "idempotencyKey"].iter().any(|key| !params[key].is_null())
}

pub fn request(id: &str, method: &str, params: &impl Serialize) -> Vec<u8> {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string().into()
}

pub fn success(id: &JsonRpcId, result: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Success<'a, T> {
        jsonrpc: &'static str,
        id: &'a JsonRpcId,
        result: T,
    }
    serde_json::to_vec(&Success { jsonrpc: "2.0", id, result }).unwrap_or_else(|error| {
        failure(
            id,
            &Code::Internal.because(format!("The result cannot be encoded: {error}")).into(),
        )
    })
}

pub fn failure(id: &JsonRpcId, error: &RpcError) -> Vec<u8> {
    json!({ "jsonrpc": "2.0", "id": id, "error": error.to_wire() }).to_string().into()
}

/// What a response holds, for a client. `None` if it is no response.
pub fn outcome(response: &[u8]) -> Option<Result<Value, RpcError>> {
    let mut response: Value = serde_json::from_slice(response).ok()?;
    match response.get("error").filter(|error| !error.is_null()) {
        Some(error) => Some(Err(RpcError::from_wire(error))),
        None => Some(Ok(response.get_mut("result")?.take())),
    }
}

/// As [`outcome`], for a server that is dispatchd.
pub fn result_of<T: DeserializeOwned>(response: &[u8]) -> Result<T> {
    let unreadable =
        |cause: &str| Code::Unreachable.because(format!("The server's answer is not A2A: {cause}"));
    let outcome = outcome(response)
        .ok_or_else(|| unreadable(&abridge(&String::from_utf8_lossy(response), 200)))?;
    serde_json::from_value(outcome.map_err(|refusal| refusal.cause)?)
        .map_err(|error| unreadable(&error.to_string()))
}
